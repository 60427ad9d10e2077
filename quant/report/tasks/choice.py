"""Gives each task its tally."""

from collections.abc import Sequence

import onnx_ir as ir

from ....calib.heads import head_of
from ....calib.outputs import first_planes
from ....datasets import Sample
from ....runtime.graph.foreign import runnable
from ....runtime.graph.nodes import name_of
from ....runtime.graph.walks import final_operator
from ..pictures import Camera
from ..sides import Arrays
from .decoding import find_decoder
from .detection import DetectionTally
from .embedding import EmbeddingTally
from .regression import RegressionTally
from .score import Names, TaskTally
from .segmentation import SegmentationTally

_PROTOTYPES = 32  # the planes that a YOLO mixes its masks from


def tally_for(
    task: str,
    model: ir.Model,
    first: tuple[Sample, Sequence[Arrays]],
    camera: Camera,
    names: Names,
    boxes: str | None,
) -> TaskTally | str | None:
    """None for a classifier, and a warning if the outputs do not suit the task. `first` is a
    sample, and the float outputs of that and of a few more."""
    sample, seen = first
    outputs = {name: seen[0][name] for name in map(name_of, runnable(model).graph.outputs)}
    if task == "detect":
        decoder = find_decoder(model, sample, seen, boxes)
        if isinstance(decoder, str):
            return decoder
        has_masks = any(output.ndim == 4 for output in outputs.values())
        return DetectionTally(decoder, camera, names, keypoints=not has_masks)
    if task == "segment":
        maps = [y.shape[1::2] for y in outputs.values() if y.ndim == 4]
        if head_of(model) and any(_PROTOTYPES in sides for sides in maps):
            return "an instance segmenter is scored by its boxes. Leave out --task segment."
        if found := class_output(model, seen):
            return SegmentationTally(*found, camera)
        return "there is no mIoU, since no output is a map."
    if task == "embed":
        return EmbeddingTally(min(outputs, key=lambda name: "embed" not in name.lower()))
    if task == "regress":
        return RegressionTally([name for name, y in outputs.items() if y.dtype.kind == "f"])
    return None


def class_output(model: ir.Model, seen: Sequence[Arrays]) -> tuple[str, bool] | None:
    """A segmenter's first map, and whether it holds probabilities."""
    for value in runnable(model).graph.outputs:
        arrays = [outputs[name_of(value)] for outputs in seen]
        if first_planes(arrays[0]) is not None:
            is_bounded = all(y.min() >= 0 and y.max() <= 1 for y in arrays)
            return name_of(value), is_bounded or final_operator(value) == "Sigmoid"
    return None
