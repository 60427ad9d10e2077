"""Rules for Conv, Gemm and MatMul."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..arithmetic import Grid
from ..nodes import attribute, name_of, operand
from ..ops.boundary import Quantize
from ..ops.conv import Conv, Dense, Linear
from .channel_grids import channel_target_after
from .constants import QuantizedConstant, constant, quantized_constant
from .pool import window_of
from .state import ChannelCodes, Codes, Lowering, Sums, clips_after, only_reader, target_after

_ANY_RANK_GEMM = 29  # the first opset


class Weights(NamedTuple):
    """Output channels first, without a zero point, and with one scale for each."""

    codes: np.ndarray
    scale: np.ndarray


def conv(node: ir.Node, lowering: Lowering) -> None:
    source, weights = operand(node, 0), weights_of(operand(node, 1), axis=0)
    x = lowering.codes(source) or (source and lowering.held.get(source))
    if not isinstance(x, Codes | ChannelCodes) or not weights or weights.codes.ndim not in (3, 4):
        return
    groups = attribute(node, "group", 1)
    if groups < 1 or len(weights.codes) % groups:
        raise ValueError(f"{len(weights.codes)} filters cannot form {groups} groups")
    if isinstance(x, ChannelCodes):
        if groups != len(x.scales):
            return
        # Each filter reads one channel, so it can take over that channel's scale.
        scale = weights.scale * x.scales.repeat(len(weights.codes) // groups)
        x, weights = Codes(x.tensor, Grid(np.float32(1), x.zero)), Weights(weights.codes, scale)
    make = partial(Conv, window=window_of(node, weights.codes.shape[2:]), groups=groups)
    lower_linear(node, lowering, x, weights, make, rank=weights.codes.ndim)


def gemm(node: ir.Node, lowering: Lowering) -> None:
    x = lowering.codes(operand(node, 0))
    weights = weights_of(operand(node, 1), axis=0 if attribute(node, "transB", 0) else 1)
    plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if x and weights and weights.codes.ndim == 2 and plain and not attribute(node, "transA", 0):
        shape = lowering.shape(operand(node, 0)) if lowering.opset >= _ANY_RANK_GEMM else [None] * 2
        rank = len(shape) if shape else None
        lower_linear(node, lowering, x, weights, Dense, rank, axis=1 if rank == 2 else -1)


def matmul(node: ir.Node, lowering: Lowering) -> None:
    x, weights = lowering.codes(operand(node, 0)), weights_of(operand(node, 1), axis=-1)
    if x and weights and weights.codes.ndim == 2:
        if isinstance(source := lowering.ops[x.tensor], Quantize):
            lowering.emit(dataclasses.replace(source, feeds_dense=True))
        shape = lowering.shape(operand(node, 0))
        lower_linear(node, lowering, x, weights, Dense, len(shape) if shape else None, axis=-1)


def weights_of(value: ir.Value | None, axis: int) -> Weights | None:
    """8-bit weights whose scales vary along `axis` at most."""
    return as_weights(quantized_constant(value), axis)


def as_weights(stored: QuantizedConstant | None, axis: int) -> Weights | None:
    if stored is None or stored.codes.itemsize != 1 or stored.codes.ndim < 2:
        return None
    codes, scale, zero = (np.moveaxis(array, axis, 0) for array in stored)
    if scale.size != len(scale):
        return None
    if not np.isfinite(scale).all():
        raise ValueError("a scale of its weights is not finite")
    if zero.dtype != codes.dtype:
        raise ValueError("its weights and their zero point differ in type")
    if codes.dtype != np.int8 or zero.any():
        codes = codes.astype(np.int16) - zero
    return Weights(codes, np.broadcast_to(scale.ravel(), len(codes)))


def lower_linear(
    node: ir.Node,
    lowering: Lowering,
    x: Codes,
    weights: Weights,
    make: Callable[..., Linear],
    rank: int | None,
    axis: int = 1,
) -> None:
    """Takes in the bias, as an input or as an Add, and the rounding that follows, if any."""
    channels, scale = len(weights.codes), x.grid.scale * weights.scale
    value, bias, absorbed = node.outputs[0], operand(node, 2), []
    if bias is None and (adder := only_reader(value)) and adder.op_type == "Add":
        other = adder.inputs[adder.inputs[0] is value]
        if _is_per_channel(constant(other), channels, rank, axis):
            value, bias, absorbed = adder.outputs[0], other, [adder]
    elif bias is not None and not _is_per_channel(constant(bias), channels, 2, -1):
        return
    whole, addend = _split_bias(bias, scale)
    common = (name_of(node), (x.tensor,), lowering.fresh(value), weights.codes, whole, x.grid.zero)
    lowering.absorbed.update(absorbed)
    if (target := target_after(value)) and not addend.any():
        lowering.finish(make(*common, _ratio(scale, target.grid.scale), target.rounding), target)
        return
    if axis == 1 and not addend.any() and (found := channel_target_after(value, channels)):
        tensor = lowering.emit(make(*common, _ratio(scale, found.scales), found.rounding))
        lowering.absorbed.update(found.nodes)
        held = ChannelCodes(tensor, found.scales, found.rounding.zero)
        lowering.held[found.nodes[-1].outputs[0]] = held
        return
    tensor = lowering.emit(make(*common, scale, None))
    clips, low, high = clips_after(value)
    lowering.absorbed.update(clips)
    value = clips[-1].outputs[0] if clips else value
    lowering.held[value] = Sums(tensor, scale, addend, axis, rank, low, high)


def _ratio(scale: np.ndarray, output_scale: np.ndarray | np.float32) -> np.ndarray:
    if not np.isfinite(ratio := scale / output_scale).all():
        raise ValueError("its output scale is too small for its input scales")
    return ratio


def _is_per_channel(array: np.ndarray | None, channels: int, rank: int | None, axis: int) -> bool:
    if array is None or array.ndim > (rank or 1):
        return False
    aligned = (1,) * ((rank or 1) - array.ndim) + array.shape
    return array.size == 1 or array.size == aligned[axis] == channels


def _split_bias(bias: ir.Value | None, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bias in steps of `scale`, and in float for the channels where int32 cannot hold it."""
    nothing = np.zeros(len(scale), np.float32)
    stored = quantized_constant(bias)
    in_steps = stored and stored.codes.dtype == np.int32 and not stored.zero.any()
    if stored and in_steps and (abs(stored.scale.ravel() - scale) <= 1e-6 * scale).all():
        return np.broadcast_to(stored.codes.ravel(), len(scale)), nothing
    real = constant(bias)
    real = nothing if real is None else nothing + real.ravel().astype(np.float32)
    if not np.isfinite(real).all():
        raise ValueError("its bias is not finite")
    with np.errstate(all="ignore"):
        steps = np.rint(real / scale.astype(np.float64))
    fits = np.abs(steps) < 2**30  # the other half of the range is left for the products
    return np.where(fits, steps, 0).astype(np.int32), np.where(fits, nothing, real)
