"""Chooses how a detector's outputs become boxes."""

from collections.abc import Sequence

import onnx_ir as ir

from ....calib.heads import decoding_node
from ....calib.tasks import find_head
from ....datasets import Sample
from ....datasets.inputs import show_shape
from ....runtime import ModelError
from ....runtime.graph.foreign import runnable
from ....runtime.graph.nodes import name_of
from ...inputs.ultralytics import ultralytics_names
from ..pictures import canvas_of
from ..sides import Arrays
from .box_anchors import anchor_decoder
from .box_lists import has_class_column, is_detection_output, list_decoder
from .box_tables import table_decoder
from .boxes import Decoder, UndecodableError


def find_decoder(
    model: ir.Model, sample: Sample, seen: Sequence[Arrays], boxes: str | None
) -> Decoder | str:
    """A decoder, or a warning of why there is none. `seen` are the outputs of `sample` and of a
    few more. `boxes` that do not fit are an error."""
    names = list(map(name_of, runnable(model).graph.outputs))
    seen = [{name: outputs[name] for name in names} for outputs in seen]
    try:
        return _decoder(model, sample, seen, boxes)
    except UndecodableError as error:
        shapes = ", ".join(f"'{name}' {show_shape(y.shape)}" for name, y in seen[0].items())
        if boxes:
            raise ModelError(
                f"--boxes {boxes} does not fit this model: {error}. It gives {shapes}. Name "
                "another head, or leave the flag out."
            ) from error
        return f"no boxes were read: {error}. The model gives {shapes}. --boxes names its head."


def _decoder(model: ir.Model, sample: Sample, seen: Sequence[Arrays], boxes: str | None) -> Decoder:
    if node := decoding_node(model):
        return anchor_decoder(model, node, sample.inputs, seen[0])
    if model.metadata_props.get("task") == "obb" and not boxes:
        raise UndecodableError("its boxes are rotated")
    head, is_given = boxes or find_head(model, list(map(dict, seen))), boxes is not None
    has_lists = any(array.ndim < 3 for array in seen[0].values())
    is_list = {"ssd": is_detection_output, "detr": has_class_column}.get(head or "")
    if head == "rows" or (head and is_list and is_list(seen[0])):
        return list_decoder(head, is_given, seen)
    if head in (None, "ssd") and has_lists:
        return list_decoder("rows", is_given, seen)
    if head is None:
        raise UndecodableError("its outputs are like those of no known head")
    named = len(ultralytics_names(model.metadata_props))
    return table_decoder(head, is_given, seen, canvas_of(sample), named)
