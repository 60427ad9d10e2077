"""Recognises operators that some exporters spell out in several nodes."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.nodes import attribute, constant_of, is_op, name_of, sole_consumer
from ...runtime.graph.operators import Trait, has_trait, row_of
from ...runtime.graph.shapes import rank_of, size_of

_PIECEWISE_LINEAR = ("Relu", "Neg", "Abs", "Add", "Sub", "Mul")
_DEEPEST = 6


def fuse_prelu(model: ir.Model) -> bool:
    """Relu(x) + a * (x - |x|) / 2, Relu(x) - a * Relu(-x) and their like are PRelu(x, a)."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        relu = next((m for m in node.predecessors() if is_op(m, "Relu")), None)
        if relu is None or not is_op(node, "Add", "Sub") or (x := relu.inputs[0]) is None:
            continue
        if x.dtype != ir.DataType.FLOAT:
            continue
        above, below = (_at(node.outputs[0], x, sign, _DEEPEST) for sign in (1, -1))
        same_shape = x.shape is not None and x.shape == node.outputs[0].shape
        if above is None or below is None or not same_shape or np.any(above != 1):
            continue
        builder.before = node
        slope = builder.constant(-below, f"{name_of(node)}.slope", np.float32)
        replace_node(node, builder.op("PRelu", x, slope, name=f"{name_of(node)}.prelu"))
        changed = True
    return changed


def _at(value: ir.Value | None, x: ir.Value, sign: int, depth: int) -> np.ndarray | None:
    """`value` where x == sign, if it is a function of x alone with f(c x) == c f(x) for c > 0."""
    if value is x:
        return np.array(sign, np.float32)
    node = None if value is None else value.producer()
    if node is None or not depth or not is_op(node, *_PIECEWISE_LINEAR):
        return None
    constants = [c for c in map(constant_of, node.inputs) if c is not None]
    if len(constants) != (node.op_type == "Mul") or any(c.dtype != np.float32 for c in constants):
        return None
    found = [_at(v, x, sign, depth - 1) for v in node.inputs if constant_of(v) is None]
    operands = [operand for operand in found if operand is not None]
    if len(operands) != len(found):
        return None
    formula = row_of(node).formula
    return formula and formula(node, *operands, *constants)


def fuse_leaky_relu(model: ir.Model) -> bool:
    """Max(x, a * x) == LeakyRelu(x) for 0 <= a <= 1, as YOLOs from TensorFlow write it."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        if not is_op(node, "Max") or len(node.inputs) != 2:
            continue
        for x, scaled in (node.inputs, node.inputs[::-1]):
            product = None if scaled is None else scaled.producer()
            if x is None or product is None or not is_op(product, "Mul") or x not in product.inputs:
                continue
            slope = constant_of(product.inputs[product.inputs[0] is x])
            if slope is None or slope.dtype != np.float32 or slope.size != 1:
                continue
            if slope.ndim <= (rank_of(x) or 0) and 0 <= slope.item() <= 1:
                builder.before = node
                name = f"{name_of(node)}.leaky"
                replace_node(node, builder.op("LeakyRelu", x, name=name, alpha=slope.item()))
                changed = True
                break
    return changed


def slice_single_gathers(model: ir.Model) -> bool:
    """x[i] is a Slice and a Squeeze, which have integer forms. ShuffleNets split this way."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        if not is_op(node, "Gather") or (x := node.inputs[0]) is None:
            continue
        axis, index = attribute(node, "axis", 0), constant_of(node.inputs[1])
        size = size_of(x, axis)
        if x.dtype != ir.DataType.FLOAT or index is None or index.ndim or size is None:
            continue
        if not -size <= index < size or constant_of(x) is not None:
            continue
        builder.before = node
        name, start = name_of(node), int(index) % size
        starts, ends, axes = (
            builder.constant([number], f"{name}.bound", np.int64)
            for number in (start, start + 1, axis)
        )
        part = builder.op("Slice", x, starts, ends, axes, name=f"{name}.slice")
        replace_node(node, builder.op("Squeeze", part, axes, name=f"{name}.squeeze"))
        changed = True
    return changed


def split_sums(model: ir.Model) -> bool:
    """Sum(a, b, c) == Add(Add(a, b), c). Models from Caffe join their residuals with Sum."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        if not is_op(node, "Sum") or len(node.inputs) < 2:
            continue
        builder.before = node
        name, (total, *middle, last) = name_of(node), node.inputs
        for term in middle:
            total = builder.op("Add", total, term, name=f"{name}.partial")
        add = builder.node("Add", [total, last])
        replace_node(node, add.outputs[0])
        add.name = name
        changed = True
    return changed


def drop_expands(model: ir.Model) -> bool:
    """x * Expand(gate, Shape(x)) == x * gate, as squeeze-and-excite is often written."""
    changed = False
    for node in model.graph:
        if not is_op(node, "Add", "Sub", "Mul", "Div"):
            continue
        for position in (0, 1):
            value, other = node.inputs[position], node.inputs[1 - position]
            expand = None if value is None else value.producer()
            if expand and is_op(expand, "Expand") and _is_shape_of(expand.inputs[1], other):
                node.replace_input_with(position, expand.inputs[0])
                changed = True
    return changed


def _is_shape_of(sizes: ir.Value | None, value: ir.Value | None) -> bool:
    if sizes is None or value is None:
        return False
    if (known := constant_of(sizes)) is not None:
        return value.shape is not None and list(value.shape) == known.tolist()
    maker = sizes.producer()
    if maker is None or not is_op(maker, "Shape") or maker.inputs[0] is not value:
        return False
    return not attribute(maker, "start") and attribute(maker, "end") is None


def join_reshapes(model: ir.Model) -> bool:
    """Reshape(Reshape(x, a), b) == Reshape(x, b), unless b copies a size from its input."""
    changed = False
    for node in model.graph:
        if not is_op(node, "Reshape") or (source := node.inputs[0]) is None:
            continue
        inner, target = source.producer(), constant_of(node.inputs[1])
        if inner is None or target is None or not (target.all() or attribute(node, "allowzero")):
            continue
        if has_trait(inner, Trait.RESHAPING) and sole_consumer(source):
            node.replace_input_with(0, inner.inputs[0])
            changed = True
    return changed
