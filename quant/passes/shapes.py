"""Shape inference that leaves a model's declared inputs and outputs as they are."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..graph import attribute, is_op


def infer_shapes(model: ir.Model, follow_computed: bool = False) -> None:
    """`follow_computed` is for a graph in which nothing has folded the computed shapes yet."""
    declared = [(value, value.shape) for value in model.graph.outputs]
    opset = model.opset_imports[""]
    if follow_computed:
        model.opset_imports[""] = max(opset, 14)  # whose Reshape means the same, and follows them
    with _pools_rounding_down(model):
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    model.opset_imports[""] = opset
    for value, shape in declared:
        if shape is not None:
            value.shape = shape


@contextmanager
def _pools_rounding_down(model: ir.Model) -> Iterator[None]:
    """Before opset 22, inference keeps a last window that starts in the padding, unlike any
    runtime. Rounding down gives the true size if the end is padded by less than a window."""
    pools = {
        node: list(node.attributes.values())
        for node in model.graph.all_nodes()
        if is_op(node, "MaxPool", "AveragePool", "LpPool") and attribute(node, "ceil_mode")
        if not attribute(node, "auto_pad", "").startswith("SAME")
    }
    for node in pools:
        kernel = np.array(attribute(node, "kernel_shape"))
        before, after = np.reshape(attribute(node, "pads", [0, 0] * len(kernel)), (2, -1))
        widest = (kernel - 1) * attribute(node, "dilations", 1)
        after = np.minimum(after + attribute(node, "strides", 1) - 1, widest)
        del node.attributes["ceil_mode"]
        node.attributes.pop("auto_pad", None)
        node.attributes["pads"] = ir.AttrInt64s("pads", [*before.tolist(), *after.tolist()])
    try:
        yield
    finally:
        for node, attributes in pools.items():
            node.attributes.clear()
            node.attributes.update({found.name: found for found in attributes})


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def size_of(value: ir.Value | None, axis: int) -> int | None:
    """The length of an axis, or None where it is symbolic, unknown or absent."""
    if value is None or value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return None
    size = value.shape[axis]
    return size if isinstance(size, int) and size >= 0 else None
