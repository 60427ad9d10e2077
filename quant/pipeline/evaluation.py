"""`evaluate`: any tool's INT8 model scored against its float original."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...calib.collect import open_workers
from ...calib.tasks import stated_task
from ...datasets.inputs import show_shape
from ...datasets.sources import Source, check_split
from ...datasets.splits import TO_SCORE
from ...runtime import ModelError, Session
from ...runtime.graph.qdq import is_quantized
from ...runtime.graph.shapes import shape_of
from ..formats import PathLike
from ..formats.common.metadata import PREPROCESSING_KEY, channels_last_names, stored_preprocessing
from ..inputs.arguments import check_task, check_threads, named_files, paths_of
from ..inputs.boundary import InputShapes, moved_to_channels_last
from ..inputs.feeding import plan_feeding
from ..inputs.models import OpenModel, PyTorchModel, open_model, open_with_data
from ..inputs.preprocessing import DataOptions
from ..inputs.stored_weights import with_float_weights
from ..output.destinations import check_destinations
from ..output.drafts import write_together
from ..report import Report, Scoring
from ..report.assembly import Compared, assemble
from ..report.causes import Check
from ..report.metric import MetricFunction
from ..report.record import check_report_name
from ..report.scorer import Pool, Scorer, class_names
from ..report.sides import FloatSide, Int8Side
from ..scheme.partition import FloatOp

_UNKNOWN_CALIBRATION = Check(
    "calibration set", "not checked", "an INT8 file does not say which images it was calibrated on."
)


def evaluate(
    float_model: PathLike | ir.Model | PyTorchModel,
    int8_model: PathLike | ir.Model,
    data: Source,
    *,
    report: PathLike | Sequence[PathLike] = (),
    metric: MetricFunction | None = None,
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
    scheduler: str | None = None,
    progress: bool = False,
    explain: bool = True,
    task: str | None = None,
    boxes: str | None = None,
) -> Report:
    """Scores `int8_model` on the integer kernels. The arguments mean what they do in `quantize`."""
    check_task(task, boxes)
    threads, reports = check_threads(threads), list(map(check_report_name, paths_of(report)))
    int8 = open_model(int8_model, None)
    traced = input_shape or _image_shape(int8.model)
    floats, data = open_with_data(float_model, weights, data, traced)
    check_destinations(reports, [*floats.sources, *int8.sources, *named_files(data, classes)])
    if is_quantized(floats.model) and not is_quantized(int8.model):
        raise ModelError(f"{floats.name} is the quantized one. Name the float model first.")
    floats = with_float_weights(floats)
    _check_same_input(floats, int8)
    original = floats.model.clone()
    if PREPROCESSING_KEY in int8.model.metadata_props:
        original.metadata_props[PREPROCESSING_KEY] = _preprocessing_for(original, int8.model)
    options = DataOptions(
        mean,
        std,
        resize,
        bgr,
        input_shape,
        classes,
        (),
        interpolation,
        crop_fraction,
        pad_value,
        boxes,
    )
    feeder, choice = plan_feeding(original, options, threads, stated_task(original, task, boxes))
    dataset = feeder.open(data, split or TO_SCORE)
    check_split(split, [dataset])
    choice = choice if dataset.holds_images else None

    float_side = FloatSide(original, threads)
    int8_side = Int8Side(float_side, int8.model, path=int8.file.path)
    with open_workers(scheduler) as workers:
        scorer = Scorer(float_side, feeder, metric, workers, progress, boxes=boxes)
        comparison = scorer.compare(int8_side, Pool.of(dataset))
    float_ops, names = float_ops_of(int8_side.session), class_names(feeder, dataset)
    result = assemble(
        Compared(float_side, int8_side, floats.file, [int8.file], float_ops, choice, names),
        Scoring("eval", dataset.name, comparison.samples, comparison.label_rule(dataset)),
        comparison,
        fed=(comparison.probes.samples, choice),
        calibration_checks=[_UNKNOWN_CALIBRATION],
        explain=explain,
    )
    warnings = [*result.warnings, *floats.warnings]
    if not is_quantized(int8.model):
        warnings.append(f"{int8.name} is not quantized, so this compares two float models.")
    if is_quantized(floats.model):
        warnings.append(f"{floats.name} is quantized too, so this compares two INT8 models.")
    warnings += workers.warnings if workers else ()
    result = replace(result, warnings=[*warnings, *dataset.warnings])
    write_together({path: [result.as_file(path)] for path in reports})
    return result


def _image_shape(int8_model: ir.Model) -> list[int] | None:
    """For a PyTorch module, which has no shape of its own: that which the INT8 model was fed."""
    shape = stored_preprocessing(int8_model.metadata_props).get("shape")
    if not shape or None in shape[1:]:
        return None
    is_moved = int8_model.graph.inputs[0].name in channels_last_names(int8_model.metadata_props)
    return [shape[0] or 1, *([shape[-1], *shape[1:-1]] if is_moved else shape[1:])]


def _check_same_input(floats: OpenModel, int8: OpenModel) -> None:
    """Before one model's preprocessing is applied to the other, and blamed for not fitting."""
    inputs = [*floats.model.graph.inputs, *int8.model.graph.inputs]
    if len(floats.model.graph.inputs) != 1 or len(inputs) != 2:
        return
    ours, theirs = map(shape_of, inputs)
    if not ours or not theirs or len(ours) != len(theirs):
        return
    if moved_to_channels_last(floats.model, int8.model, (inputs[0], inputs[1])):
        theirs = (theirs[0], theirs[-1], *theirs[1:-1])
    if any(a and b and a != b for a, b in zip(ours[1:], theirs[1:], strict=True)):
        raise ModelError(
            f"{floats.name} takes {show_shape(ours)}, and {int8.name} takes "
            f"{show_shape(shape_of(inputs[1]))}. Pass the float model that it was made from."
        )


def _preprocessing_for(float_model: ir.Model, int8_model: ir.Model) -> str:
    """What the INT8 model has stored, with its shape in the float model's layout."""
    stored = stored_preprocessing(int8_model.metadata_props)
    for pair in zip(float_model.graph.inputs, int8_model.graph.inputs, strict=False):
        if moved_to_channels_last(float_model, int8_model, pair) and (shape := shape_of(pair[1])):
            stored["shape"] = [shape[axis] for axis in (0, 3, 1, 2)]
    return json.dumps(stored)


def float_ops_of(session: Session) -> list[FloatOp]:
    reason = "not quantized in this file, or has no integer kernel"
    return [FloatOp(node.name, node.op_type, reason) for node in session.float_nodes]
