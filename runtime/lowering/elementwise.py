"""Rules for operators that treat each element alone."""

import dataclasses

import numpy as np
import onnx_ir as ir

from ..arithmetic import all_codes
from ..graph.clamps import clamp_of
from ..graph.nodes import name_of, operand
from ..graph.operators import formula_operands, row_of
from ..graph.qdq import folded_constant
from ..ops.elementwise import Add
from ..ops.mix import Formula, Mix
from .state import Codes, Lowering, Sums, Tabled, any_wide, finite_ratio, rounding_after


def add(node: ir.Node, lowering: Lowering) -> None:
    """An Add, or a Sub."""
    out = rounding_after(node.outputs[0])
    if out is None:
        return
    a, b = (lowering.codes(value) or _unrounded(value, node, lowering) for value in node.inputs)
    a_sign, b_sign = 1, -1 if node.op_type == "Sub" else 1
    if isinstance(b, Sums):
        a, b, a_sign, b_sign = b, a, b_sign, a_sign
    if a is None or not isinstance(b, Codes):
        return
    if isinstance(a, Sums):
        a_scale, a_zero = a.scale.reshape(-1, *[1] * ((a.rank or 2) - 2)), 0
    else:
        a_scale, a_zero = np.array([a.encoding.scale]), a.encoding.zero_point
    a_ratio = finite_ratio(a_sign * a_scale / out.encoding.scale)
    b_ratio = finite_ratio(b_sign * b.encoding.scale / out.encoding.scale)
    common = (name_of(node), (a.tensor, b.tensor), lowering.fresh(node.outputs[0]))
    if any_wide(a, b, out):
        both = a_zero, b.encoding.zero_point
        lowering.finish(
            Mix(*common, Formula.SUM, both, a_ratio.ravel(), out.rounding, b_ratio), out
        )
        return
    zeros = a_ratio.flat[0] * a_zero + b_ratio * b.encoding.zero_point
    offset = finite_ratio(np.float32(out.encoding.zero_point - zeros))
    rounding = dataclasses.replace(out.rounding, zero=0)
    lowering.finish(Add(*common, a_ratio, b_ratio, offset, rounding), out)


def clip(node: ir.Node, lowering: Lowering) -> None:
    """A Relu or Clip whose bounds both have a code needs no rounding after it."""
    x, bounds = lowering.codes(operand(node, 0)), clamp_of(node)
    if x is None or bounds is None or rounding_after(node.outputs[0]):
        return
    if np.isin(x.encoding.levels().clip(*np.array(bounds, np.float32)), x.encoding.levels()).all():
        table = all_codes(x.encoding.dtype).clip(*x.encoding.quantize(np.array(bounds, np.float32)))
        lowering.held[node.outputs[0]] = Codes(lowering.lookup(node, x.tensor, table), x.encoding)


def _unrounded(value: ir.Value | None, node: ir.Node, lowering: Lowering) -> Sums | None:
    """A convolution's sums, if they can join an addition as they are."""
    held = None if value is None else lowering.held.get(value)
    if not isinstance(held, Sums) or held.axis != 1 or held.addend.any():
        return None
    if (held.low, held.high) != (-np.inf, np.inf):
        return None
    shape = lowering.shape(node.outputs[0])
    return held if shape is None or len(shape) == held.rank else None


def tabulate(node: ir.Node, lowering: Lowering) -> bool:
    """Records the node as a table, if its operands are numbers and functions of one quantized
    tensor. No operator is emitted until a QuantizeLinear rounds the table."""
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
