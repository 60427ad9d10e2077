"""The rule for Resize."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ..ops.boundary import Dequantize
from ..ops.resize import (
    ASPECT_POLICIES,
    COORDINATES,
    NEAREST,
    ResizeLinear,
    ResizeNearest,
    Sampling,
)
from .constants import constant, operand
from .move import lower_sized_move, moved_codes
from .sizes import with_operands
from .state import Lowering, attribute, label, target_after

_SCALES_AND_SIZES = (2, 3)


def resize(node: ir.Node, lowering: Lowering) -> None:
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel")
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    nearest = attribute(node, "nearest_mode", "round_prefer_floor")
    is_known = coordinates in COORDINATES and policy in ASPECT_POLICIES and nearest in NEAREST
    if not is_known or len(node.inputs) < 3 or attribute(node, "antialias"):
        return
    axes = tuple(attribute(node, "axes", ())) or None

    def sampling(scales: tuple[float, ...], sizes: tuple[int, ...]) -> Sampling:
        return Sampling(scales, sizes, axes, coordinates, policy)

    def make_nearest(name: str, inputs: tuple[str], output: str, *operands: tuple) -> ResizeNearest:
        return ResizeNearest(name, inputs, output, sampling(*operands), nearest)

    mode = attribute(node, "mode", "nearest")
    if mode == "nearest":
        lower_sized_move(node, lowering, make_nearest, _SCALES_AND_SIZES)
    elif mode == "linear":
        _linear(node, lowering, sampling)


def _linear(node: ir.Node, lowering: Lowering, sampling: Callable[..., Sampling]) -> None:
    x, target = moved_codes(node, lowering), target_after(node.outputs[0])
    if x is None or target is None or len(_changing_axes(node, lowering)) > 2:
        return
    ratio = np.array([x.grid.scale / target.grid.scale])
    if not np.isfinite(ratio * 512).all():
        raise ValueError("its output scale is too small for its input scale")
    common = (label(node), (x.tensor,), lowering.fresh(node.outputs[0]))
    steps = Dequantize(*common, x.grid.zero, ratio, np.zeros_like(ratio))

    def make(*operands: tuple) -> ResizeLinear:
        return ResizeLinear(*common, sampling(*operands), steps, target.rounding)

    if op := with_operands(node, lowering, _SCALES_AND_SIZES, make):
        lowering.finish(op, target)


def _changing_axes(node: ir.Node, lowering: Lowering) -> list[int]:
    """An open size is taken to change unless it is the batch or the channels."""
    before, after = (lowering.shape(value) or [] for value in (node.inputs[0], node.outputs[0]))
    scales = constant(operand(node, 2))
    if scales is not None and scales.size:
        axes = attribute(node, "axes") or range(scales.size)
        return [axis for axis, scale in zip(axes, scales, strict=True) if scale != 1]
    pairs = enumerate(zip(before, after or [None] * len(before), strict=True))
    return [axis for axis, (a, b) in pairs if (a != b if a and b else axis >= 2)]
