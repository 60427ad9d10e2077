"""Names a detector's head from the model's metadata, graph and output shapes, without running it.

docs/report.md lists the layout of each head.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np
import onnx_ir as ir

from ..datasets.inputs import InputSpec, Shape
from ..runtime.graph.foreign import foreign_nodes
from ..runtime.graph.nodes import is_op, name_of, operand
from ..runtime.graph.operators import is_layer
from ..runtime.graph.qdq import DQ
from ..runtime.graph.shapes import shape_of
from ..runtime.graph.walks import final_operator

Shapes = Mapping[str, Shape]

_DECODING_OPERATORS = ("DetectionOutput", "TFLite_Detection_PostProcess")
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_ANCHORS_PER_CELL = 3  # in YOLOv5
_ULTRALYTICS_TASKS = ("detect", "segment", "pose", "obb")
_FEWEST_ROWS, _MOST_QUERIES = 16, 2000


def head_of(model: ir.Model, shapes: Shapes | None = None) -> str | None:
    """yolov5, yolov8, yolox, ssd, detr or rows; None if nothing here shows a detector.

    `shapes` are those of its outputs in a run, where the model leaves them open.
    """
    if decoding_node(model):
        return "ssd"
    outputs = {name_of(value): value for value in model.graph.outputs}
    shapes = shapes or {name: shape_of(value) or () for name, value in outputs.items()}
    shapes = {name: shape for name, shape in shapes.items() if name in outputs}
    if not shapes:
        return None
    first = next(iter(shapes.values()))
    if len(first) == 4 and first[:2] == (1, 1) and first[3] == 7 and (first[2] or 8) > 7:
        return "ssd"
    if _selects_rows(model) and any(_may_be_list(shape) for shape in shapes.values()):
        return "rows"
    if pair := boxes_and_scores(shapes):
        is_few = (max(size or 0 for size in shapes[pair[0]])) <= _MOST_QUERIES
        return "detr" if is_few and _is_from_queries(outputs[pair[0]]) else "ssd"
    tables = (_of_table(model, outputs[n], shape) for n, shape in shapes.items() if len(shape) == 3)
    return next(filter(None, tables), None)


def is_ultralytics_detr(metadata: Mapping[str, str]) -> bool:
    return "detr" in (metadata.get("description", "") + metadata.get("head", "")).lower()


def decoding_node(model: ir.Model) -> ir.Node | None:
    """The operator of a format's own that turns an SSD's offsets into boxes."""
    return next((n for n in foreign_nodes(model) if n.op_type in _DECODING_OPERATORS), None)


def boxes_and_scores(shapes: Shapes) -> tuple[str, str, int] | None:
    """An output of boxes, one with as many rows of scores, and the axis of their columns."""
    tables = {name: shape for name, shape in shapes.items() if len(shape) == 3}
    # With four classes the shapes are alike, and only the names can tell.
    names = sorted(tables, key=lambda name: "box" not in name.lower())
    for axis, along in ((2, 1), (1, 2)):
        for boxes, scores in permutations(names, 2):
            rows = tables[boxes][along]
            is_long = rows is None or rows >= _FEWEST_ROWS
            if tables[boxes][axis] == 4 and tables[scores][along] == rows and is_long:
                return boxes, scores, axis
    return None


def image_size(shapes: Sequence[Shape | None]) -> tuple[int, int] | None:
    """The width and height of the first of these inputs that is an image of a known size."""
    for spec in (InputSpec("", shape, np.dtype(np.float32)) for shape in shapes):
        if spec.layout and (width := spec.size_of("W")) and (height := spec.size_of("H")):
            return width, height
    return None


def strides_for(rows: float, size: tuple[int, int]) -> tuple[int, ...] | None:
    """The strides at which an image has this many cells in all."""
    width, height = size
    return next(
        (s for s in _STRIDES if rows == sum((width // n) * (height // n) for n in s)),
        None,
    )


def _of_table(model: ir.Model, output: ir.Value, shape: Shape) -> str | None:
    """A YOLO has a row for each cell of its feature maps, or three."""
    size = image_size([shape_of(value) for value in model.graph.inputs])
    widths = {_filters(node) for node in _last_nodes([output]) if is_op(node, "Conv")}
    said = model.metadata_props
    is_stated = said.get("task") in _ULTRALYTICS_TASKS and "names" in said
    if is_stated and (said.get("end2end") == "True" or "'nms': True" in said.get("args", "")):
        return "rows"
    if is_stated and is_ultralytics_detr(said):
        return "detr"
    for rows, columns, is_last in ((shape[1], shape[2], True), (shape[2], shape[1], False)):
        if columns is None or columns < 5 or (rows or _FEWEST_ROWS) < _FEWEST_ROWS:
            continue
        if size and rows:
            has_cells = strides_for(rows, size) is not None
            has_anchors = strides_for(rows / _ANCHORS_PER_CELL, size) is not None
        else:
            has_cells = (rows is None or rows > columns) and columns - 4 in widths
            has_anchors = widths == {_ANCHORS_PER_CELL * columns}
        if widths == {4, 1, columns - 5}:  # a box, objectness and classes, each from its own layer
            return "yolox"
        if has_anchors and columns > 5:
            return "yolov5"
        if has_cells:
            return "yolox" if is_last and columns == 85 and 81 not in widths else "yolov8"
    return "yolov8" if is_stated else None


def _is_from_queries(boxes: ir.Value) -> bool:
    """DETR's boxes are a Sigmoid of dense layers. Those of anchors come from convolutions."""
    kinds = {node.op_type for node in _last_nodes([boxes])}
    return final_operator(boxes) == "Sigmoid" or ("Sigmoid" in kinds and "Conv" not in kinds)


def _may_be_list(shape: Shape) -> bool:
    """Rows of a box, alone or with a score, a class and more."""
    return len(shape) in (2, 3) and (shape[-1] or 0) >= 4 and (len(shape) == 3 or shape[0] != 1)


def _selects_rows(model: ir.Model) -> bool:
    last = list(_last_nodes(model.graph.outputs))
    if any(is_op(node, "NonMaxSuppression") for node in last):
        return True
    # The best few classes of a classifier are no boxes.
    widths = {(shape_of(value) or (None,))[-1] for value in model.graph.outputs}
    has_boxes = 6 in widths or (4 in widths and len(widths) > 1)
    is_stated = model.metadata_props.get("task") in _ULTRALYTICS_TASKS
    choices = (node for node in last if is_op(node, "TopK") and not _feeds_a_layer(node))
    return (has_boxes or is_stated) and next(choices, None) is not None


def _feeds_a_layer(node: ir.Node) -> bool:
    """As the TopK does that picks RT-DETR's queries, and no finished detections."""
    pending, seen = [node], set()
    while pending:
        readers = set(pending.pop().successors()) - seen
        if any(map(is_layer, readers)):
            return True
        seen |= readers
        pending += readers
    return False


def _last_nodes(outputs: Sequence[ir.Value]) -> Iterator[ir.Node]:
    """The last layers on the way to these outputs, and all that follows them."""
    pending, seen = [value.producer() for value in outputs], set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        yield node
        if not is_layer(node) and not is_op(node, "Shape"):
            pending += [value.producer() for value in node.inputs if value is not None]


def _filters(conv: ir.Node) -> int | None:
    weights = operand(conv, 1)
    if weights is not None and is_op(maker := weights.producer(), DQ) and maker is not None:
        weights = maker.inputs[0]
    return None if weights is None else (shape_of(weights) or (None,))[0]
