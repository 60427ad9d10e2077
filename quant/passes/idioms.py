"""Recognises operators that some exporters spell out in several nodes."""

import numpy as np
import onnx_ir as ir

from ..graph import Builder, attribute, constant_of, is_op, name_of, sole_consumer
from .editing import replace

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
        above, below = (_at(node.outputs[0], x, sign, _DEEPEST) for sign in (1, -1))
        same_shape = x.shape is not None and x.shape == node.outputs[0].shape
        if above is None or below is None or not same_shape or np.any(above != 1):
            continue
        builder.before = node
        slope = builder.constant(-below, f"{name_of(node)}.slope", np.float32)
        replace(node, builder.op("PRelu", x, slope, name=f"{name_of(node)}.prelu"))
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
    functions = (lambda a: np.maximum(a, 0), np.negative, np.abs, np.add, np.subtract, np.multiply)
    return functions[_PIECEWISE_LINEAR.index(node.op_type)](*operands, *constants)


def join_reshapes(model: ir.Model) -> bool:
    """Reshape(Reshape(x, a), b) == Reshape(x, b), unless b copies a size from its input."""
    changed = False
    for node in model.graph:
        if not is_op(node, "Reshape") or (source := node.inputs[0]) is None:
            continue
        inner, target = source.producer(), constant_of(node.inputs[1])
        if inner is None or target is None or not (target.all() or attribute(node, "allowzero")):
            continue
        if is_op(inner, "Reshape", "Flatten", "Squeeze", "Unsqueeze") and sole_consumer(source):
            node.replace_input_with(0, inner.inputs[0])
            changed = True
    return changed
