"""Rules for Mul, PRelu and Softmax."""

import numpy as np
import onnx_ir as ir

from ..nodes import attribute, name_of, operand
from ..ops.scale import Multiply, PRelu, Softmax
from .constants import constant
from .state import Lowering, target_after


def mul(node: ir.Node, lowering: Lowering) -> None:
    target = target_after(node.outputs[0])
    a, b = map(lowering.codes, node.inputs)
    if target and a and b:
        ratio = a.grid.scale * b.grid.scale / target.grid.scale
        _require_finite(ratio)
        common = (name_of(node), (a.tensor, b.tensor), lowering.fresh(node.outputs[0]))
        zeros = a.grid.zero, b.grid.zero
        lowering.finish(Multiply(*common, zeros, ratio, target.rounding), target)


def prelu(node: ir.Node, lowering: Lowering) -> None:
    x, slope = lowering.codes(operand(node, 0)), constant(operand(node, 1))
    if x and slope is not None and (target := target_after(node.outputs[0])):
        above = x.grid.scale / target.grid.scale
        below = slope.astype(np.float32) * above
        _require_finite(below)
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.finish(PRelu(*common, x.grid.zero, below, above, target.rounding), target)


def softmax(node: ir.Node, lowering: Lowering) -> None:
    x, target = lowering.codes(operand(node, 0)), target_after(node.outputs[0])
    if x is None or target is None:
        return
    axis = attribute(node, "axis", -1 if lowering.opset >= 13 else 1)
    # Before opset 13 it took all the axes from `axis` on together.
    if lowering.opset >= 13 or axis in (-1, len(lowering.shape(node.inputs[0]) or ()) - 1):
        steps_in_one = 1 / target.grid.scale
        _require_finite(steps_in_one)
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.finish(Softmax(*common, axis, x.grid, steps_in_one, target.rounding), target)


def _require_finite(ratio: np.ndarray | np.float32) -> None:
    if not np.isfinite(ratio).all():
        raise ValueError("its output scale is too small for its inputs")
