"""The sizes of tensors, and their inference."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from .nodes import attribute, name_of

MOST_ELEMENTS = 2**32  # in one tensor: 16 GiB of float32
_MOST_COPIED = 2**30  # in what an operator makes for its own work


def infer_shapes(model: ir.Model, follow_computed: bool = False) -> None:
    """In place, but the declared outputs stay as they are.

    `follow_computed` is for a graph in which nothing has folded the computed shapes yet.
    """
    declared = [(value, value.shape) for value in model.graph.outputs]
    opsets = dict(model.opset_imports)
    if follow_computed:  # the Reshape of opset 14 means the same, and follows them
        model.opset_imports[""] = max(opsets[""], 14)
    with _pools_rounding_down(model):
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    model.opset_imports.update(opsets)
    for value, shape in declared:
        if shape is not None:
            value.shape = shape


def with_fresh_shapes(
    model: ir.Model, inputs: Mapping[str, Sequence[int]] | None = None
) -> ir.Model:
    """A copy whose shapes follow from its inputs alone, as those noted in a file can be stale.
    `inputs` replaces the shapes of those that it names."""
    try:
        model = model.clone()
    except RuntimeError:  # `clone` needs sorted nodes, but a Session takes them in any order
        model = ir.from_proto(ir.to_proto(model))
        model.graph.sort()
    for value in model.graph.inputs:
        if inputs and value.name in inputs:
            value.shape = ir.Shape(inputs[name_of(value)])
    for node in model.graph:
        for value in node.outputs:
            value.shape = value.type = None
    infer_shapes(model)
    return model


@contextmanager
def _pools_rounding_down(model: ir.Model) -> Iterator[None]:
    """Before opset 22, inference keeps a last window that starts in the padding, unlike any
    runtime. Rounding down gives the true size if the end is padded by less than a window."""
    pools = {
        node: list(node.attributes.values())
        for node in model.graph.all_nodes()
        if not node.domain and attribute(node, "ceil_mode") and attribute(node, "kernel_shape")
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


def shape_of(value: ir.Value) -> tuple[int | None, ...] | None:
    """With None for each size that is left open."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) and size > 0 else None for size in value.shape)


def require_fit(shape: Sequence[int], what: str = "a tensor") -> None:
    """Raises ValueError for an absurd working copy, before anything of that size is made."""
    if math.prod(map(operator.index, shape)) > _MOST_COPIED:
        raise ValueError(f"{what} would not fit in 1 GiB")


def require_within_limit(name: str, shape: Sequence[int]) -> None:
    if math.prod(sizes := list(map(operator.index, shape))) > MOST_ELEMENTS:
        raise ValueError(f"tensor '{name}' of {sizes} is over the limit of 16 GiB as float32")
