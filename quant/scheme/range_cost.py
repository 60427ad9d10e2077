"""The expected cost, at the model's output, of one tensor's encoding and channel factors.

Widths of ranges, and factors, are whole numbers of steps on a logarithmic scale, so that scaling
a channel is a shift along its table of clipping costs.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...calib import _measure
from ...calib.distribution import Extremes, Spread
from ...calib.effect import Effect
from ...calib.tensors import dense
from ...runtime.graph.encoding import SMALLEST_SCALE, UINT8, Encoding, step_count
from ...runtime.graph.qdq import UINT16

STEPS_PER_OCTAVE = 8
_STEPS = step_count(UINT8)
# Clipping thresholds and candidate widths, in steps from the largest value seen.
_LEVELS = np.arange(-12 * STEPS_PER_OCTAVE, 5 * STEPS_PER_OCTAVE + 1)
_WIDTHS = np.arange(-6 * STEPS_PER_OCTAVE, 3 * STEPS_PER_OCTAVE + 1)
_SPREAD = 0.09  # octaves by which unseen values typically differ
_SURPRISES = 0.5  # a prior, in images: how often a quiet channel acts like a busy one
# In steps from a runner-up to its peak. `_SPREAD` covers less; more would follow one outlier.
_SMALLEST_LEAP, _LARGEST_LEAP = 6, 12
_MEAN_ERROR = 0.1  # in steps: how far earlier roundings move the value at which a channel rests
_MOST_TOGETHER = 256  # positions whose gradients are taken to pull the same way
_BUSY = 0.85  # the quantile that defines a busy channel; a mean would follow the outliers


def ratio(steps: np.ndarray | int) -> np.ndarray:
    return np.exp2(np.divide(steps, STEPS_PER_OCTAVE))


class RangeChoice(NamedTuple):
    """A range of width ratio(`width`). `exact`: every value has a code, so none is rounded."""

    width: int
    zero_point: int
    exact: bool
    cost: float


class Offers(NamedTuple):
    """For each of `widths`: the best zero point, and what clipping and rounding then cost."""

    widths: np.ndarray
    zero_points: np.ndarray
    clipping: np.ndarray
    rounding: np.ndarray


class RangeCost:
    def __init__(
        self,
        effect: Effect,
        extremes: Extremes,
        spread: Spread,
        ceiling: float,
        samples: int,
        zero_code: int | None = None,
    ) -> None:
        low, high = extremes.range
        # Widths are relative to 1, so tensors can share them, or to a ceiling, so one equals it.
        self.is_capped = math.isfinite(ceiling)
        self._unit = ceiling if self.is_capped else 1.0
        largest = STEPS_PER_OCTAVE * math.log2(extremes.magnitude)
        self._origin = 0 if self.is_capped else round(largest)
        self._zero_points = np.arange(0 if high > 0 else _STEPS, _STEPS + 1 if low < 0 else 1)
        if zero_code is not None:
            self._zero_points = np.array([zero_code])
        self._rounding = effect.rounding / (12 * _STEPS**2)
        thresholds = self._unit * ratio(self._origin + _LEVELS)
        self._clipping = _unseen_clipping(effect, spread, thresholds, samples)
        self._resting = _resting(effect, spread, thresholds / _STEPS, samples)
        if self.is_capped:  # saturation has to do the Clip's work
            self._clipping[0, :, _LEVELS > 0] = np.finfo(np.float32).max

    def encoding(self, choice: RangeChoice) -> Encoding:
        octaves, steps = divmod(choice.width, STEPS_PER_OCTAVE)  # an octave up is exactly twice
        scale = math.ldexp(self._unit * float(ratio(steps)) / _STEPS, octaves)
        return Encoding(max(scale, SMALLEST_SCALE), choice.zero_point)

    def wide_encoding(self, factors: np.ndarray) -> Encoding:
        """The cheapest with 16 bits, which can afford to clip far less."""
        finer = step_count(UINT16) // _STEPS
        offers = self.offers(np.rint(STEPS_PER_OCTAVE * np.log2(factors)).astype(np.intp))
        best = np.argmin(offers.clipping + offers.rounding / finer**2)
        choice = RangeChoice(int(offers.widths[best]), int(offers.zero_points[best]), False, 0)
        narrow = self.encoding(choice)
        return Encoding(
            max(narrow.scale / finer, SMALLEST_SCALE), narrow.zero_point * finer, UINT16
        )

    def offers(self, shifts: np.ndarray) -> Offers:
        """When each channel's own range is `shifts` steps from the tensor's."""
        totals = _added(self._clipping, shifts, np.zeros((2, 1, len(_LEVELS))))[:, 0]
        below, part = _places_of_ends(int(self._zero_points[0]), len(self._zero_points))
        rises = np.diff(totals, append=totals[:, -1:])
        clipping = sum(rises[s].take(below[s]) * part[s] + totals[s].take(below[s]) for s in (0, 1))
        widths = self._origin + _WIDTHS
        rounding = self._rounding @ ratio(2 * shifts) * (self._unit * ratio(widths)) ** 2
        resting = np.zeros((1, 1, len(_WIDTHS)), np.float32)
        rounding += _added(self._resting[None], shifts + _WIDTHS[0] - _LEVELS[0], resting).ravel()
        best = np.argmin(clipping, axis=1)
        return Offers(widths, self._zero_points[best], np.min(clipping, axis=1), rounding)

    def of_shifts(self, choice: RangeChoice, shifts: np.ndarray) -> np.ndarray:
        """[channel, shift]: each channel's cost at each of `shifts`."""
        widths = self._unit * ratio(choice.width + shifts)
        columns = choice.width - self._origin - _LEVELS[0] + shifts
        cost = np.outer(self._rounding, widths**2) + self._resting.take(columns, 1, mode="clip")
        cost *= not choice.exact
        for table, end in zip(self._clipping, _ends(np.array(choice.zero_point)), strict=True):
            below, part = divmod(choice.width - self._origin - _LEVELS[0] + end, 1)
            for column, weight in ((below, 1 - part), (below + 1, part)):
                cost += weight * table.take(int(column) + shifts, axis=1, mode="clip")
        return cost


def _ends(zero_points: np.ndarray) -> np.ndarray:
    """The high and the low end of a range, in steps from its width."""
    shares = np.stack([_STEPS - zero_points, zero_points]) / _STEPS
    return STEPS_PER_OCTAVE * np.log2(np.maximum(shares, 1e-9))


@functools.cache
def _places_of_ends(first_zero: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[side, width, zero point]: the level below each end, and how far it is towards the next."""
    ends = _WIDTHS[:, None] + _ends(first_zero + np.arange(count))[:, None]
    ends = ends.clip(_LEVELS[0], _LEVELS[-1])
    return (np.floor(ends) - _LEVELS[0]).astype(np.intp), ends - np.floor(ends)


def _added(table: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Adds to `sums` each channel's columns from its own start. Both are [side, channel, column],
    where a single channel stands for all. Beyond its ends, `table` repeats them."""
    starts = np.broadcast_to(starts, (len(table), starts.shape[-1])).astype(np.int64, order="C")
    is_single = sums.dtype == np.float32
    add = _measure.add_shifted_rows if is_single else _measure.add_shifted_rows_to_doubles
    for side in zip(dense(table), starts, sums, strict=True):
        add(*side)
    return sums


def _from(table: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`table` with each channel's columns taken from its own start."""
    return _added(table, starts, np.zeros((2, starts.shape[-1], table.shape[-1]), np.float32))


def _resting(effect: Effect, spread: Spread, steps: np.ndarray, samples: int) -> np.ndarray:
    """[channel, step]: the further cost of rounding a channel that varies by less than a step.
    Its error is then the same at every position and adds up, unless it rests on a code."""
    count, total, squares = spread.sums[..., None]
    mean, variance = total / count, np.maximum(squares / count - (total / count) ** 2, 0)
    miss = np.square(mean / steps - np.rint(mean / steps)) + _MEAN_ERROR**2
    together = np.minimum(count / samples - 1, _MOST_TOGETHER) / 2
    alike = np.exp(-4 * math.pi**2 * variance / steps**2)
    return (effect.rounding[:, None] * together * miss * alike * steps**2).astype(np.float32)


def _unseen_clipping(
    effect: Effect, spread: Spread, thresholds: np.ndarray, samples: int
) -> np.ndarray:
    """[side, channel, threshold]: the cost of clipping, on images that were not seen.

    The measured cost is zero beyond a channel's largest value, which the next image may pass.
    """
    # First, every value might have been somewhat larger or smaller.
    octaves = np.linspace(-2.5, 2.5, 41)
    chances = np.exp(-np.abs(octaves) / _SPREAD)
    rungs, blend = np.log2(effect.thresholds), np.zeros((len(effect.thresholds), len(thresholds)))
    columns = np.arange(len(thresholds))
    for octave, weight in zip(octaves, chances / chances.sum() * 4**octaves, strict=True):
        rung = np.interp(np.log2(thresholds) - octave, rungs, np.arange(len(rungs)))
        below = np.minimum(rung.astype(np.intp), len(rungs) - 2)
        blend[below, columns] += weight * (below + 1 - rung)
        blend[below + 1, columns] += weight * (rung - below)
    own = effect.clipping @ blend.astype(np.float32)
    # Second, a quiet channel might once act like a busy one. If the output is unusually
    # sensitive to it, that means as large an effect, not as large a value.
    relative = effect.sensitivity / effect.sensitivity.mean()
    offset = np.rint(STEPS_PER_OCTAVE / 2 * np.log2(relative.clip(1))).astype(np.intp)
    aligned = _from(own, -offset)
    rank = int(_BUSY * (aligned.shape[1] - 1))
    busy = np.partition(aligned, rank, axis=1)[:, rank : rank + 1]
    surprises = _from(busy, offset) * np.float32(_SURPRISES / samples)
    # Third, a new image may pass a channel's peak as the peaks passed their runners-up. That is
    # common in late layers, where a channel answers to a class that few images show.
    heights = np.log2(np.maximum(spread.peaks / thresholds[0], 1))
    first, second = np.rint(STEPS_PER_OCTAVE * heights).astype(np.intp)
    leaps = _from(own, np.maximum(second, first - _LARGEST_LEAP))
    has_leapt = (first - second >= _SMALLEST_LEAP)[..., None]
    typical = (leaps * has_leapt).mean(axis=1, keepdims=True) / 2
    return own + surprises + _from(typical, -first)
