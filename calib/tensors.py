"""The arrays of one forward pass, arranged by channel or as a convolution's patches."""

import functools
import math

import numpy as np
import onnx_ir as ir

from ..runtime.graph.nodes import name_of
from ..runtime.graph.windows import Taps

Tensors = dict[str, np.ndarray]


def array_of(value: ir.Value | None, tensors: Tensors) -> np.ndarray:
    """A constant, or what the forward pass computed."""
    if value is not None and value.const_value is not None:
        return value.const_value.numpy()
    return tensors[name_of(value)]


def by_channel(array: np.ndarray, channels: int, axis: int = 1) -> np.ndarray:
    """`array` as [batch, channel, position]. With one channel, that covers the whole tensor."""
    if channels > 1 and axis != 1:
        array = np.moveaxis(array, axis, 1) if axis else array[None]
    return array.reshape(len(array) if array.ndim > 1 else 1, channels, -1)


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
