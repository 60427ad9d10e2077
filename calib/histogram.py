"""A histogram of a tensor's values that needs no range in advance."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

BINS = 8192
_LOWEST_EXPONENT = -100


@dataclass
class Histogram:
    """Equal bins over [-2**exponent, 2**exponent]. Doubling the span joins bins exactly.

    Zeros are counted apart: every encoding holds them without error.
    """

    exponent: int
    counts: np.ndarray
    zeros: int

    @classmethod
    def of(cls, x: np.ndarray, magnitude: float) -> Self:
        exponent = (
            max(math.frexp(magnitude)[1], _LOWEST_EXPONENT) if magnitude else _LOWEST_EXPONENT
        )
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
