"""Follows functions of one quantized tensor as tables, until a QuantizeLinear rounds one."""

import numpy as np
import onnx_ir as ir

from ..graph.nodes import operand
from ..graph.operators import formula_operands, row_of
from ..graph.qdq import folded_constant
from .state import Lowering, Tabled


def tabulate(node: ir.Node, lowering: Lowering) -> bool:
    """Notes the node's table, if its operands are numbers and functions of one tensor."""
    formula, inputs = row_of(node).formula, formula_operands(node)
    if formula is None or inputs is None:
        return False
    tensors, operands = set(), []
    for index in range(len(inputs)):
        if table := lowering.table(operand(node, index)):
            tensors.add(table.tensor)
            operands.append(table.values)
        elif (number := _number(node, index, lowering)) is not None:
            operands.append(number)
        else:
            return False
    if len(tensors) != 1:
        return False
    with np.errstate(all="ignore"):
        values = formula(node, *operands)
    lowering.tabled[node.outputs[0]] = Tabled(tensors.pop(), values)
    return True


def _number(node: ir.Node, index: int, lowering: Lowering) -> np.float64 | None:
    """A constant of one element that adds no axis to the other operand."""
    array = folded_constant(operand(node, index))
    if array is None or array.size != 1 or len(node.inputs) != 2:
        return None
    if array.ndim and array.ndim > len(lowering.shape(operand(node, 1 - index)) or ()):
        return None
    return np.float64(array.item())
