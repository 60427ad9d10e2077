"""The roundings that every kernel must reproduce bit for bit. See docs/kernels.md."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Rounding:
    """Rounds half to even, then adds `zero`, then clamps. A fused Relu or Clip sets the bounds."""

    zero: int
    low: int = 0
    high: int = 255

    def apply(self, steps: np.ndarray) -> np.ndarray:
        # fmax, unlike clip, gives NaN a code: the lowest.
        return np.fmin(np.fmax(np.rint(steps) + self.zero, self.low), self.high).astype(np.uint8)

    def native_fields(self) -> list[int]:
        return [self.zero, self.low, self.high]


def fused_multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c on float32 operands, rounded once."""
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    from_addend = total - product
    lost = (product - (total - from_addend)) + (addend - from_addend)
    # An inexact sum moves to its odd neighbour, so that rounding it again cannot meet a false tie.
    nudge = (lost != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(np.float32)
