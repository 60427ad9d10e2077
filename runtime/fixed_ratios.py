"""Real ratios as integers and shifts, for arithmetic with no floats."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .errors import ModelError

_LONGEST_SHIFT = 62  # a smaller ratio takes any int32 to 0


class Ratio(NamedTuple):
    """multiplier / 2**shift. Any float32 from 2**-32 to 2**30 has this form exactly."""

    multiplier: np.ndarray
    shift: np.ndarray

    @staticmethod
    def of(real: ArrayLike, fraction_bits: int = 0) -> "Ratio":
        """For values that carry `fraction_bits` bits after the point."""
        fraction, exponent = np.frexp(np.asarray(real, np.float32).astype(np.float64))
        shift = 31 + fraction_bits - exponent.astype(np.int64)
        multiplier = np.where(shift > _LONGEST_SHIFT, 0, fraction * 2**31).astype(np.int64)
        return Ratio(multiplier, shift.clip(1, _LONGEST_SHIFT))

    def times(self, values: np.ndarray) -> np.ndarray:
        return shift_half_even(values.astype(np.int64) * self.multiplier, self.shift)


class Line(NamedTuple):
    """(x * multipliers + y * other + offsets) / 2**shift, within 64 bits."""

    multipliers: np.ndarray
    offsets: np.ndarray
    other: int
    shift: int

    @staticmethod
    def of(ratio: ArrayLike, offset: ArrayLike, bits: int, other: float = 0) -> "Line":
        """x has up to `bits` bits, and y up to 16."""
        ratio, offset = (np.asarray(part, np.float64) for part in (ratio, offset))
        largest = np.abs(ratio).max() * 2**bits + abs(other) * 2**16 + np.abs(offset).max()
        if (shift := 61 - math.frexp(largest + 1)[1]) < 1:
            raise ModelError("a node's output scale is too small for its inputs. Quantize again.")
        multipliers, offsets = (
            np.rint(np.ldexp(p, shift)).astype(np.int64) for p in (ratio, offset)
        )
        return Line(multipliers, offsets, round(other * 2**shift), shift)

    def at(self, x: np.ndarray, y: np.ndarray | int = 0) -> np.ndarray:
        total = x.astype(np.int64) * self.multipliers + y * self.other + self.offsets
        return shift_half_even(total, self.shift)


def shift_half_even(values: np.ndarray, shift: np.ndarray | int) -> np.ndarray:
    return (values + (1 << (shift - 1)) - 1 + ((values >> shift) & 1)) >> shift
