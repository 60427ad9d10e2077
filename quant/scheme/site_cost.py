"""The expected cost, at the model's output, of one tensor's range and channel factors.

Ranges and factors are whole numbers of steps on a logarithmic scale, so that scaling a channel
is a shift along its table of clipping costs.
"""

import math

import numpy as np

from ...calib.effect import Effect
from ...calib.extremes import Extremes
from .grid import TOP

STEPS_PER_OCTAVE = 8
_LOWEST, _HIGHEST = -12 * STEPS_PER_OCTAVE, 4 * STEPS_PER_OCTAVE
_LEVELS = np.arange(_LOWEST, _HIGHEST + 1)
_ENDS = np.arange(-8 * STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE + 1)
K = dict(spread=0.12, prior=1.0)


def ratio(steps: np.ndarray | int) -> np.ndarray:
    return np.exp2(np.divide(steps, STEPS_PER_OCTAVE))


class SiteCost:
    """`ends` holds the current high and low end, in steps from the largest value seen."""

    def __init__(self, effect: Effect, extremes: Extremes, ceiling: float, samples: int) -> None:
        low, high = extremes.range
        self._unit = ceiling if math.isfinite(ceiling) else extremes.magnitude
        self._used = np.array([high > 0, low < 0])
        self._rounding = effect.rounding / (12 * TOP**2)
        self._clipping = _unseen_clipping(effect, self._unit * ratio(_LEVELS), samples)
        if math.isfinite(ceiling):  # saturation has to do the Clip's work
            self._clipping[0, :, _LEVELS > 0] = np.inf
        self.ends = np.zeros(2, np.intp)

    @property
    def range(self) -> tuple[float, float]:
        high, low = self._unit * ratio(self.ends) * self._used
        return -float(low), float(high)

    def choose_ends(self, shifts: np.ndarray) -> None:
        """The best ends when each channel's own are `shifts` steps from them."""
        rounding = self._rounding @ ratio(2 * shifts)
        high, low = (self._clipped(side, shifts[:, None] + _ENDS).sum(axis=0) for side in (0, 1))
        highs, lows = self._unit * ratio(_ENDS) * self._used[:, None]
        cost = rounding * np.add.outer(highs, lows) ** 2 + np.add.outer(high, low)
        self.ends = _ENDS[list(np.unravel_index(cost.argmin(), cost.shape))]

    def of_shifts(self, shifts: np.ndarray) -> np.ndarray:
        """[channel, shift]: each channel's cost, with the current ends, at each of `shifts`."""
        low, high = self.range
        cost = np.outer(self._rounding, ((high - low) * ratio(shifts)) ** 2)
        for side, end in enumerate(self.ends):
            cost += self._clipped(side, end + shifts[None])
        return cost

    def _clipped(self, side: int, levels: np.ndarray) -> np.ndarray:
        return _at(self._clipping[side], levels - _LOWEST)


def _at(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, columns.clip(0, table.shape[-1] - 1), axis=-1)


def _unseen_clipping(effect: Effect, thresholds: np.ndarray, samples: int) -> np.ndarray:
    """[side, channel, threshold]: the cost of clipping, on images that were not seen.

    The measured cost is zero beyond a channel's largest value, which the next image may pass.
    """
    # First, every value might have been somewhat larger or smaller.
    octaves = np.linspace(-2.5, 2.5, 41)
    chances = np.exp(-np.abs(octaves) / K["spread"])
    rungs, blend = np.log2(effect.thresholds), np.zeros((len(effect.thresholds), len(thresholds)))
    columns = np.arange(len(thresholds))
    for octave, weight in zip(octaves, chances / chances.sum() * 4**octaves, strict=True):
        rung = np.interp(np.log2(thresholds) - octave, rungs, np.arange(len(rungs)))
        below = np.minimum(rung.astype(np.intp), len(rungs) - 2)
        blend[below, columns] += weight * (below + 1 - rung)
        blend[below + 1, columns] += weight * (rung - below)
    own = effect.clipping @ blend.astype(np.float32)
    # Second, a quiet channel might once act like a typical one, measured in effect on the output.
    relative = effect.sensitivity / effect.sensitivity.mean()
    offset = np.rint(STEPS_PER_OCTAVE / 2 * np.log2(relative.clip(2.0**-16))).astype(np.intp)
    typical = _at(own, (columns - offset[:, None])[None]).mean(axis=1, keepdims=True)
    return own + _at(typical, (columns + offset[:, None])[None]) * np.float32(K["prior"] / samples)
