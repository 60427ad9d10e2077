"""What rounding and clipping each channel of a tensor would cost at the model's output."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from . import _measure
from .tensors import dense

# Thresholds are the floats with two mantissa bits: 1, 1.25, 1.5, 1.75, 2, 2.5 and so on.
RUNGS = 56
_RUNG_SHIFT = 21
_HIGHEST_RUNG = 1018


@dataclass
class Effect:
    """Sums over images, with g the gradient of a random probe of the output.

    `sensitivity[channel]` is the sum of g^2, and `rounding[channel]` that over the values that
    are not zero. Rounding with a given scale costs the latter times scale^2 / 12.

    `clipping[side, channel, k]` is the cost of clipping at `thresholds[k]`, for the positive
    side and then the negative. With e = g * excess it is the mean of (sum e)^2, which sees errors
    pulling the same way but is noisy, and sum(e^2), which is steady but does not.
    """

    sensitivity: np.ndarray
    rounding: np.ndarray
    clipping: np.ndarray
    first_rung: int

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        gradient: np.ndarray,
        magnitude: float,
        clipped: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """Arrays are [batch, channel, position]. `clipped` stands in for both when clipping."""
        x, gradient = dense(x), dense(gradient)
        top = min((int(np.float32(magnitude).view(np.uint32)) >> _RUNG_SHIFT) + 1, _HIGHEST_RUNG)
        channels = x.shape[1]
        curves = np.zeros((2, channels, RUNGS), np.float32)
        effect = cls(np.zeros(channels), np.zeros(channels), curves, max(top - RUNGS + 1, 4))
        _measure.add_energies(x, gradient, effect.sensitivity, effect.rounding)
        if clipped is not None:
            x, gradient = map(dense, clipped)
        _measure.add_clipping_costs(x, gradient, effect.first_rung, effect.clipping)
        return effect

    def merge(self, other: Self) -> None:
        """Keeps the higher set of rungs. Clipping above a curve's own top rung costs nothing."""
        self.sensitivity += other.sensitivity
        self.rounding += other.rounding
        lower = other.clipping
        if other.first_rung > self.first_rung:
            lower, self.clipping = self.clipping, other.clipping.copy()
        overlap = max(RUNGS - abs(other.first_rung - self.first_rung), 0)
        self.clipping[:, :, :overlap] += lower[:, :, RUNGS - overlap :]
        self.first_rung = max(self.first_rung, other.first_rung)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.sensitivity.sum() + self.clipping[:, :, 0].sum()))

    @property
    def thresholds(self) -> np.ndarray:
        rungs = np.arange(self.first_rung, self.first_rung + RUNGS, dtype=np.uint32)
        return (rungs << _RUNG_SHIFT).view(np.float32).astype(np.float64)
