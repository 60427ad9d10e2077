"""Calls of the kernels that have weights, and the layouts in which those read them."""

import math
from typing import Any

import numpy as np

from ....runtime import ModelError
from ....runtime.fixed_ratios import Ratio
from .calls import NativeCall
from .listing import Buffer

_DEPTHWISE_BLOCK = 8  # channels, in kernels/depthwise.c
_LAST_STEEP_SHIFT = 32  # see kernels/filters.c


def conv(step: NativeCall) -> Buffer:
    fields, count, channels = step.fields, step.extents[3], step.given[0][3]
    groups, taps = fields["groups"].item(), math.prod(fields["window"][::4].tolist())
    if fields["weights"].size != count * channels // groups * taps:
        raise ModelError(
            "its weights have a zero point that takes them out of int8. Quantize the float model "
            "with eightfold."
        )
    weights = fields["weights"].reshape(count, -1, taps).swapaxes(1, 2).reshape(count, -1)
    if np.abs(weights, dtype=np.int16).sum(axis=1).max() * 255 >= 2**31:
        raise ModelError("its sums could overflow 32 bits. Give its filters fewer inputs.")
    step.body.macs += math.prod(step.extents[:3]) * weights.size
    if step.dtype != np.int8:
        return _by_patches(step, weights, is_gentle=False)
    multipliers, shifts = Ratio.of(fields["multiplier"])
    ratios = (multipliers + shifts).astype(np.int32)  # 24 bits of float32 leave 7 for the shift
    if count == groups == channels >= _DEPTHWISE_BLOCK:
        output = _depthwise(step, weights, ratios)
    else:
        output = _by_patches(step, weights, shifts.min() > _LAST_STEEP_SHIFT, ratios=ratios)
    low, high = step.rounding["low"], step.rounding["high"]
    if (low, high) != (-128, 127):
        step.body.add("clamp", output, size=output.size, low=low, high=high)
    return output


def _filters(step: NativeCall, **arrays: np.ndarray) -> dict[str, Any]:
    return {"input_zero": step.zero("input_zero"), "output_zero": step.rounding["zero"], **arrays}


def _by_patches(
    step: NativeCall, weights: np.ndarray, is_gentle: bool, **ratios: np.ndarray
) -> Buffer:
    # Where this leaves int32 it wraps around, and the kernels' sums wrap back.
    bias = step.fields["bias"] - step.zero("input_zero") * weights.sum(axis=1, dtype=np.int64)
    weights = np.pad(weights, [(0, 0), (0, -weights.shape[1] % 4)])
    (count, length), groups = weights.shape, step.fields["groups"].item()
    is_pointwise = all(
        span["kernel"] == span["stride"] == 1
        and span["size"] == span["outputs"]
        and not span["before"]
        for span in (step.window["rows"], step.window["columns"])
    )
    return step.call(
        "conv",
        Buffer.of(np.int16, (min(math.prod(step.extents[:3]), 2), length)),
        window=step.window,
        groups=groups,
        filters_per_group=count // groups,
        length=length,
        is_pointwise=is_pointwise,
        is_gentle=is_gentle,
        filters=_filters(step, weights=weights, bias=bias.astype(np.int32), **ratios),
    )


def _depthwise(step: NativeCall, weights: np.ndarray, ratios: np.ndarray) -> Buffer:
    starts = np.arange(0, len(weights), _DEPTHWISE_BLOCK).clip(0, len(weights) - _DEPTHWISE_BLOCK)
    blocks = starts[:, None] + np.arange(_DEPTHWISE_BLOCK)
    evens_first = np.hstack([blocks[:, ::2], blocks[:, 1::2]])
    filters = _filters(
        step,
        weights=weights[blocks].swapaxes(1, 2),
        bias=step.fields["bias"][evens_first],
        ratios=ratios[evens_first],
    )
    return step.call("depthwise", window=step.window, filters=filters)
