"""The lowest and highest value of each channel of a tensor."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass
class Extremes:
    """Per channel, and always including zero, which every encoding must hold exactly."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, rectified: bool) -> Self:
        """`x` is [batch, channel, position]. After a Relu, its lowest value need not be sought."""
        high = x.max(axis=(0, 2), initial=0)
        return cls(np.zeros_like(high) if rectified else x.min(axis=(0, 2), initial=0), high)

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
