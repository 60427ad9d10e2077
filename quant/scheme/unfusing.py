"""Keeps onnxruntime from fusing what its integer kernels refuse or get wrong."""

import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import is_op, made_by, name_of
from ...runtime.graph.qdq import DQ
from ..passes.pools import may_count_overhang


def with_odd_pools_in_float(model: ir.Model) -> ir.Model:
    """The few that no other spelling helps are negated before and after, which hides the DQ."""
    if not any(map(_is_odd, model.graph)):
        return model
    model = model.clone()
    builder = Builder(model.graph)
    for pool in list(filter(_is_odd, model.graph)):
        builder.before, name = pool, f"{name_of(pool)}.negated"
        pool.replace_input_with(0, builder.op("Neg", pool.inputs[0], name=name))
        builder.follow(pool.outputs[0], "Neg", name=name)
    return model


def _is_odd(node: ir.Node) -> bool:
    if not (is_op(node, "AveragePool") and made_by(node.inputs[0], DQ)):
        return False
    return "dilations" in node.attributes or may_count_overhang(node)
