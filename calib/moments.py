"""The mean and the covariance of the input patches that a layer's weights multiply."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..runtime.graph.windows import Taps
from . import _measure
from .patches import patches_at, tap_sums, weighted_sums
from .tensors import dense

_GRADIENTS_PER_IMAGE = 32
_PATCHES_PER_IMAGE = 16
_PATCH_SHARE = 0.3
_BAND = 384
_VALUES_AT_ONCE = 2**17  # so that a depthwise layer's groups are added up in the cache


@dataclass
class PatchMean:
    """The sum of all patches, as [input channel, tap], and how many there were."""

    total: np.ndarray
    count: int

    @classmethod
    def of(cls, x: np.ndarray, taps: Taps) -> Self:
        sums = tap_sums(taps, x)
        return cls(sums.sum(axis=0, dtype=np.float64), len(x) * math.prod(taps.outputs))

    def merge(self, other: Self) -> None:
        self.total += other.total
        self.count += other.count

    @property
    def value(self) -> np.ndarray:
        return self.total / self.count


class Mixtures(NamedTuple):
    """Weighted sums of one image's patches, [group, weight, sum], and each sum's total weight."""

    sums: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        taps: Taps,
        x: np.ndarray,
        groups: int,
        gradient: np.ndarray | None,
        random: np.random.Generator,
    ) -> Self:
        """From one image `x` [channel, *inputs], and the layer's [group, output, position].

        A weight error e changes the model's output by e . sum(g * patch). Weighting by g thus
        counts each patch as much as it matters, and sees errors that add up over a region. Some
        single patches are mixed in, for what the gradients happen to miss.
        """
        size, positions = len(x) // groups * math.prod(taps.kernel), math.prod(taps.outputs)
        count = min(positions, max(_PATCHES_PER_IMAGE, 1024 // size))
        singles = np.sort(random.choice(positions, count, replace=False))
        gradient = None if gradient is None or positions == 1 else _few_rows(gradient, random)
        weight, rows = math.sqrt(_PATCH_SHARE / count), 0 if gradient is None else gradient.shape[1]
        sums = patches_at(taps, x, singles, weight, rows).reshape(groups, size, count + rows)
        weights = np.full((groups, 1, count + rows), weight, np.float32)
        if gradient is not None:
            sums[:, :, count:] = weighted_sums(taps, x, gradient)
            weights[:, 0, count:] = gradient.sum(axis=2)
        return cls(sums, weights)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays, axis=2) for arrays in zip(*parts, strict=True)))


def _few_rows(gradient: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
    """Scaled so that every image counts the same. None if it cannot be."""
    groups, outputs, positions = gradient.shape
    if outputs > _GRADIENTS_PER_IMAGE:
        gradient = _sketch(gradient, _GRADIENTS_PER_IMAGE // (2 if positions > 2048 else 1), random)
    norm = np.linalg.norm(gradient) / math.sqrt(groups)
    return gradient / norm if 0 < norm < math.inf else None


def _sketch(gradient: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Adds up the outputs into `count`. With random signs, the cross terms average out."""
    groups, outputs, positions = gradient.shape
    signs = random.choice(np.array([-1, 1], np.float32), outputs)
    rows = random.permutation(outputs) % count
    sketch = np.zeros((groups, count, positions), np.float32)
    for own, total in zip(gradient, sketch, strict=True):
        _measure.add_signed_rows(dense(own), rows.astype(np.int64), signs, total)
    return sketch


class Covariance:
    """The scatter matrix of each group's `Mixtures`, centred on their weighted `mean` patch.

    Only bands of the lower triangle are stored.
    """

    def __init__(self, groups: int, size: int) -> None:
        self.count = 0
        self.mean = np.zeros((groups, size, 1), np.float32)
        self._weight = np.zeros((groups, 1, 1), np.float32)
        self._bands = [
            np.zeros((groups, min(_BAND, size - start), min(start + _BAND, size)), np.float32)
            for start in range(0, size, _BAND)
        ]

    @property
    def arrays(self) -> list[np.ndarray]:
        """With `count`, its whole state, as statistics files store it."""
        return [self.mean, self._weight, *self._bands]

    def add(self, *parts: Mixtures) -> None:
        (groups, size, _), count = self.mean.shape, sum(part.sums.shape[2] for part in parts)
        step = max(_VALUES_AT_ONCE // (size * count), 1)
        for some in (slice(start, start + step) for start in range(0, groups, step)):
            weights = np.concatenate([part.weights[some] for part in parts], axis=2)
            columns = np.empty((len(weights), size, count + 1), np.float32)
            sums = np.concatenate([part.sums[some] for part in parts], 2, columns[:, :, :-1])
            weight = weights @ weights.swapaxes(1, 2)
            mean = sums @ weights.swapaxes(1, 2) / weight
            sums -= mean * weights
            self._absorb(some, mean, weight, columns)
        self.count += count

    def merge(self, other: Self) -> None:
        for band, theirs in zip(self._bands, other._bands, strict=True):
            band += theirs
        self._absorb(slice(None), other.mean, other._weight, np.empty_like(other.mean))
        self.count += other.count

    def _absorb(
        self, groups: slice, mean: np.ndarray, weight: np.ndarray, columns: np.ndarray
    ) -> None:
        """`columns` are centred on `mean`, but for the last, which is spare."""
        # Two scatters about different means differ from the joint one by one outer product.
        share, gap = weight / (self._weight[groups] + weight), mean - self.mean[groups]
        columns[:, :, -1:] = gap * np.sqrt(self._weight[groups] * share)
        for band in (band[groups] for band in self._bands):
            end = band.shape[2]
            band += columns[:, end - band.shape[1] : end] @ columns[:, :end].swapaxes(1, 2)
        self.mean[groups] += gap * share
        self._weight[groups] += weight

    def normalised(self, offset: np.ndarray, unit: np.ndarray) -> Self:
        """The covariance of (patch - offset) / unit, both being [group, size]."""
        result, scale = copy.deepcopy(self), (1 / unit[:, :, None]).astype(np.float32)
        result.mean = ((self.mean - offset[:, :, None]) * scale).astype(np.float32)
        for band in result._bands:
            end = band.shape[2]
            band *= scale[:, end - band.shape[1] : end] * scale[:, :end].swapaxes(1, 2)
        return result

    def matrix(self) -> np.ndarray:
        """[group, size, size], summed over the images."""
        groups, size, _ = self.mean.shape
        full = np.empty((groups, size, size), np.float32)
        for band in self._bands:
            end = band.shape[2]
            start = end - band.shape[1]
            full[:, :end, start:end] = band.swapaxes(1, 2)
            full[:, start:end, :end] = band
        return full

    def variances(self) -> np.ndarray:
        """[group, size]: the diagonal of `matrix`."""
        parts = [b.diagonal(b.shape[2] - b.shape[1], axis1=1, axis2=2) for b in self._bands]
        return np.concatenate(parts, axis=1)
