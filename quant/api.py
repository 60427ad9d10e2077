"""`quantize`: a float model and some samples in, an INT8 model and its report out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..calib import RANGE_METHODS
from ..calib.collect import open_workers
from ..calib.tasks import stated_task
from ..datasets.sources import Source, check_split
from ..datasets.splits import TO_CALIBRATE, TO_SCORE
from ..runtime import ModelError
from ..runtime.graph.qdq import is_quantized
from .formats import PathLike, output_files
from .formats.common.metadata import PREPROCESSING_KEY, stored_form
from .inputs.arguments import check_task, check_threads, named_files, paths_of
from .inputs.boundary import InputShapes
from .inputs.defaults import ACTIVATION_WIDTHS, CALIBRATION_LIMIT, EFFORTS
from .inputs.feeding import plan_feeding
from .inputs.models import PyTorchModel, load_model, open_with_data
from .inputs.preprocessing import Choice, DataOptions
from .inputs.stored_weights import with_float_weights
from .output.destinations import check_destinations, staging
from .output.saving import unmet_demands
from .pipeline.exporting import Export, exports_for
from .pipeline.job import Job
from .pipeline.pools import Pools
from .pipeline.stats_file import StatsFile
from .report import Report
from .report.metric import MetricFunction
from .report.record import check_report_name
from .report.scorer import Scorer
from .report.sides import FloatSide, Int8Side
from .scheme.calibration import Settings
from .scheme.pixels import Normalisation
from .verify.check import Checker

_REMEMBERED_BYTES = 2**29  # of float outputs, which a repair needs for each model that it tries


@dataclass(frozen=True)
class Result:
    model: ir.Model = field(repr=False)
    report: Report
    _sources: Sequence[Path] = field(repr=False)
    _export: Export = field(repr=False)
    _checker: Checker = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Writes the INT8 model in the format of the path's extension, never over a source, and
        only if its runtime takes it and gets it right."""
        path, checker = Path(path), self._checker.for_later()
        check_destinations(output_files(path), self._sources)
        for demand in unmet_demands(self.model, path):
            raise ModelError(demand)
        with staging() as stage:
            draft = stage.save(self._export.for_file(self.model, path), path)
            checker.check(path, draft, Int8Side(checker.floats, load_model(draft), path=draft))
            stage.commit({})

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def quantize(
    model: PathLike | ir.Model | PyTorchModel,
    calib: Source,
    eval: Source | None = None,
    *,
    output: PathLike | Sequence[PathLike] = (),
    report: PathLike | Sequence[PathLike] = (),
    effort: str = "default",
    limit: int = CALIBRATION_LIMIT,
    threads: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resize: str | None = None,
    interpolation: str | None = None,
    crop_fraction: float | None = None,
    pad_value: int | None = None,
    bgr: bool | None = None,
    input_shape: InputShapes | None = None,
    weights: PathLike | Mapping[str, np.ndarray] | None = None,
    classes: PathLike | None = None,
    split: str | None = None,
    ranges: str | None = None,
    keep_float: str | Sequence[str] = (),
    io: str = "float",
    progress: bool = False,
    max_drop: float | None = None,
    metric: MetricFunction | None = None,
    stats: PathLike | None = None,
    scheduler: str | None = None,
    explain: bool = True,
    target: str | None = None,
    activations: str | int = "auto",
    task: str | None = None,
    boxes: str | None = None,
) -> Result:
    """Quantizes `model` to INT8 and scores it against the original, which is not changed.

    `model` is a path, a loaded model, or PyTorch's nn.Module, ExportedProgram or ONNXProgram.
    `calib` and `eval` are each a folder or list of images, .npy or .npz files, or an iterable
    of preprocessed arrays, of dicts of them by input name, or of (data, labels) pairs. The other
    arguments are the command's flags. Files are written only if `output` or `report` names them;
    the first `output` is then read back and scored.

    `metric(outputs, samples)` scores one model's outputs, higher being better, and is then what
    `max_drop` bounds. `result.report.budget.met` says whether that budget was met.
    """
    threads = check_threads(threads)
    check_task(task, boxes)
    _check_settings(effort, ranges, limit, max_drop, metric)
    if str(activations) not in ACTIVATION_WIDTHS:
        raise ValueError(
            f"activations is {str(activations)!r}. Use one of {', '.join(ACTIVATION_WIDTHS)}."
        )
    outputs, reports = paths_of(output), list(map(check_report_name, paths_of(report)))
    destinations = [file for path in outputs for file in output_files(path)] + reports
    source, calib = open_with_data(model, weights, calib, input_shape)
    source = with_float_weights(source)
    if is_quantized(source.model):
        raise ModelError(
            f"{source.name} is already quantized. Pass the float model that it was made from; "
            "`eightfold run`, `eval` and `convert` take this one as it is."
        )
    sources = [*source.sources, *named_files(calib, eval, classes, stats)]
    check_destinations(destinations, sources)
    exports = exports_for(target, outputs, io)
    if stats is not None and Path(stats).resolve() in named_files(*destinations):
        raise ModelError(f"{stats} is both --stats and an output. Choose another name for one.")
    saved = None if stats is None else StatsFile(Path(stats), source.model)

    recorded = saved.preprocessing if saved else ()
    options = DataOptions(
        mean,
        std,
        resize,
        bgr,
        input_shape,
        classes,
        recorded,
        interpolation,
        crop_fraction,
        pad_value,
        boxes,
    )
    feeder, choice = plan_feeding(
        source.model, options, threads, stated_task(source.model, task, boxes)
    )
    offered = feeder.open(calib, split or TO_CALIBRATE, "sure" if eval is None else "none")
    evaluation = None if eval is None else feeder.open(eval, split or TO_SCORE)
    check_split(split, [offered, evaluation])
    pools = Pools(offered, evaluation, limit, reread=max_drop is not None)

    metadata = {}
    # Arrays say nothing of how they were made, so a guess is not stored for them.
    if choice and (offered.holds_images or options.sets_preprocessing):
        metadata[PREPROCESSING_KEY] = stored_form(choice.preprocessing)
    if saved:
        saved.use_preprocessing(metadata.get(PREPROCESSING_KEY, "") if offered.holds_images else "")
    if classes:
        names = ("_".join(name.split()) for name in feeder.names)
        metadata["model_info.labels"] = " ".join(names)
    specs = [choice.preprocessing.input] if choice and offered.holds_images else feeder.inputs
    sizes = {spec.name: spec.shape for spec in specs}
    exports = [replace(export, sizes=sizes, metadata=metadata) for export in exports]
    patterns = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    normalisations, memory = _normalisations(choice), 0 if max_drop is None else _REMEMBERED_BYTES

    with open_workers(scheduler) as workers, staging() as stage:
        settings = Settings(
            effort,
            ranges,
            patterns,
            threads,
            progress,
            normalisations,
            exports[0].profile,
            workers,
            saved,
            str(activations),
            feeder.task,
            tuple(export.profile for export in exports[1:]),
        )
        for export in exports:
            export.check(source.model, settings, Path(source.file.path or "").suffix)
        floats = FloatSide(source.model, threads)
        scorer = Scorer(floats, feeder, metric, workers, progress, memory, pools.fingerprints)
        scorer.boxes, scorer.is_task_given = boxes, bool(task or boxes)
        scorer.check_boxes(offered)
        job = Job(source, choice, pools, settings, exports, outputs, scorer, saved)
        finished, result, checker = job.run(stage, max_drop, explain)
        stage.commit({path: result.as_file(path) for path in reports})
    return Result(finished, result, sources, exports[0], checker)


def _check_settings(
    effort: str, ranges: str | None, limit: int, max_drop: float | None, metric: object
) -> None:
    if effort not in EFFORTS:
        raise ValueError(f"effort is {effort!r}. Use one of {', '.join(EFFORTS)}.")
    if ranges not in (None, *RANGE_METHODS):
        raise ValueError(f"ranges is {ranges!r}. Use one of {', '.join(RANGE_METHODS)}.")
    if limit < 1:
        raise ValueError(f"limit is {limit}. It must be 1 or more.")
    if max_drop is not None and not 0 <= max_drop < math.inf:
        raise ValueError(f"max_drop is {max_drop}. Give the points that may be lost, from 0 up.")
    if metric is not None and not callable(metric):
        raise ValueError(f"metric is {metric!r}. Pass a function of (outputs, samples).")


def _normalisations(choice: Choice | None) -> dict[str, Normalisation]:
    if choice is None or "C" not in (layout := choice.preprocessing.input.layout or ""):
        return {}
    chosen = choice.preprocessing
    mean, std = chosen.in_input_order(chosen.mean), chosen.in_input_order(chosen.std)
    return {chosen.input.name: Normalisation(mean, std, layout.index("C"))}
