"""Recognises operators that some exporters spell out in several nodes."""

import math

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    is_op,
    made_by,
    name_of,
    operand,
    other_operand,
    sole_consumer,
)
from ...runtime.graph.operators import Trait, has_trait, row_of
from ...runtime.graph.shapes import rank_of, shape_of, size_of
from .functions import computed_from, results_at
from .rules import for_each_node, respell

_PIECEWISE_LINEAR = ("Relu", "Neg", "Abs", "Add", "Sub", "Mul")
_DEEPEST = 6
_INDEXING = ("Add", "Mul", "Reshape", "Unsqueeze")
_PROBED_IMAGES = 5


@for_each_node
def fuse_prelu(node: ir.Node, builder: Builder) -> bool:
    """Relu(x) + a * (x - |x|) / 2, Relu(x) - a * Relu(-x) and their like are PRelu(x, a)."""
    relu = next((m for m in node.predecessors() if is_op(m, "Relu")), None)
    if relu is None or not is_op(node, "Add", "Sub") or (x := relu.inputs[0]) is None:
        return False
    if x.dtype != ir.DataType.FLOAT:
        return False
    above, below = (_at(node.outputs[0], x, sign, _DEEPEST) for sign in (1, -1))
    same_shape = x.shape is not None and x.shape == node.outputs[0].shape
    if above is None or below is None or not same_shape or np.any(above != 1):
        return False
    slope = builder.constant(-below, f"{name_of(node)}.slope", np.float32)
    replace_node(node, builder.op("PRelu", x, slope, name=f"{name_of(node)}.prelu"))
    return True


def _at(value: ir.Value | None, x: ir.Value, sign: int, depth: int) -> np.ndarray | None:
    """`value` where x == sign, if it is a function of x alone with f(c x) == c f(x) for c > 0."""
    if value is x:
        return np.array(sign, np.float32)
    if not depth or (node := made_by(value, *_PIECEWISE_LINEAR)) is None:
        return None
    constants = [c for c in map(constant_of, node.inputs) if c is not None]
    if len(constants) != (node.op_type == "Mul") or any(c.dtype != np.float32 for c in constants):
        return None
    found = [_at(v, x, sign, depth - 1) for v in node.inputs if constant_of(v) is None]
    operands = [array for array in found if array is not None]
    if len(operands) != len(found):
        return None
    formula = row_of(node).formula
    return formula and formula(node, *operands, *constants)


@for_each_node
def fuse_leaky_relu(node: ir.Node, builder: Builder) -> bool:
    """Max(x, a * x) == LeakyRelu(x) for 0 <= a <= 1, as YOLOs from TensorFlow write it."""
    if not is_op(node, "Max") or len(node.inputs) != 2:
        return False
    for x, scaled in (node.inputs, node.inputs[::-1]):
        product = made_by(scaled, "Mul")
        if x is None or product is None or x not in product.inputs:
            continue
        slope = constant_of(other_operand(product, x))
        if slope is None or slope.dtype != np.float32 or slope.size != 1:
            continue
        if slope.ndim <= (rank_of(x) or 0) and 0 <= slope.item() <= 1:
            name = f"{name_of(node)}.leaky"
            replace_node(node, builder.op("LeakyRelu", x, name=name, alpha=slope.item()))
            return True
    return False


@for_each_node
def slice_single_gathers(node: ir.Node, builder: Builder) -> bool:
    """x[i] is a Slice and a Squeeze, which have integer forms. ShuffleNets split this way."""
    if not is_op(node, "Gather") or (x := node.inputs[0]) is None:
        return False
    axis, index = attribute(node, "axis", 0), constant_of(node.inputs[1])
    size = size_of(x, axis)
    if x.dtype != ir.DataType.FLOAT or index is None or index.ndim or size is None:
        return False
    if not -size <= index < size or constant_of(x) is not None:
        return False
    name, start = name_of(node), int(index) % size
    starts, ends, axes = (
        builder.constant([number], f"{name}.bound", np.int64) for number in (start, start + 1, axis)
    )
    part = builder.op("Slice", x, starts, ends, axes, name=f"{name}.slice")
    replace_node(node, builder.op("Squeeze", part, axes, name=f"{name}.squeeze"))
    return True


@for_each_node
def reshape_counting_gathers(node: ir.Node, builder: Builder) -> bool:
    """A Gather of all a vector's elements in order is a Reshape. as_strided is exported so."""
    indices = constant_of(node.inputs[1]) if is_op(node, "Gather") else None
    if indices is None:
        return is_op(node, "Gather") and _reshape_batched_gather(node, builder)
    if rank_of(node.inputs[0]) != 1 or not indices.size:
        return False
    if not np.array_equal(indices.ravel(), np.arange(size_of(node.inputs[0], 0) or 0)):
        return False
    sizes = builder.constant(indices.shape, f"{name_of(node)}.shape", np.int64)
    respell(node, builder, "Reshape", [node.inputs[0], sizes])
    return True


def _reshape_batched_gather(gather: ir.Node, builder: Builder) -> bool:
    """With an open batch, the indices are computed from a Range over the images."""
    flat, indices = gather.inputs
    flattening, maker = made_by(flat, "Reshape"), indices and indices.producer()
    x = flattening and flattening.inputs[0]
    while maker is not None and is_op(maker, *_INDEXING):
        maker = next(iter(maker.predecessors()), None)
    if not (x and indices and maker) or rank_of(flat) != 1 or not _counts_images(maker, x):
        return False
    images = maker.outputs[0]
    probed = results_at(images, computed_from(images, _INDEXING), np.arange(_PROBED_IMAGES))
    found = next((array for node, array in probed.items() if node.outputs[0] is indices), None)
    count = _PROBED_IMAGES * math.prod(size or 0 for size in (shape_of(x) or ())[1:])
    if found is None or found.shape[:1] != (_PROBED_IMAGES,) or not 0 < count == found.size:
        return False
    if not np.array_equal(found.ravel(), np.arange(count)):
        return False
    sizes = builder.constant([-1, *found.shape[1:]], f"{name_of(gather)}.shape", np.int64)
    respell(gather, builder, "Reshape", [flat, sizes])
    return True


def _counts_images(node: ir.Node, x: ir.Value) -> bool:
    """Whether it is Range(0, n, 1), where n is the open first size of `x`."""
    if not is_op(node, "Range") or [constant_of(v) for v in node.inputs[::2]] != [0, 1]:
        return False
    picking = made_by(node.inputs[1], "Squeeze", "Gather")
    sizing = picking and made_by(picking.inputs[0], "Shape")
    if not (picking and sizing) or attribute(sizing, "start"):
        return False
    if is_op(picking, "Gather") and constant_of(picking.inputs[1]) != 0:
        return False
    sized = sizing.inputs[0]
    if not (sized and sized.shape and x.shape):
        return False
    size = x.shape[0]
    return isinstance(size, ir.SymbolicDim) and size.value is not None and size == sized.shape[0]


@for_each_node
def split_sums(node: ir.Node, builder: Builder) -> bool:
    """Sum(a, b, c) == Add(Add(a, b), c). Models from Caffe join their residuals with Sum."""
    if not is_op(node, "Sum") or len(node.inputs) < 2:
        return False
    name, (total, *middle, last) = name_of(node), node.inputs
    for term in middle:
        total = builder.op("Add", total, term, name=f"{name}.partial")
    respell(node, builder, "Add", [total, last])
    return True


def drop_expands(model: ir.Model) -> bool:
    """x * Expand(gate, Shape(x)) == x * gate, as squeeze-and-excite is often written."""
    changed = False
    for node in model.graph:
        if not is_op(node, "Add", "Sub", "Mul", "Div"):
            continue
        for position in (0, 1):
            value, other = node.inputs[position], node.inputs[1 - position]
            expand = made_by(value, "Expand")
            if expand and (_is_shape_of(expand.inputs[1], other) or _are_alike(value, other)):
                node.replace_input_with(position, expand.inputs[0])
                changed = True
    return changed


def _are_alike(a: ir.Value | None, b: ir.Value | None) -> bool:
    """Whether they have one shape, in which each open size has a name."""
    if not (a and b) or a.shape is None or a.shape != b.shape:
        return False
    return all(isinstance(size, int) or size.value is not None for size in a.shape)


def _is_shape_of(sizes: ir.Value | None, value: ir.Value | None) -> bool:
    if sizes is None or value is None:
        return False
    if (known := constant_of(sizes)) is not None:
        return value.shape is not None and list(value.shape) == known.tolist()
    if (maker := made_by(sizes, "Shape")) is None or maker.inputs[0] is not value:
        return False
    return not attribute(maker, "start") and attribute(maker, "end") is None


@for_each_node
def join_reshapes(node: ir.Node, builder: Builder) -> bool:
    """Reshape(Reshape(x, a), b) == Reshape(x, b), unless b copies a size from its input."""
    if not is_op(node, "Reshape") or (source := node.inputs[0]) is None:
        return False
    inner, target = source.producer(), constant_of(node.inputs[1])
    if inner is None or target is None or not (target.all() or attribute(node, "allowzero")):
        return False
    if has_trait(inner, Trait.RESHAPING) and sole_consumer(source):
        node.replace_input_with(0, inner.inputs[0])
        return True
    return False


@for_each_node
def fuse_activations(node: ir.Node, builder: Builder) -> bool:
    """A chain of clamps is one clamp, written as Relu or Clip."""
    if is_op(node, "Max", "Min") and len(node.inputs) == 2:
        first, second = node.inputs
        if constant_of(first) is not None and constant_of(second) is None:
            node.replace_input_with(0, second)
            node.replace_input_with(1, first)
    bounds, source = clamp_of(node), operand(node, 0)
    if bounds is None or source is None:
        return False
    inner = source.producer()
    if inner and sole_consumer(source) and (inner_bounds := clamp_of(inner)):
        low, high = max(bounds[0], inner_bounds[0]), min(bounds[1], inner_bounds[1])
        if low < high:
            bounds, source = (low, high), inner.inputs[0]
    op_type = "Relu" if bounds == (0, math.inf) else "Clip"
    if op_type == node.op_type and source is node.inputs[0]:
        return False
    name = name_of(node)
    limits = [
        builder.constant(bound, f"{name}.bound", np.float32) if math.isfinite(bound) else None
        for bound in (bounds if op_type == "Clip" else ())
    ]
    respell(node, builder, op_type, [source, *limits])
    return True
