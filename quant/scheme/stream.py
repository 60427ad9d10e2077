"""Finds the stream: the tensors that carry values to a norm or into attention.

A transformer's residual stream adds up many small terms beside a few huge ones, which 8 bits cannot
hold. No layer multiplies it, so 16 bits cost little there. See docs/method.md.
"""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from ...runtime.graph.attention import Attention
from ...runtime.graph.channels import channel_axis, channel_count
from ...runtime.graph.layers import is_per_channel, matmul_bias_add
from ...runtime.graph.nodes import constant_of, is_op
from ...runtime.graph.operators import Role, Trait, has_trait, is_layer, row_of
from ...runtime.graph.shapes import rank_of, size_of


def find_stream(nodes: Iterable[ir.Node], attentions: Sequence[Attention]) -> set[ir.Value]:
    pending = [node.inputs[0] for node in nodes if has_trait(node, Trait.NORMALISING)]
    for attention in attentions:
        pending += [*attention.operands, attention.nodes[-1].outputs[0]]
    stream: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in stream or value.dtype != ir.DataType.FLOAT:
            continue
        if constant_of(value) is None:
            stream.add(value)
            for node in filter(None, (value.producer(), *value.consumers())):
                pending += [*node.inputs, *node.outputs] if carries(node) else []
    return stream


def carries(node: ir.Node | None) -> bool:
    """Whether it adds, moves or wholly averages its operands, and so takes any width cheaply."""
    if node is None or any(matmul_bias_add(maker) is node for maker in node.predecessors()):
        return False
    row = row_of(node)
    is_move = row.role is Role.MOVE and Trait.COPYING in row.traits and Trait.LINEAR in row.traits
    is_mean = row.role is Role.RESCALE and Trait.BOUNDED_BY_INPUT in row.traits
    is_mean &= Trait.POOLING not in row.traits
    return is_move or is_mean or is_op(node, "Add", "Sub", "Concat")


def has_wide_kernel(node: ir.Node | None) -> bool:
    """Whether every target can run it with 16 bits, if it runs in integers at all."""
    is_plain_layer = is_layer(node) and not is_op(node, "ConvTranspose")
    return is_plain_layer or has_trait(node, Trait.NORMALISING) or carries(node)


def scaled_operand(node: ir.Node | None) -> ir.Value | None:
    """What a Mul scales, if it has a constant factor for each channel of its result."""
    if node is None or not is_op(node, "Mul"):
        return None
    result = node.outputs[0]
    for value, other in (node.inputs, node.inputs[::-1]):
        factors, channels = constant_of(other), channel_count(result) or 0
        if factors is not None and factors.size > 1 and rank_of(value) == rank_of(result):
            axis = channel_axis(result)
            is_end = axis in (1, (rank_of(result) or 0) - 1)
            if is_end and is_per_channel(factors, channels, rank_of(result), axis):
                return value if size_of(value, axis) == channels else None
    return None
