"""The rule for Resize."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.nodes import attribute, name_of, operand, sole_consumer
from ..graph.qdq import folded_constant
from ..ops.boundary import Dequantize
from ..ops.resize import (
    ASPECT_POLICIES,
    COORDINATES,
    NEAREST,
    ResizeLinear,
    ResizeNearest,
    Sampling,
)
from ..program import Op
from .move import lower_sized_move
from .sizes import with_operands
from .state import Codes, Lowering, Sums, rounding_after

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
    source, result = operand(node, 0), node.outputs[0]
    x = source and lowering.held.get(source)
    if source is None or not (isinstance(x, Sums) or (x := lowering.held_codes(source))):
        return
    axes, out = _changing_axes(node, lowering), rounding_after(result)
    shape = lowering.shape(source) or []
    is_image = len(shape) == 4 and (x.axis == 1 if isinstance(x, Sums) else shape[1] is not None)
    if is_image and not axes:
        lowering.held[result] = x
    elif isinstance(x, Codes) and out and len(axes) <= 2:
        ratio = np.array([x.encoding.scale / out.encoding.scale])
        if not np.isfinite(ratio * 2 * 256**x.encoding.dtype.itemsize).all():
            raise ValueError("its output scale is too small for its input scale")
        common = (name_of(node), (x.tensor,), lowering.fresh(result))
        steps = Dequantize(*common, x.encoding.zero_point, ratio, np.zeros_like(ratio))
        if op := _make_linear(node, lowering, sampling, steps, out.rounding):
            lowering.finish(op, out)
    elif is_image and min(axes) >= 2:
        # A segmenter's last step. Its floats are the largest tensor, so they are written once.
        reader = sole_consumer(result)
        order = attribute(reader, "perm", ()) if reader and reader.op_type == "Transpose" else ()
        if reader and list(order) == [0, 2, 3, 1]:
            result = reader.outputs[0]
        real = dataclasses.replace(lowering.export(source), name=name_of(node), output=result.name)
        if op := _make_linear(node, lowering, sampling, real, None, result is not node.outputs[0]):
            lowering.emit(op)


def _make_linear(
    node: ir.Node, lowering: Lowering, sampling: Callable[..., Sampling], real: Op, *fields: Any
) -> Op | None:
    assert isinstance(real, Dequantize)

    def make(*operands: tuple) -> ResizeLinear:
        return ResizeLinear(real.name, real.inputs, real.output, sampling(*operands), real, *fields)

    return with_operands(node, lowering, _SCALES_AND_SIZES, make)


def _changing_axes(node: ir.Node, lowering: Lowering) -> list[int]:
    """An open size is taken to change unless it is the batch or the channels."""
    before, after = (lowering.shape(value) or [] for value in (node.inputs[0], node.outputs[0]))
    scales = folded_constant(operand(node, 2))
    if scales is not None and scales.size:
        axes = attribute(node, "axes") or range(scales.size)
        changing = [axis for axis, scale in zip(axes, scales, strict=True) if scale != 1]
        return [axis % len(before) for axis in changing] if before else changing
    pairs = enumerate(zip(before, after or [None] * len(before), strict=True))
    return [axis for axis, (a, b) in pairs if (a != b if a and b else axis >= 2)]
