"""The fixed-point forms of the operators around a transformer's stream. Each gives its output in
steps, as its kernel in quant/formats/c/kernels/ does, where the units are explained."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .fixed_ratios import Line, Ratio, shift_half_even
from .ops.attention import OCTAVES_IN_ONE, Attend, Product
from .ops.mix import Formula, Mix
from .ops.norm import Normalise

PER_OCTAVE = 256
POWERS = np.rint(2 ** (15 - np.arange(PER_OCTAVE) / PER_OCTAVE)).astype(np.uint16)
_SHARES = (2**14 * (1 + math.erf(step / 32 / math.sqrt(2))) for step in range(-127, 128))
GELU_SHARES = np.array([0, *map(round, _SHARES), 2**15], np.uint16)
_GELU_UNIT, _FARTHEST_SCORE = 4096, 2**28


def mix_line(ratio: ArrayLike, offset: ArrayLike, other_ratio: float, of_sums: bool) -> Line:
    return Line.of(ratio, offset, 31 if of_sums else 16, other_ratio)


def joined_line(ratio: ArrayLike, offset: ArrayLike) -> Line:
    """For the sums of a layer whose input has 16 bits."""
    return Line.of(ratio, offset, 40)


def gelu_lines(ratio: np.ndarray, offset: np.ndarray, gain: np.ndarray) -> tuple[Line, Line]:
    return Line.of(ratio * _GELU_UNIT, offset * _GELU_UNIT, 31), Line.of(gain / _GELU_UNIT, 0, 31)


def mix(op: Mix, *arrays: np.ndarray) -> np.ndarray:
    x, *others = (codes.astype(np.int64) - z for codes, z in zip(arrays, op.zeros, strict=True))
    ratio, offset, gain = (part.astype(np.float32) for part in op.along(x.ndim))
    if op.formula != Formula.GELU:
        return mix_line(ratio, offset, float(op.other_ratio), arrays[0].dtype == np.int32).at(
            x, *others
        )
    line, gains = gelu_lines(ratio, offset, gain)
    x, shares = line.at(x).clip(-4 * _GELU_UNIT, 2**31 - 1), GELU_SHARES.astype(np.int64)
    below, rest = np.divmod(np.minimum(x + 4 * _GELU_UNIT, 2**15 - 1), 128)
    share = shares[below] + ((shares[below + 1] - shares[below]) * rest >> 7)
    return gains.at(shift_half_even(x * share, 15))


def norm_epsilon(in_steps: float) -> int:
    return max(round(float(np.float32(in_steps)) * 256), 1)


def norm_line(gain: np.ndarray, shift: np.ndarray) -> Line:
    return Line.of(gain / 2**15, shift, 27)


def normalise(op: Normalise, x: np.ndarray) -> np.ndarray:
    lines = 16 * op.norm.lines(x).astype(np.int64)
    count = lines.shape[1]
    gaps = lines - (
        (lines.sum(1, keepdims=True) + count // 2) // count if op.norm.centres else 16 * op.zero
    )
    variances = np.square(gaps).sum(1) // count + norm_epsilon(op.norm.epsilon)
    inverses = np.array([2**45 // math.isqrt(variance << 12) for variance in variances.tolist()])
    scores = shift_half_even(gaps * inverses[:, None], 24).reshape(x.shape)
    return norm_line(*op.norm.affine(x.ndim)).at(scores)


def product(op: Product, a: np.ndarray, b: np.ndarray, gain: int = 1) -> np.ndarray:
    return Ratio.of(op.factors(a.shape[-1])[1] * gain).times(op.sums(a, b))


def mask_codes(mask: np.ndarray) -> np.ndarray:
    octaves = np.nan_to_num(mask.astype(np.float64) * OCTAVES_IN_ONE, nan=-np.inf)
    farthest = 2 * _FARTHEST_SCORE / PER_OCTAVE
    return np.rint(octaves.clip(-farthest, farthest) * PER_OCTAVE).astype(np.int32)


def attention_line(ratio: ArrayLike, offset: ArrayLike) -> Line:
    return Line.of(np.divide(ratio, 256), offset, 21)


def attend(
    op: Attend, q: np.ndarray, k: np.ndarray, v: np.ndarray, *masks: np.ndarray
) -> np.ndarray:
    scores = product(op, q, k, PER_OCTAVE).clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
    if (mask := masks[0] if masks else op.bias_for(q.shape, k.shape)) is not None:
        scores = scores + mask_codes(mask)
    octaves, rest = np.divmod(scores.max(-1, keepdims=True) - scores, PER_OCTAVE)
    weights = POWERS[rest].astype(np.int64) >> octaves.clip(max=16)
    sums = 256 * (weights @ op.factors(1)[0][2].apply(v)).astype(np.int64)
    means = np.sign(sums) * (np.abs(sums) // weights.sum(-1, keepdims=True))  # as C divides
    return attention_line(*op.output_line()).at(means)
