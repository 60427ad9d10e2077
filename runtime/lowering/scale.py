"""Rules for Mul, PRelu and Softmax."""

import numpy as np
import onnx_ir as ir

from ..graph.layers import is_per_channel
from ..graph.nodes import attribute, constant_of, name_of, operand
from ..graph.qdq import folded_constant
from ..ops.mix import Formula, Mix
from ..ops.scale import Multiply, PRelu, Softmax
from .state import Lowering, OutputRounding, any_wide, finite_ratio, rounding_after


def mul(node: ir.Node, lowering: Lowering) -> None:
    out = rounding_after(node.outputs[0])
    a, b = map(lowering.codes, node.inputs)
    if out and bool(a) != bool(b):
        _by_channel_factors(node, lowering, out)
    elif out and a and b:
        ratio = finite_ratio(a.encoding.scale * b.encoding.scale / out.encoding.scale)
        common = (name_of(node), (a.tensor, b.tensor), lowering.fresh(node.outputs[0]))
        zeros = a.encoding.zero_point, b.encoding.zero_point
        if any_wide(a, b, out):
            lowering.finish(
                Mix(*common, Formula.PRODUCT, zeros, np.ravel(ratio), out.rounding), out
            )
        else:
            lowering.finish(Multiply(*common, zeros, ratio, out.rounding), out)


def _by_channel_factors(node: ir.Node, lowering: Lowering, out: OutputRounding) -> None:
    for value, other in (node.inputs, node.inputs[::-1]):
        x, factors = lowering.held_codes(value), constant_of(other)
        shape = lowering.shape(value) if x and factors is not None else None
        if x is None or factors is None or shape is None or len(shape) < 2:
            continue
        for axis in (1, -1):
            if is_per_channel(factors, shape[axis] or 0, len(shape), axis):
                ratio = finite_ratio(factors.ravel() * (x.encoding.scale / out.encoding.scale))
                common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
                zeros = (x.encoding.zero_point,)
                lowering.finish(
                    Mix(*common, Formula.AFFINE, zeros, ratio, out.rounding, axis=axis), out
                )
                return


def prelu(node: ir.Node, lowering: Lowering) -> None:
    x, slope = lowering.codes(operand(node, 0)), folded_constant(operand(node, 1))
    if x and slope is not None and (out := rounding_after(node.outputs[0])):
        above = x.encoding.scale / out.encoding.scale
        below = finite_ratio(slope.astype(np.float32) * above)
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        zero, rank = x.encoding.zero_point, len(lowering.shape(operand(node, 0)) or ())
        if not any_wide(x, out):
            lowering.finish(PRelu(*common, zero, below, above, out.rounding), out)
        elif below.size == 1 or is_per_channel(below, below.size, rank, 1):
            op = Mix(*common, Formula.SLOPES, (zero,), below.ravel(), out.rounding, above)
            lowering.finish(op, out)


def softmax(node: ir.Node, lowering: Lowering) -> None:
    x, out = lowering.codes(operand(node, 0)), rounding_after(node.outputs[0])
    if x is None or out is None or any_wide(x, out):
        return
    axis = attribute(node, "axis", -1 if lowering.opset >= 13 else 1)
    # Before opset 13 it took all the axes from `axis` on together.
    if lowering.opset >= 13 or axis in (-1, len(lowering.shape(node.inputs[0]) or ()) - 1):
        steps_in_one = finite_ratio(1 / out.encoding.scale)
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.finish(Softmax(*common, axis, x.encoding, steps_in_one, out.rounding), out)
