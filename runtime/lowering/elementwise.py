"""Rules for operators that treat each element alone."""

import dataclasses

import numpy as np
import onnx_ir as ir

from ..graph.clamps import clamp_of
from ..graph.nodes import name_of, operand
from ..ops.elementwise import Add
from .state import IDENTITY, Codes, Lowering, Sums, rounding_after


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
    a_ratio, b_ratio = (
        a_sign * a_scale / out.encoding.scale,
        b_sign * b.encoding.scale / out.encoding.scale,
    )
    offset = np.float32(
        out.encoding.zero_point - (a_ratio.flat[0] * a_zero + b_ratio * b.encoding.zero_point)
    )
    if not np.isfinite([*a_ratio.flat, b_ratio, offset]).all():
        raise ValueError("its output scale is too small for its input scales")
    rounding = dataclasses.replace(out.rounding, zero=0)
    common = (name_of(node), (a.tensor, b.tensor), lowering.fresh(node.outputs[0]))
    lowering.finish(Add(*common, a_ratio, b_ratio, offset, rounding), out)


def clip(node: ir.Node, lowering: Lowering) -> None:
    """A Relu or Clip whose bounds lie on the encoding needs no rounding after it."""
    x, bounds = lowering.codes(operand(node, 0)), clamp_of(node)
    if x is None or bounds is None or rounding_after(node.outputs[0]):
        return
    if np.isin(x.encoding.levels().clip(*np.array(bounds, np.float32)), x.encoding.levels()).all():
        table = IDENTITY.clip(*x.encoding.quantize(np.array(bounds, np.float32)))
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
