"""`quantize`: a float model and some samples in, an INT8 model and its report out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..calib import RANGE_METHODS
from ..datasets import DataError, Sample
from ..datasets.dataset import Dataset
from ..datasets.sources import Feeder, Source, check_split
from ..runtime import ModelError
from .boundary import InputShapes
from .defaults import CALIBRATION_LIMIT, SPARE_LIMIT, usable_cpus
from .destinations import Staging, check_destinations, staging
from .evaluation import compare, model_file, model_in_memory
from .exporting import Export, check_io
from .feeding import Choice, DataOptions, plan_feeding
from .feeding.hints import KEY, stored_form
from .formats import PathLike, describe, load_model, output_files, save_model, source_files
from .report import Calibration, ModelFile, Report, Scoring
from .report.comparison import Comparison
from .report.record import check_report_name
from .scheme import EFFORTS, PixelGrid, Settings, is_quantized, quantize_graph
from .scheme.targets import targets_of


@dataclass(frozen=True)
class Result:
    model: ir.Model = field(repr=False)
    report: Report
    _sources: Sequence[Path] = field(repr=False)
    _export: Export = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Writes the INT8 model in the format of the path's extension, never over a source."""
        check_destinations(output_files(path), self._sources)
        save_model(self._export.for_file(self.model, Path(path)), path)


def quantize(
    model: PathLike | ir.Model,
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
    bgr: bool | None = None,
    input_shape: InputShapes | None = None,
    weights: PathLike | Mapping[str, np.ndarray] | None = None,
    classes: PathLike | None = None,
    split: str | None = None,
    ranges: str | None = None,
    keep_float: str | Sequence[str] = (),
    io: str = "float",
    progress: bool = False,
) -> Result:
    """Quantizes `model` to INT8 and scores it against the original, which is not changed.

    `calib` and `eval` are each a folder of images, an .npy or .npz file, or an iterable of
    preprocessed arrays, of dicts of them by input name, or of (data, labels) pairs. The other
    arguments are the command's flags. Files are written only if `output` or `report` names them;
    the first `output` is then read back and scored.
    """
    threads = usable_cpus() if threads is None else threads
    _check_settings(effort, ranges, limit, threads)
    outputs = list(dict.fromkeys(_paths(output)))
    reports = [check_report_name(path) for path in _paths(report)]
    destinations = [file for path in outputs for file in output_files(path)] + reports
    float_model, float_file, sources = _open_model(model, weights)
    named = (calib, eval, weights, classes)
    sources += [Path(path).resolve() for path in named if isinstance(path, str | os.PathLike)]
    check_destinations(destinations, sources)
    check_io(io, outputs)

    options = DataOptions(mean, std, resize, bgr, input_shape, classes)
    feeder, choice = plan_feeding(float_model, options, threads)
    offered = feeder.open(calib, split or "train", "sure" if eval is None else "none")
    evaluation = None if eval is None else feeder.open(eval, split or "test")
    check_split(split, [offered, evaluation])
    calibration, spare = offered.take(limit)

    patterns = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float)
    targets = targets_of(outputs, io)
    settings = Settings(effort, ranges, patterns, threads, progress, _pixel_grids(choice), targets)
    specs = [choice.preprocessing.input] if choice and offered.holds_images else feeder.inputs
    export = Export(io, {spec.name: spec.shape for spec in specs})
    export.check(float_model, outputs, settings, Path(float_file.path or "").suffix)
    first: list[Sample] = []
    quantized = quantize_graph(float_model, _noted(calibration, first), calibration.count, settings)
    # Arrays say nothing of how they were made, so a guess is not stored for them.
    if choice and (offered.holds_images or options.sets_preprocessing):
        quantized.model.metadata_props[KEY] = stored_form(choice.preprocessing)
    if classes and feeder.classes and targets.integer_ends:
        names = ("_".join(name.split()) for name in feeder.classes.names)
        quantized.model.metadata_props["model_info.labels"] = " ".join(names)
    finished, io_warnings = export.finished(quantized.model)

    with staging() as stage:
        int8_model, int8_files = _written(finished, export, outputs, stage)
        pair, kept_out = (float_model, int8_model), quantized.held_back
        on, comparison = _score(pair, feeder, evaluation, spare, kept_out, progress)
        scored = evaluation or offered
        reused = len(scored.seen & calibration.seen)
        choice = choice if offered.holds_images or scored.holds_images else None
        latency = comparison.latency(first[0])
        warnings = [*(choice.warnings if choice else ()), *quantized.warnings, *io_warnings]
        warnings += [*comparison.warnings(), *latency.warnings()]
        warnings += [*scored.warnings, *offered.warnings]  # last, as there may be thousands
        held_back = sum(len(sample.members) or 1 for sample in kept_out)
        result = Report(
            float_model=float_file,
            int8_models=int8_files,
            preprocessing=choice,
            scoring=Scoring(on, scored.name, comparison.samples, scored.label_rule, reused),
            accuracy=comparison.accuracy(),
            outputs=comparison.fidelity(),
            latency=latency,
            float_ops=quantized.float_ops,
            warnings=list(dict.fromkeys(warnings)),
            calibration=Calibration(offered.name, calibration.loaded, held_back, effort),
            steps=quantized.steps,
            layers=quantized.layers,
        )
        stage.commit(dict.fromkeys(reports, result.to_json()))
    return Result(finished, result, sources, export)


def _check_settings(effort: str, ranges: str | None, limit: int, threads: int) -> None:
    if effort not in EFFORTS:
        raise ValueError(f"effort is {effort!r}. Use one of {', '.join(EFFORTS)}.")
    if ranges not in (None, *RANGE_METHODS):
        raise ValueError(f"ranges is {ranges!r}. Use one of {', '.join(RANGE_METHODS)}.")
    if min(limit, threads) < 1:
        raise ValueError(f"limit is {limit} and threads is {threads}. Both must be 1 or more.")


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _open_model(
    model: PathLike | ir.Model, weights: PathLike | Mapping[str, np.ndarray] | None
) -> tuple[ir.Model, ModelFile, list[Path]]:
    """The float model, its size, and the files that it came from."""
    if isinstance(model, ir.Model):
        if weights is not None:
            raise ModelError("the model is loaded already. Pass `weights` to load_model.")
        loaded, file, files = model, model_in_memory(model), []
    else:
        loaded, files = load_model(model, weights), source_files(model)
        bound = [Path(weights)] if isinstance(weights, str | os.PathLike) else []
        file = model_file(Path(model), files + bound)
    if is_quantized(loaded):
        raise ModelError(
            f"{file.path or 'the model'} is already quantized. Pass the float model that it was "
            "made from; `eightfold run`, `eval` and `convert` take this one as it is."
        )
    return loaded, file, [path.resolve() for path in files]


def _pixel_grids(choice: Choice | None) -> dict[str, PixelGrid]:
    if choice is None or "C" not in (layout := choice.preprocessing.input.layout or ""):
        return {}
    chosen = choice.preprocessing
    mean, std = chosen.in_input_order(chosen.mean), chosen.in_input_order(chosen.std)
    return {chosen.input.name: PixelGrid(mean, std, layout.index("C"))}


def _noted(dataset: Dataset, first: list[Sample]) -> Iterator[Sample]:
    """The dataset's samples. It can be read only once, so its first is kept in `first`."""
    for sample in dataset:
        first[:] = first or [sample]
        yield sample
    if not first:
        raise DataError(
            f"none of the images chosen from {dataset.name} can be read "
            f"({dataset.warnings[-1]}). Remove the damaged ones, or raise --limit."
        )


def _score(
    pair: tuple[ir.Model, ir.Model],
    feeder: Feeder,
    evaluation: Dataset | None,
    spare: Dataset | None,
    held_back: Sequence[Sample],
    progress: bool,
) -> tuple[str, Comparison]:
    """Compares the pair on the best samples at hand, and says which those were."""
    dataset = evaluation or (spare and spare.take(SPARE_LIMIT)[0])
    comparison = compare(*pair, feeder, dataset or (), dataset and dataset.count, progress)
    if comparison.samples:
        return "eval" if evaluation else "beyond limit", comparison
    for sample in held_back:
        comparison.add(sample)
    return "held back" if held_back else "nothing", comparison


def _written(
    model: ir.Model, export: Export, outputs: Iterable[Path], stage: Staging
) -> tuple[ir.Model, list[ModelFile]]:
    """The model as it reads back from its first file, and the sizes of all."""
    forms = {path: export.for_file(model, path) for path in outputs}
    drafts = {path: stage.save(form, path) for path, form in forms.items()}
    if not drafts:
        return model, [model_in_memory(model)]
    files = [
        replace(model_file(path, output_files(draft)), notes=describe(forms[path], path))
        for path, draft in drafts.items()
    ]
    return load_model(next(iter(drafts.values()))), files
