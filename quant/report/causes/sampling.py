"""Cheap measurements of large arrays."""

from collections.abc import Sequence

import numpy as np

_PLACES = 2048  # per channel and sample: enough for a mean and a spread to a few percent


def channel_rows(array: np.ndarray, axis: int = 1) -> np.ndarray:
    """[channel, place], at scattered places: a fixed stride could keep to one column."""
    rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    if rows.shape[1] > _PLACES:
        rows = rows[:, np.sort(np.random.default_rng(0).integers(rows.shape[1], size=_PLACES))]
    return rows.astype(np.float64)


def rms(array: np.ndarray | Sequence[float]) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).mean()))
