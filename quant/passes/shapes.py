"""Shape inference that leaves a model's declared inputs and outputs as they are."""

import onnx_ir as ir
from onnx_ir.passes import common


def infer_shapes(model: ir.Model, follow_computed: bool = False) -> None:
    """`follow_computed` is for a graph in which nothing has folded the computed shapes yet."""
    declared = [(value, value.shape) for value in model.graph.outputs]
    opset = model.opset_imports[""]
    if follow_computed:
        model.opset_imports[""] = max(opset, 14)  # whose Reshape means the same, and follows them
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    model.opset_imports[""] = opset
    for value, shape in declared:
        if shape is not None:
            value.shape = shape


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def size_of(value: ir.Value | None, axis: int) -> int | None:
    """The length of an axis, or None where it is symbolic, unknown or absent."""
    if value is None or value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return None
    size = value.shape[axis]
    return size if isinstance(size, int) and size >= 0 else None
