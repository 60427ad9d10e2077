"""How a tensor's values are spread: a histogram, and the extremes of each channel."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from . import _measure
from .tensors import dense

BINS = 8192
_LOWEST_EXPONENT = -100
_POSITIONS_SUMMED = 64


@dataclass
class Histogram:
    """Equal bins over [-2**exponent, 2**exponent]. It needs no range in advance, since doubling
    the span joins bins exactly. Zeros are counted apart: every encoding is exact for them.
    """

    exponent: int
    counts: np.ndarray
    zeros: int

    @classmethod
    def of(cls, x: np.ndarray, magnitude: float) -> Self:
        exponent = math.frexp(max(magnitude, 2.0 ** (_LOWEST_EXPONENT - 1)))[1]
        values = x[x != 0]
        bins = np.floor(values * np.float32(BINS / 2 * 2.0**-exponent)).astype(np.intp)
        return cls(exponent, np.bincount(bins + BINS // 2, minlength=BINS), x.size - values.size)

    def merge(self, other: Self) -> None:
        exponent = max(self.exponent, other.exponent)
        self.counts = self._widened(exponent) + other._widened(exponent)
        self.exponent = exponent
        self.zeros += other.zeros

    def _widened(self, exponent: int) -> np.ndarray:
        if exponent == self.exponent:
            return self.counts
        bins = (np.arange(-BINS // 2, BINS // 2) >> min(exponent - self.exponent, 32)) + BINS // 2
        return np.bincount(bins, self.counts, BINS).astype(np.int64)

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(-1, 1, BINS + 1) * 2.0**self.exponent


@dataclass
class Extremes:
    """Per channel, and always including zero, which every encoding must hold exactly."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        """`x` is [batch, channel, position]."""
        ends = np.zeros((2, x.shape[1]), np.float32)
        _measure.widen_ends(dense(x), ends)
        return cls(*ends)

    def merge(self, other: Self) -> None:
        np.minimum(self.low, other.low, out=self.low)
        np.maximum(self.high, other.high, out=self.high)

    @property
    def range(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def magnitude(self) -> float:
        """The largest absolute value. NaN if any value was."""
        return float(np.maximum(-self.low, self.high).max())


@dataclass
class Spread:
    """How each channel's values vary, within and between samples.

    `peaks[rank, side, channel]` are its distances from zero in its two most extreme samples.
    `sums[power, channel]` are those of x^0, x and x^2, estimated from some of the positions.
    """

    peaks: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, extremes: Extremes) -> Self:
        """`x` is one sample, as [batch, channel, position]."""
        peaks = np.zeros((2, 2, x.shape[1]), extremes.high.dtype)
        peaks[0] = extremes.high, -extremes.low
        (batch, _, positions), sums = x.shape, np.zeros((3, x.shape[1]))
        some = x[:, :, :: (positions // _POSITIONS_SUMMED) | 1]
        _measure.add_powers(dense(some), sums[1:])
        sums[0] = batch * some.shape[2]
        return cls(peaks, sums * positions / sums[0])

    def merge(self, other: Self) -> None:
        (a, b), (c, d) = self.peaks, other.peaks
        self.peaks = np.array([np.maximum(a, c), np.maximum(np.minimum(a, c), np.maximum(b, d))])
        self.sums = self.sums + other.sums
