"""Turns one layer's float weights into int8 codes, scales and an int32 bias."""

from dataclasses import dataclass, replace

import numpy as np

from ...calib.moments import Covariance
from ...runtime.graph.encoding import SMALLEST_SCALE, UINT8, Encoding, step_count
from ...runtime.graph.layers import Weights
from ...runtime.graph.qdq import is_wide
from .feedback import cholesky, damp, round_with_feedback
from .pair_rule import WEIGHT_LIMIT, pairs, widest_pair

_INT32_MAX = 2**31 - 1
_GAIN_CODE = 64  # large, so that the bias has fine steps
# The scale that just fits the widest pair is rarely best, so smaller ones are tried within _WORK.
_WORK, _MOST_TRIES, _SMALLEST_SHARE = 1e9, 16, 0.8


@dataclass(frozen=True)
class RoundedWeights:
    """`codes` is shaped like `Weights.filters`. The bias is still a float."""

    codes: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def bias_scales(self, source: Encoding) -> np.ndarray:
        """int32 has no room for the steps of a 16-bit input, so they are 256 times as large."""
        return source.scale * self.scales * np.float32(256 if is_wide(source) else 1)

    def integer_bias(self, source: Encoding) -> np.ndarray:
        codes = np.rint(self.bias / self.bias_scales(source).astype(np.float64))
        return codes.clip(-_INT32_MAX, _INT32_MAX).astype(np.int32)

    def for_bias_of(self, weights: Weights, mean: np.ndarray) -> "RoundedWeights":
        """The same codes in a layer with its own bias and `mean` input patch."""
        rows = self.codes.reshape(weights.rows.shape)
        own = _with_corrected_bias(weights, rows, self.scales.reshape(rows.shape[:2]), mean)
        return replace(self, bias=own.bias)

    def dequantized(self) -> np.ndarray:
        """As `Weights.rows`."""
        groups, outputs = self.codes.shape[:2]
        return self.codes.reshape(groups, outputs, -1) * self.scales.reshape(groups, outputs, 1)


def smallest_scales(weights: Weights, input_scale: float) -> np.ndarray:
    """Per output, the weight scale below which the bias plus the largest sum could leave int32."""
    # Twice the sum, since runtimes move the zero point's share into the bias.
    sums = 2.0 * step_count(UINT8) * np.abs(weights.rows).sum(axis=2).ravel()
    largest = np.abs(weights.bias) / input_scale + sums
    return np.maximum(largest / (0.9 * _INT32_MAX), SMALLEST_SCALE)


def rounded_gains(
    gains: np.ndarray, shifts: np.ndarray | float, input_scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """The codes and scales of a depthwise 1x1 convolution. A gain is exact, unless its shift would
    then leave int32. What it multiplies is too small to count in that case."""
    floor = np.abs(shifts) / input_scale / (0.9 * _INT32_MAX)
    scales = np.maximum(np.abs(gains) / _GAIN_CODE, floor)
    return np.rint(gains / scales).astype(np.int8), scales.astype(np.float32)


def round_to_nearest(
    weights: Weights,
    floor: np.ndarray,
    mean: np.ndarray,
    pair_rule: bool = True,
    one_scale: bool = False,
) -> RoundedWeights:
    """`mean` is that of the input patches, as [group, weight]."""
    # Two weights that sum to 127 cannot round to more than 128.
    scales = _scales(_widest(weights, pair_rule) / WEIGHT_LIMIT, floor, one_scale)
    return _with_corrected_bias(weights, np.rint(weights.rows / scales[..., None]), scales, mean)


def round_by_covariance(
    weights: Weights,
    floor: np.ndarray,
    seen: Covariance,
    scaling: np.ndarray,
    search: float,
    pair_rule: bool = True,
    one_scale: bool = False,
) -> RoundedWeights:
    """Keeps the layer's output close, rather than each weight.

    The inputs are those `seen` times `scaling` [group, weight]. `search` multiplies the work.
    """
    rows = weights.rows
    groups, outputs, size = rows.shape
    # The strongest inputs are rounded first, while many others are left to make up for them.
    order = np.argsort((seen.variances() * scaling**2).sum(axis=0), kind="stable")
    place = np.argsort(order)
    covariance = seen.matrix().take(order, axis=1).take(order, axis=2)
    covariance *= scaling[:, order, None]
    covariance *= scaling[:, None, order]
    damp(covariance, seen.count)

    tries = int(np.clip(search * _WORK // (rows.size * (size + 200)), 1, _MOST_TRIES * search**0.5))
    shares = np.linspace(1, _SMALLEST_SHARE, tries, endpoint=False, dtype=np.float32)
    widest = _widest(weights, pair_rule) / WEIGHT_LIMIT
    scales = np.stack([_scales(widest * share, floor, one_scale) for share in shares], axis=1)
    targets = rows.swapaxes(1, 2)[:, order, None, :] / scales[:, None]
    left, right = pairs(weights.filters.shape[2:] if pair_rule else (1,))
    codes, cost = round_with_feedback(
        np.ascontiguousarray(targets.reshape(groups, size, -1)),
        cholesky(covariance),
        (place[left], place[right]),
    )
    errors = np.sqrt(cost.reshape(scales.shape)) * scales
    if one_scale:
        errors[:] = np.linalg.norm(errors.astype(np.float64), axis=2, keepdims=True)
    best = errors.argmin(axis=1)[:, None]
    codes = np.take_along_axis(codes.reshape(groups, size, tries, outputs), best[:, None], axis=2)
    scales = np.take_along_axis(scales, best, axis=1)[:, 0]
    mean = seen.mean[:, :, 0] * scaling
    return _with_corrected_bias(weights, codes[:, place, 0].swapaxes(1, 2), scales, mean)


def _widest(weights: Weights, pair_rule: bool) -> np.ndarray:
    return widest_pair(weights.filters) if pair_rule else np.abs(weights.rows).max(axis=2)


def _scales(wanted: np.ndarray, floor: np.ndarray, one_scale: bool) -> np.ndarray:
    scales = np.maximum(wanted, floor.reshape(wanted.shape)).astype(np.float32)
    return np.full_like(scales, scales.max()) if one_scale else scales


def _with_corrected_bias(
    weights: Weights, codes: np.ndarray, scales: np.ndarray, mean: np.ndarray
) -> RoundedWeights:
    """The bias takes over the mean of the error: (W - Q) @ mean(patch)."""
    error = weights.rows - codes * scales[..., None]
    bias = weights.bias + (error @ mean.astype(np.float32)[..., None]).ravel().astype(np.float64)
    codes = np.ascontiguousarray(codes, np.int8).reshape(weights.filters.shape)
    return RoundedWeights(codes, scales.ravel(), bias)
