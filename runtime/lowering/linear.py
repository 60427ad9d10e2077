"""Rules for Conv, Gemm and MatMul."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.clamps import clamps_after
from ..graph.encoding import INT8, UINT8, Encoding, QuantizedArray
from ..graph.layers import bias_add, is_per_channel
from ..graph.nodes import attribute, name_of, operand, other_operand
from ..graph.qdq import folded_constant, quantized_constant
from ..graph.windows import Window
from ..ops.conv import Conv, Dense, Linear
from ..ops.volume import VolumeConv
from .state import (
    Codes,
    Lowering,
    Sums,
    any_wide,
    channel_rounding_after,
    finite_ratio,
    rounding_after,
)
from .tokens import product
from .wide_linear import fits_wide_input, wide_layer, wide_sums

_ANY_RANK_GEMM = 29  # the first opset in which Gemm takes more than two axes


class Filters(NamedTuple):
    """Output channels first, without a zero point, and with one scale for each."""

    codes: np.ndarray
    scale: np.ndarray


def conv(node: ir.Node, lowering: Lowering) -> None:
    source, weights = operand(node, 0), filters_of(operand(node, 1), axis=0)
    x = lowering.codes(source) or (source and lowering.held.get(source))
    if not isinstance(x, Codes) or not weights or weights.codes.ndim not in (3, 4, 5):
        return
    groups = attribute(node, "group", 1)
    if groups < 1 or len(weights.codes) % groups:
        raise ValueError(f"{len(weights.codes)} filters cannot form {groups} groups")
    if x.encoding.axis is not None:
        if groups != len(x.encoding.scale):
            return
        # Each filter reads one channel, so it can take over that channel's scale.
        scale = weights.scale * x.encoding.scale.repeat(len(weights.codes) // groups)
        x = Codes(x.tensor, Encoding(1, x.encoding.zero_point[0]))
        weights = Filters(weights.codes, scale)
    kind = VolumeConv if weights.codes.ndim == 5 else Conv
    make = partial(kind, window=Window.of(node, weights.codes.shape[2:]), groups=groups)
    lower_linear(node, lowering, x, weights, make, rank=weights.codes.ndim)


def gemm(node: ir.Node, lowering: Lowering) -> None:
    x = lowering.codes(operand(node, 0))
    weights = filters_of(operand(node, 1), axis=0 if attribute(node, "transB", 0) else 1)
    plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if x and weights and weights.codes.ndim == 2 and plain and not attribute(node, "transA", 0):
        shape = lowering.shape(operand(node, 0)) if lowering.opset >= _ANY_RANK_GEMM else [None] * 2
        rank = len(shape) if shape else None
        lower_linear(node, lowering, x, weights, Dense, rank, axis=1 if rank == 2 else -1)


def matmul(node: ir.Node, lowering: Lowering) -> None:
    x, weights = lowering.codes(operand(node, 0)), filters_of(operand(node, 1), axis=-1)
    if x and weights and weights.codes.ndim == 2:
        lowering.prefer_channels_last(x)
        shape = lowering.shape(operand(node, 0))
        weights = weights._replace(codes=np.ascontiguousarray(weights.codes))  # once for all sizes
        lower_linear(node, lowering, x, weights, Dense, len(shape) if shape else None, axis=-1)
    else:
        product(node, lowering)


def filters_of(value: ir.Value | None, axis: int) -> Filters | None:
    """8-bit weights whose scales vary along `axis` at most."""
    return as_filters(quantized_constant(value), axis)


def as_filters(stored: QuantizedArray | None, axis: int) -> Filters | None:
    if stored is None or stored.codes.dtype not in (INT8, UINT8) or stored.codes.ndim < 2:
        return None
    parts = (stored.codes, stored.scale, stored.zero_point)
    codes, scale, zero = (
        np.moveaxis(np.array(part, ndmin=stored.codes.ndim, copy=None), axis, 0) for part in parts
    )
    if scale.size != len(scale):
        return None
    if not np.isfinite(scale).all():
        raise ValueError("a scale of its weights is not finite")
    if zero.dtype != codes.dtype:
        raise ValueError("its weights and their zero point differ in type")
    if codes.dtype != np.int8 or zero.any():
        codes = codes.astype(np.int16) - zero
    return Filters(codes, np.broadcast_to(scale.ravel(), len(codes)))


def lower_linear(
    node: ir.Node,
    lowering: Lowering,
    x: Codes,
    weights: Filters,
    make: Callable[..., Linear],
    rank: int | None,
    axis: int = 1,
) -> None:
    """Takes in the bias, as an input or as an Add, and the rounding that follows, if any."""
    channels, scale = len(weights.codes), x.encoding.scale * weights.scale
    value, bias, absorbed = node.outputs[0], operand(node, 2), []
    if bias is None and (add := bias_add(node, channels, rank, axis)):
        value, bias, absorbed = add.outputs[0], other_operand(add, value), [add]
    elif bias is not None and not is_per_channel(folded_constant(bias), channels, 2, -1):
        return
    out, reads_wide = rounding_after(value), any_wide(x)
    if reads_wide and not fits_wide_input(weights.codes):
        return
    is_wide = any_wide(x, out)
    whole, addend = _split_bias(bias, scale, rounds=not is_wide)
    output = lowering.fresh(value)
    common = (name_of(node), (x.tensor,), output, weights.codes, whole, x.encoding.zero_point)
    lowering.absorbed.update(absorbed)
    layer = make(*common, scale, None, reads_wide=reads_wide)
    out = out or (channel_rounding_after(value, channels) if axis == 1 else None)
    if out and (is_wide or not addend.any()):
        ratio = finite_ratio(scale / out.encoding.scale)
        op = dataclasses.replace(layer, multiplier=ratio, rounding=out.rounding)
        op = wide_layer(op, finite_ratio(addend / out.encoding.scale)) if is_wide else op
        if out.encoding.axis is None:
            lowering.finish(op, out)
        else:
            lowering.absorbed.update(out.nodes)
            lowering.held[out.nodes[-1].outputs[0]] = Codes(lowering.emit(op), out.encoding)
        return
    if reads_wide:
        layer, scale, addend = wide_sums(layer, scale, addend)
    tensor = lowering.emit(layer)
    clamps, value, (low, high) = clamps_after(value)
    lowering.absorbed.update(clamps)
    lowering.held[value] = Sums(tensor, scale, addend, axis, rank, low, high)


def _split_bias(
    bias: ir.Value | None, scale: np.ndarray, rounds: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The bias in steps of `scale`, and in float for the channels where int32 cannot hold it.
    One that is not in those steps stays in float, unless this `rounds`."""
    nothing = np.zeros(len(scale), np.float32)
    stored = quantized_constant(bias)
    in_steps = stored and stored.codes.dtype == np.int32 and not stored.zero_point.any()
    if stored and in_steps and (abs(stored.scale.ravel() - scale) <= 1e-6 * scale).all():
        return np.broadcast_to(stored.codes.ravel(), len(scale)), nothing
    real = folded_constant(bias)
    real = nothing if real is None else nothing + real.ravel().astype(np.float32)
    if not np.isfinite(real).all():
        raise ValueError("its bias is not finite")
    with np.errstate(all="ignore"):
        steps = np.rint(real / scale.astype(np.float64))
    fits = rounds & (np.abs(steps) < 2**30)  # the other half of the range is for the products
    return np.where(fits, steps, 0).astype(np.int32), np.where(fits, nothing, real)
