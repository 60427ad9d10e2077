"""Recognises Relu, Clip and their other spellings, and the rounding that follows them."""

import math

import numpy as np
import onnx_ir as ir

from .nodes import attribute, constant_of, is_op, operand, sole_consumer
from .qdq import Q, activation_encoding_in, folded_constant


def clamp_of(node: ir.Node | None) -> tuple[float, float] | None:
    """The bounds of a node that clamps its first input: Relu, Clip, or Max or Min of a number."""
    if is_op(node, "Relu"):
        return 0.0, math.inf
    if node is None or not is_op(node, "Clip", "Max", "Min"):
        return None
    if node.op_type == "Clip":  # whose bounds were attributes before opset 11
        low = _bound(operand(node, 1), attribute(node, "min", -math.inf))
        high = _bound(operand(node, 2), attribute(node, "max", math.inf))
    elif len(node.inputs) != 2 or _may_broadcast(node):
        return None
    elif node.op_type == "Max":
        low, high = _bound(node.inputs[1], -math.inf), math.inf
    else:
        low, high = -math.inf, _bound(node.inputs[1], math.inf)
    return (low, high) if low <= high and low < math.inf and high > -math.inf else None


def clamps_after(value: ir.Value) -> tuple[list[ir.Node], ir.Value, tuple[float, float]]:
    """The run of clamps that alone reads `value`, their result, and their combined bounds."""
    nodes, low, high = [], -math.inf, math.inf
    while (node := sole_consumer(value)) and (bounds := clamp_of(node)):
        low, high = (min(max(bound, bounds[0]), bounds[1]) for bound in (low, high))
        nodes.append(node)
        value = node.outputs[0]
    return nodes, value, (low, high)


def is_rectified(value: ir.Value) -> bool:
    """Whether it comes from a clamp that lets nothing negative through."""
    return (bounds := clamp_of(value.producer())) is not None and bounds[0] >= 0


def quantizer_after(value: ir.Value) -> ir.Node | None:
    """The Q, of 8 or 16 bits, that is all that reads `value`, perhaps through clamps. Some tools
    give each reader a Q of its own; if those agree, this is the first."""
    _, value, _ = clamps_after(value)
    readers = list(value.consumers())
    found = {activation_encoding_in(node) if is_op(node, Q) else None for node in readers}
    is_one = len(found) == 1 and None not in found and not value.is_graph_output()
    return readers[0] if is_one else None


def _bound(value: ir.Value | None, absent: float) -> float:
    """NaN unless it is one known number."""
    if value is None:
        return absent
    array = folded_constant(value)
    if array is None or array.dtype != np.float32 or array.size == 0:
        return math.nan
    return float(array.flat[0]) if np.all(array == array.flat[0]) else math.nan


def _may_broadcast(node: ir.Node) -> bool:
    source, bound = node.inputs[0], constant_of(node.inputs[1])
    keeps_shape = source and source.shape is not None and source.shape == node.outputs[0].shape
    return bound is None or (bound.ndim > 0 and not keeps_shape)
