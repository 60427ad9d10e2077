"""The roundings that every kernel must reproduce bit for bit. See docs/kernels.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .graph.encoding import INT32, UINT8

_ROUNDER = np.float32(1.5 * 2**23)


@dataclass(frozen=True)
class Rounding:
    """Rounds half to even, then adds `zero`, then clamps. A fused Relu or Clip sets the bounds.

    It gives uint8 or uint16 codes, or int32 sums. Those may be off by a last bit beyond 2^22.
    """

    zero: int
    low: int = 0
    high: int = 255
    dtype: np.dtype = UINT8

    def apply(self, steps: np.ndarray) -> np.ndarray:
        if self.dtype == INT32:
            return ((steps.clip(self.low, self.high) + _ROUNDER) - _ROUNDER).astype(INT32)
        # fmax, unlike clip, gives NaN a code: the lowest.
        return np.fmin(np.fmax(np.rint(steps) + self.zero, self.low), self.high).astype(self.dtype)

    def native_fields(self) -> list[int]:
        return [self.zero, self.low, self.high]


def unsigned(dtype: np.dtype) -> np.dtype:
    """The type in which codes of this type are held."""
    return np.dtype(f"u{dtype.itemsize}")


def all_codes(dtype: np.dtype) -> np.ndarray:
    """The table that changes nothing."""
    return np.arange(256**dtype.itemsize, dtype=unsigned(dtype))


def sign_bit(dtype: np.dtype) -> int:
    """Flipping it turns the bits of a code of this type into the code that is held, and back."""
    return -int(np.iinfo(dtype).min)


def fused_multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c on float32 operands, rounded once."""
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    from_addend = total - product
    lost = (product - (total - from_addend)) + (addend - from_addend)
    # An inexact sum moves to its odd neighbour, so that rounding it again cannot meet a false tie.
    nudge = (lost != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(np.float32)


def polynomial(terms: Sequence[float], x: np.ndarray) -> np.ndarray:
    """By Horner's rule in float32, from the highest power's term."""
    result, *others = (np.asarray(term, np.float32) for term in terms)
    for term in others:
        result = fused_multiply_add(result, x, term)
    return result
