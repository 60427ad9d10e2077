"""Follows a tensor past the nodes that change only its form."""

from collections.abc import Iterable

import onnx_ir as ir

from .clamps import quantizer_after
from .encoding import Encoding
from .layers import matmul_bias_add
from .nodes import constant_of, is_op, made_by, operand, other_operand, sole_consumer
from .operators import Trait, has_trait
from .qdq import DQ, Q, encoding_in


def producer_before(value: ir.Value, skipped: Trait) -> ir.Node | None:
    """The last node on the way to `value` that has none of these traits."""
    node = value.producer()
    while node is not None and has_trait(node, skipped) and node.inputs[0] is not None:
        node = node.inputs[0].producer()
    return node


def chain_after(value: ir.Value, traits: Trait) -> list[ir.Value]:
    """`value`, and the result of each node with one of these traits that alone reads the last."""
    chain = [value]
    while (node := sole_consumer(value)) and has_trait(node, traits) and node.inputs[0] is value:
        chain.append(value := node.outputs[0])
    return chain


def has_integer_weights(layer: ir.Node) -> bool:
    weights = operand(layer, 1)
    maker = weights and producer_before(weights, Trait.REARRANGING)
    return maker is not None and is_op(maker, DQ) and constant_of(maker.inputs[0]) is not None


def final_node(output: ir.Value) -> ir.Node | None:
    """The last node that computes an output's values, not just their form."""
    node = producer_before(output, Trait.KEEPING_VALUES)
    while node and is_op(node, Q, DQ) and (source := node.inputs[0]):
        node = producer_before(source, Trait.KEEPING_VALUES)
    return node


def final_operator(output: ir.Value) -> str:
    return "" if (node := final_node(output)) is None else node.op_type


def input_encoding(value: ir.Value) -> Encoding | None:
    """That of an input which the model dequantizes."""
    for node, position in tuple(value.uses())[:1]:
        if not position:
            is_moved = has_trait(node, Trait.REARRANGING)
            return input_encoding(node.outputs[0]) if is_moved else _single(node, DQ)
    return None


def output_encoding(value: ir.Value) -> Encoding | None:
    """That of an output which the model leaves quantized."""
    return _single(producer_before(value, Trait.REARRANGING), Q)


def _single(node: ir.Node | None, op_type: str) -> Encoding | None:
    encoding = encoding_in(node) if node and is_op(node, op_type) else None
    return encoding if encoding and encoding.axis is None and encoding.scale > 0 else None


def rounded_bias_add(layer: ir.Node) -> ir.Node | None:
    """The Add of a float bias to a MatMul with integer weights, if the sum is rounded."""
    add = matmul_bias_add(layer) if made_by(operand(layer, 1), DQ) else None
    is_plain = add and constant_of(other_operand(add, layer.outputs[0])) is not None
    return add if add and is_plain and quantizer_after(add.outputs[0]) else None


def sized_by_a_selection(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """The tensors whose size depends on the data, such as a two-stage detector's regions."""
    found: set[ir.Value] = set()
    for node in nodes:
        if has_trait(node, Trait.SELECTING) or not found.isdisjoint(node.inputs):
            found.update(v for v in node.outputs if v.shape is None or not v.shape.is_static())
    return found
