"""SSDs that end in OpenVINO's DetectionOutput or TFLite's detection operator.

Neither is run. What it reads is decoded here, with the anchors and the thresholds that it holds.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from flatbuffers import flexbuffers

from ....runtime import FloatExecutor
from ....runtime.graph.foreign import runnable
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of
from ....runtime.graph.operators import Trait, has_trait
from ..sides import Arrays
from .boxes import (
    MOST_BOXES,
    Decoder,
    Suppression,
    UndecodableError,
    from_centres,
    from_logarithms,
    scored,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class AnchorDecoder(Decoder):
    """Its outputs are offsets and scores. `anchors` are corners, and `steps` scale the offsets."""

    anchors: np.ndarray
    steps: np.ndarray
    order: tuple[int, ...] = (0, 1, 2, 3)  # of the offsets in x, y, width and height
    moves_corners: bool = False
    classes: int | None = None  # the last so many columns of the scores
    background: int = -1
    every_class: bool = True

    def candidates(self, outputs: Arrays, index: int, canvas: tuple[int, int]) -> np.ndarray:
        offsets, scores = (outputs[n][index].reshape(len(self.anchors), -1) for n in self.names)
        offsets, scores = offsets[:, self.order] * self.steps, scores[:, -(self.classes or 0) :]
        scores = scores * (np.arange(scores.shape[1]) != self.background)
        low, high = self.anchors[:, :2], self.anchors[:, 2:]
        centres = (low + high) / 2 + offsets[:, :2] * (high - low)
        corners = from_centres(centres, from_logarithms(offsets[:, 2:]) * (high - low))
        corners = self.anchors + offsets if self.moves_corners else corners
        return scored(corners, scores, self.every_class)


def anchor_decoder(model: ir.Model, node: ir.Node, inputs: Arrays, outputs: Arrays) -> Decoder:
    """`inputs` and `outputs` are those of one run, which ends before `node`."""
    names = tuple(name_of(value) for value in node.inputs[:2] if value is not None)
    if len(node.inputs) != 3 or len(names) != 2 or not set(names) <= outputs.keys():
        raise UndecodableError(f"its {node.op_type} does not read just offsets, scores and anchors")
    try:
        anchors = _Anchors(model, inputs).of(node.inputs[2])
        read = _of_openvino if node.op_type == "DetectionOutput" else _of_tflite
        decoder = read(node, names, anchors)
        decoder.candidates(outputs, 0, (1, 1))
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        raise UndecodableError(f"its {node.op_type} has a form that is not read") from error
    return decoder


def _of_tflite(node: ir.Node, names: tuple[str, ...], anchors: np.ndarray) -> AnchorDecoder:
    options = flexbuffers.Loads(node.attributes["custom_options"].as_tensor().tobytes())
    if not isinstance(options, dict):
        raise TypeError
    is_regular = bool(options.get("use_regular_nms"))
    thresholds = options["nms_iou_threshold"], options["nms_score_threshold"]
    anchors = anchors.reshape(-1, 4)
    return AnchorDecoder(
        head="ssd",
        names=names,
        suppression=Suppression(*thresholds, options["max_detections"], not is_regular),
        anchors=from_centres(anchors[:, [1, 0]], anchors[:, [3, 2]]),
        steps=np.array([1 / options[f"{side}_scale"] for side in "xywh"]),
        order=(1, 0, 3, 2),
        classes=options["num_classes"],
        every_class=is_regular,
    )


def _of_openvino(node: ir.Node, names: tuple[str, ...], priors: np.ndarray) -> AnchorDecoder:
    said = _settings(node)
    form = said.get("code_type", "CORNER").rpartition(".")[2].upper()
    is_usual = _is_on(said, "normalized") and _is_on(said, "share_location", True)
    if form not in ("CORNER", "CENTER_SIZE") or not is_usual or _is_on(said, "decrease_label_id"):
        raise ValueError
    priors = priors[0].reshape(len(priors[0]), -1, 4)  # corners, and then variances
    thresholds = float(said["nms_threshold"]), float(said.get("confidence_threshold", 0))
    most = int(_numbers(said, "keep_top_k")[0])
    return AnchorDecoder(
        head="ssd",
        names=names,
        suppression=Suppression(*thresholds, most if most > 0 else MOST_BOXES),
        anchors=priors[0],
        steps=np.ones(4) if _is_on(said, "variance_encoded_in_target") else priors[1],
        moves_corners=form == "CORNER",
        background=int(said.get("background_label_id", 0)),
    )


class _Anchors:
    def __init__(self, model: ir.Model, inputs: Arrays) -> None:
        self._model, self._inputs = model, inputs

    def of(self, value: ir.Value | None) -> np.ndarray:
        node = value and value.producer()
        if node is not None and node.op_type in ("PriorBox", "PriorBoxClustered"):
            grid, image = map(self._computed, node.inputs)
            return _priors(node, grid[::-1], image[::-1])
        if node is not None and is_op(node, "Concat"):
            return np.concatenate(list(map(self.of, node.inputs)), attribute(node, "axis", 0))
        if node is not None and has_trait(node, Trait.RESHAPING):
            inner = self.of(node.inputs[0])
            return inner[None] if inner.ndim == 2 else inner
        return self._computed(value)

    def _computed(self, value: ir.Value | None) -> np.ndarray:
        if (constant := constant_of(value)) is not None:
            return constant
        if value is None:
            raise ValueError
        model = self._model.clone()
        model.graph.outputs.append(ir.convenience.create_value_mapping(model.graph)[name_of(value)])
        return FloatExecutor(runnable(model), 1, [name_of(value)]).run(self._inputs)[name_of(value)]


def _priors(node: ir.Node, grid: np.ndarray, image: np.ndarray) -> np.ndarray:
    """[1, 2, values]: for each cell and each size, corners in shares of the image; variances."""
    said = _settings(node)
    step, offset = float(said.get("step", 0)), float(said["offset"])
    steps = np.array([float(said.get(key, 0)) or step for key in ("step_w", "step_h")])
    if node.op_type == "PriorBox":
        sizes, offset = _prior_sizes(said), offset if step else 0.5
    else:
        sizes = np.c_[_numbers(said, "width"), _numbers(said, "height")]
    cells = np.indices((grid[1], grid[0])).reshape(2, -1)[::-1].T
    centres = (cells + offset) * (steps if steps.any() else image / grid)
    corners = from_centres(centres.repeat(len(sizes), 0), np.tile(sizes, (len(cells), 1)))
    corners /= np.tile(image, 2)
    corners = corners.clip(0, 1) if _is_on(said, "clip") else corners
    variances = np.broadcast_to(_numbers(said, "variance") or [0.1], corners.shape)
    return np.stack([corners, variances]).reshape(1, 2, -1)


def _prior_sizes(said: Mapping[str, str]) -> np.ndarray:
    if _numbers(said, "fixed_size") or not _is_on(said, "scale_all_sizes", True):
        raise ValueError
    ratios = [1.0]
    for ratio in _numbers(said, "aspect_ratio"):
        if not np.isclose(ratios, ratio, rtol=0, atol=1e-6).any():
            ratios += [ratio, 1 / ratio] if _is_on(said, "flip") else [ratio]
    sizes, largest = [], _numbers(said, "max_size")
    for place, side in enumerate(_numbers(said, "min_size")):
        larger = [(math.sqrt(side * most),) * 2 for most in largest[place : place + 1]]
        oblongs = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        is_larger_first = _is_on(said, "min_max_aspect_ratios_order", True)
        sizes += [(side, side), *(larger + oblongs if is_larger_first else oblongs + larger)]
    return np.array(sizes)


def _settings(node: ir.Node) -> dict[str, str]:
    return {name: str(found.value) for name, found in node.attributes.items()}


def _is_on(said: Mapping[str, str], name: str, default: bool = False) -> bool:
    return said.get(name, str(default)).lower() in ("true", "1")


def _numbers(said: Mapping[str, str], name: str) -> list[float]:
    return [float(text) for text in said.get(name, "").split(",") if text.strip()]
