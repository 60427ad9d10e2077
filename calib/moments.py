"""The mean and the covariance of the input patches that a layer's weights multiply."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .window import Window, tap_coverage, tap_sources

# Neighbouring patches say much the same, so a large map is sampled.
PATCHES_PER_IMAGE = 192
_BAND = 384


@dataclass
class PatchMean:
    """The sum of all patches, as [input channel, tap], and how many there were."""

    total: np.ndarray
    count: int

    @classmethod
    def of(cls, x: np.ndarray, window: Window) -> Self:
        sums = x.reshape(*x.shape[:2], -1) @ tap_coverage(window)
        return cls(sums.sum(axis=0, dtype=np.float64), len(x) * math.prod(window.outputs))

    def merge(self, other: Self) -> None:
        self.total += other.total
        self.count += other.count

    @property
    def value(self) -> np.ndarray:
        return self.total / self.count


def sample_patches(x: np.ndarray, window: Window, random: np.random.Generator) -> np.ndarray:
    """Some patches of `x`, as [input channel and tap, patch]."""
    sources = tap_sources(window)
    if sources.shape[1] > PATCHES_PER_IMAGE:
        chosen = random.choice(sources.shape[1], PATCHES_PER_IMAGE, replace=False, shuffle=False)
        sources = sources[:, np.sort(chosen)]
    patches = x.reshape(*x.shape[:2], -1).take(sources, axis=2, mode="wrap")
    if (sources < 0).any():
        patches *= (sources >= 0).astype(np.float32)
    return patches.transpose(1, 2, 0, 3).reshape(x.shape[1] * len(sources), -1)


class Covariance:
    """Of the patches of each group of a layer. Only bands of the lower triangle are stored."""

    def __init__(self, groups: int, size: int) -> None:
        self.count = 0
        self.mean = np.zeros((groups, size, 1), np.float32)
        self._bands = [
            np.zeros((groups, min(_BAND, size - start), min(start + _BAND, size)), np.float32)
            for start in range(0, size, _BAND)
        ]

    def add(self, patches: np.ndarray) -> None:
        """Take in [input channel and tap, patch]."""
        patches = patches.reshape(*self.mean.shape[:2], -1)
        mean = patches.mean(axis=2, keepdims=True)
        self._absorb(mean, patches.shape[2], patches - mean)

    def merge(self, other: Self) -> None:
        for band, theirs in zip(self._bands, other._bands, strict=True):
            band += theirs
        self._absorb(other.mean, other.count, other.mean[:, :, :0])

    def _absorb(self, mean: np.ndarray, count: int, centred: np.ndarray) -> None:
        # Two scatters about different means differ from the joint one by one outer product.
        total, gap = self.count + count, mean - self.mean
        columns = np.concatenate([centred, gap * math.sqrt(self.count * count / total)], axis=2)
        for band in self._bands:
            end = band.shape[2]
            band += columns[:, end - band.shape[1] : end] @ columns[:, :end].swapaxes(1, 2)
        self.mean += gap * np.float32(count / total)
        self.count = total

    def matrix(self) -> np.ndarray:
        """[group, size, size]."""
        groups, size, _ = self.mean.shape
        full = np.empty((groups, size, size), np.float32)
        for band in self._bands:
            end = band.shape[2]
            start = end - band.shape[1]
            full[:, :end, start:end] = band.swapaxes(1, 2)
            full[:, start:end, :end] = band
        full /= self.count
        return full

    def variances(self) -> np.ndarray:
        """[group, size]: the diagonal of `matrix`."""
        parts = [b.diagonal(b.shape[2] - b.shape[1], axis1=1, axis2=2) for b in self._bands]
        return np.concatenate(parts, axis=1) / self.count
