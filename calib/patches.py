"""The patches of a float tensor that the taps of a convolution read."""

import functools
import math

import numpy as np

from ..runtime.graph.windows import Taps


@functools.lru_cache(maxsize=256)
def tap_coverage(taps: Taps) -> np.ndarray:
    """[flat input position, tap]: 1 where some output's tap reads that position."""
    coverage = np.zeros((math.prod(taps.kernel), *taps.inputs), np.float32)
    for tap, (_, read) in enumerate(taps.indices()):
        coverage[tap][read] = 1
    return np.ascontiguousarray(coverage.reshape(len(coverage), -1).T)


def gather(taps: Taps, x: np.ndarray) -> np.ndarray:
    """[batch, channel, *inputs] to what the taps read: [batch, channel, tap, position]."""
    if taps.is_identity:
        return x.reshape(*x.shape[:2], 1, -1)
    patches = np.zeros((*x.shape[:2], math.prod(taps.kernel), *taps.outputs), np.float32)
    for tap, (written, read) in enumerate(taps.indices()):
        patches[:, :, tap][written] = x[read]
    return patches.reshape(*patches.shape[:3], -1)


def scatter(taps: Taps, patches: np.ndarray) -> np.ndarray:
    """The transpose of `gather`."""
    if taps.is_identity:
        return patches.reshape(*patches.shape[:2], *taps.inputs)
    patches = patches.reshape(*patches.shape[:3], *taps.outputs)
    x = np.zeros((*patches.shape[:2], *taps.inputs), np.float32)
    for tap, (written, read) in enumerate(taps.indices()):
        x[read] += patches[:, :, tap][written]
    return x
