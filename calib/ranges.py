"""Chooses a tensor's range from its own values: min-max, percentile, entropy or MSE."""

from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

from .distribution import Histogram

Range = tuple[float, float]

PERCENTILE = 99.999
_LEVELS = 256
_SHARES = np.linspace(1, 0.1, 91)


def _percentile(histogram: Histogram, low: float, high: float) -> Range:
    beyond = (histogram.counts.sum() + histogram.zeros) * (1 - PERCENTILE / 100)
    first = np.searchsorted(histogram.counts.cumsum(), beyond, side="right")
    last = np.searchsorted(histogram.counts[::-1].cumsum(), beyond, side="right")
    edges = histogram.edges
    return float(np.clip(edges[first], low, 0)), float(np.clip(edges[-1 - last], 0, high))


def _squared_error(centres: np.ndarray, counts: np.ndarray, low: float, high: float) -> float:
    excess = centres - centres.clip(low, high)
    step = (high - low) / (_LEVELS - 1)
    return float(counts @ np.where(excess == 0, step**2 / 12, excess**2))


def _lost_information(centres: np.ndarray, counts: np.ndarray, low: float, high: float) -> float:
    """KL from the clipped distribution to what 256 levels keep of the values inside."""
    inside = (low <= centres) & (centres <= high)
    kept = counts[inside]
    if len(kept) < min(_LEVELS, len(counts)):
        return np.inf  # with a bin or less per level, any range would look lossless
    clipped = kept.copy()
    clipped[0] += counts[centres < low].sum()
    clipped[-1] += counts[centres > high].sum()
    level = np.rint((centres[inside] - low) / (high - low) * (_LEVELS - 1)).astype(np.intp)
    spread = np.bincount(level, kept)[level] / np.bincount(level)[level]
    return float(rel_entr(clipped / clipped.sum(), spread / spread.sum()).sum())


def _minimising(
    cost: Callable[[np.ndarray, np.ndarray, float, float], float],
) -> Callable[[Histogram, float, float], Range]:
    def choose(histogram: Histogram, low: float, high: float) -> Range:
        edges, occupied = histogram.edges, histogram.counts > 0
        centres = ((edges[:-1] + edges[1:]) / 2)[occupied].clip(low, high)
        counts = histogram.counts[occupied].astype(np.float64)
        highs, lows = np.unique(high * _SHARES)[::-1], np.unique(low * _SHARES)
        for _ in range(2):  # one end at a time; they barely interact
            high = min(highs, key=lambda end: cost(centres, counts, low, end))
            low = min(lows, key=lambda end: cost(centres, counts, end, high))
        return float(low), float(high)

    return choose


_CHOOSERS = {
    "percentile": _percentile,
    "entropy": _minimising(_lost_information),
    "mse": _minimising(_squared_error),
}
RANGE_METHODS = ("minmax", *_CHOOSERS)


def choose_range(method: str, histogram: Histogram, observed: Range) -> Range:
    """A range within the `observed` one, by one of `RANGE_METHODS`."""
    if method == "minmax" or not histogram.counts.any():
        return observed
    low, high = _CHOOSERS[method](histogram, *observed)
    return (low, high) if low < high else observed
