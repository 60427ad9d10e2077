"""Fuses activations that are written as several nodes into one."""

import math

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.nodes import constant_of, is_op, name_of, operand, sole_consumer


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
        replace_node(node, fused.outputs[0])
        fused.name = name
        changed = True
    return changed
