"""Fuses activations that are written as several nodes into one."""

import math

import numpy as np
import onnx_ir as ir

from ..graph import Builder, constant_of, is_op, name_of, operand, sole_consumer
from .editing import replace


def clamp_of(node: ir.Node | None) -> tuple[float, float] | None:
    """The bounds of a node that clamps its first input: Relu, Clip, or Max or Min of a number."""
    if is_op(node, "Relu"):
        return 0.0, math.inf
    if node is None or not is_op(node, "Clip", "Max", "Min"):
        return None
    if node.op_type == "Clip":
        low, high = _bound(operand(node, 1), -math.inf), _bound(operand(node, 2), math.inf)
    elif len(node.inputs) != 2 or _may_broadcast(node):
        return None
    elif node.op_type == "Max":
        low, high = _bound(node.inputs[1], -math.inf), math.inf
    else:
        low, high = -math.inf, _bound(node.inputs[1], math.inf)
    return None if low is None or high is None or low >= high else (low, high)


def _bound(value: ir.Value | None, absent: float) -> float | None:
    if value is None:
        return absent
    array = constant_of(value)
    if array is None or array.dtype != np.float32 or array.size == 0:
        return None
    bound = float(array.flat[0])
    return bound if math.isfinite(bound) and np.all(array == bound) else None


def _may_broadcast(node: ir.Node) -> bool:
    source, bound = node.inputs[0], constant_of(node.inputs[1])
    keeps_shape = source and source.shape is not None and source.shape == node.outputs[0].shape
    return bound is None or (bound.ndim > 0 and not keeps_shape)


def fuse_activations(model: ir.Model) -> bool:
    """A chain of clamps is one clamp, written as Relu or Clip."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        if is_op(node, "Max", "Min") and len(node.inputs) == 2:
            first, second = node.inputs
            if constant_of(first) is not None and constant_of(second) is None:
                node.replace_input_with(0, second)
                node.replace_input_with(1, first)
        bounds, source = clamp_of(node), operand(node, 0)
        if bounds is None or source is None:
            continue
        inner = source.producer()
        if inner and sole_consumer(source) and (inner_bounds := clamp_of(inner)):
            low, high = max(bounds[0], inner_bounds[0]), min(bounds[1], inner_bounds[1])
            if low < high:
                bounds, source = (low, high), inner.inputs[0]
        op_type = "Relu" if bounds == (0, math.inf) else "Clip"
        if op_type == node.op_type and source is node.inputs[0]:
            continue
        builder.before = node
        name = name_of(node)
        limits = [
            builder.constant(bound, f"{name}.bound", np.float32) if math.isfinite(bound) else None
            for bound in (bounds if op_type == "Clip" else ())
        ]
        fused = builder.node(op_type, [source, *limits])
        replace(node, fused.outputs[0])
        fused.name = name
        changed = True
    return changed
