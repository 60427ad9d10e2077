"""Tells the 1x1 depthwise Conv of a gate from a layer. It is part of an activation function."""

import onnx_ir as ir

from ....runtime.graph.nodes import attribute, is_op, operand
from ....runtime.graph.operators import Trait, has_trait
from ....runtime.graph.qdq import DQ, Q, folded_constant

_FUNCTIONS = ("Sigmoid", "Softplus", "Tanh", "Clip", "Relu")


def is_gate(node: ir.Node) -> bool:
    """Whether `node` has one weight a channel, and a function of its result multiplies its input.

    By form and not by name, since converters rename.
    """
    weights = folded_constant(operand(node, 1)) if is_op(node, "Conv") else None
    if weights is None or weights.size != attribute(node, "group", 1):
        return False
    readers = node.successors()
    while len(readers) == 1 and (_passes_on(readers[0]) or is_op(readers[0], *_FUNCTIONS)):
        readers = readers[0].successors()
    products = (reader for reader in readers if is_op(reader, "Mul"))
    return any(_origin(node.inputs[0]) in map(_origin, product.inputs) for product in products)


def _passes_on(node: ir.Node) -> bool:
    return is_op(node, Q, DQ) or has_trait(node, Trait.REARRANGING)


def _origin(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (maker := value.producer()) and _passes_on(maker):
        value = maker.inputs[0]
    return value
