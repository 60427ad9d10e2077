"""What the taps of a window read: a convolution's patches, a band of rows at a time.

All the patches of a large picture would take many times its memory.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..runtime.graph.windows import Taps
from . import _measure
from .tensors import dense

_BAND_VALUES = 2**19  # a band of patches stays in the cache
_FEWEST_POSITIONS = 256  # with fewer, packing the weights for each product would cost too much


class Band(NamedTuple):
    outputs: slice
    runs: np.ndarray  # counted from the band's first output


@functools.lru_cache(maxsize=256)
def runs_of(taps: Taps) -> np.ndarray:
    """Rows of (tap, first output, first input, count): the stretches along the last axis for which
    a tap is inside. Positions are flat, and rows of outputs come in order."""
    width, found = taps.outputs[-1], [np.zeros((0, 4), np.int64)]
    for tap, (written, read) in enumerate(taps.indices()):
        if count := len(range(width)[written[-1]]):
            starts = _row_starts(taps.outputs, written), _row_starts(taps.inputs, read)
            found.append(np.stack(np.broadcast_arrays(tap, *starts, count), axis=1, dtype=np.int64))
    runs = np.concatenate(found)
    return runs[np.argsort(runs[:, 1] // width, kind="stable")]


def _row_starts(sizes: tuple[int, ...], index: tuple) -> np.ndarray:
    *rows, columns = index[1:]
    return (
        np.arange(0, math.prod(sizes), sizes[-1]).reshape(sizes[:-1])[*rows].ravel() + columns.start
    )


@functools.lru_cache(maxsize=256)
def _bands(taps: Taps, channels: int) -> list[Band]:
    runs, width, total = runs_of(taps), taps.outputs[-1], math.prod(taps.outputs)
    wanted = max(_BAND_VALUES // (channels * math.prod(taps.kernel)), _FEWEST_POSITIONS)
    size = width * math.ceil(total / width / math.ceil(total / wanted))
    return [
        Band(
            slice(start, min(start + size, total)),
            runs[runs[:, 1] // size == at] - [0, start, 0, 0],
        )
        for at, start in enumerate(range(0, total, size))
    ]


def patches_of(taps: Taps, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """From one image [channel, *inputs]: some outputs, and their [channel and tap, output]."""
    x, count = x.reshape(len(x), -1), math.prod(taps.kernel)
    if taps.is_identity:
        yield slice(None), x
        return
    x = dense(x)
    for outputs, runs in _bands(taps, len(x)):
        patches = np.zeros((len(x), count, outputs.stop - outputs.start), np.float32)
        _measure.gather(x, runs, taps.strides[-1], patches)
        yield outputs, patches.reshape(len(x) * count, -1)


def patches_at(
    taps: Taps, x: np.ndarray, outputs: np.ndarray, weight: float = 1, spare: int = 0
) -> np.ndarray:
    """[channel and tap, output]: `weight` times the patches of a few outputs of one image, and then
    `spare` columns for the caller to fill."""
    x = x.reshape(len(x), -1)
    patches = np.empty((len(x), math.prod(taps.kernel), len(outputs) + spare), np.float32)
    if taps.is_identity and not x.flags.c_contiguous:  # tokens, which are not worth transposing
        patches[:, 0, : len(outputs)] = x[:, outputs] * np.float32(weight)
        return patches[:, 0]
    places, is_inside = np.zeros((1, len(outputs)), np.intp), np.ones((1, len(outputs)), bool)
    for axis, own in enumerate(np.unravel_index(outputs, taps.outputs)):
        along = own * taps.strides[axis] + _offsets(taps, axis)[:, None]
        places = (places[:, None] * taps.inputs[axis] + along).reshape(-1, len(outputs))
        fits = (along >= 0) & (along < taps.inputs[axis])
        is_inside = (is_inside[:, None] & fits).reshape(places.shape)
    _measure.gather_places(dense(x), np.where(is_inside, places, -1), weight, patches)
    return patches.reshape(-1, patches.shape[2])


def _offsets(taps: Taps, axis: int) -> np.ndarray:
    """Where each tap of the first output reads."""
    return np.arange(taps.kernel[axis]) * taps.dilations[axis] - taps.before[axis]


def weighted_sums(taps: Taps, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[group, channel and tap, sum]: one image's patches, summed by [group, sum, output]."""
    groups, count = weights.shape[:2]
    sums = np.zeros((groups, len(x) // groups * math.prod(taps.kernel), count), np.float32)
    if groups == len(x) and count == 1:
        flat = dense(x.reshape(groups, -1)), dense(weights[:, 0])
        _measure.add_depthwise_sums(*flat, runs_of(taps), taps.strides[-1], sums[:, :, 0])
        return sums
    for outputs, patches in patches_of(taps, x):
        sums += patches.reshape(*sums.shape[:2], -1) @ weights[:, :, outputs].swapaxes(1, 2)
    return sums


def conv_gradient(taps: Taps, rows: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """That at the input of a Conv whose weights are `rows` [group, output, channel and tap]."""
    (groups, outputs, size), count, batch = rows.shape, math.prod(taps.kernel), len(gradient)
    gradient, stride = gradient.reshape(batch, groups, outputs, -1), taps.strides[-1]
    shape = (batch, groups * size // count, *taps.inputs)
    if taps.is_identity and (outputs, size) != (1, 1):
        return (rows.swapaxes(1, 2) @ gradient).reshape(shape)
    result = np.zeros((*shape[:2], math.prod(taps.inputs)), np.float32)
    if (outputs, size) == (1, count):
        own = dense(gradient[:, :, 0]), dense(rows[:, 0])
        _measure.add_depthwise_gradient(*own, runs_of(taps), stride, result)
        return result.reshape(shape)
    for image, total in zip(gradient, result, strict=True):
        for band, runs in _bands(taps, shape[1]):
            patches = dense(rows.swapaxes(1, 2) @ image[:, :, band])
            _measure.scatter(patches.reshape(shape[1], count, -1), runs, stride, total)
    return result.reshape(shape)


def tap_sums(taps: Taps, x: np.ndarray) -> np.ndarray:
    """[batch, channel, tap]: the sum of what each tap reads of `x`, one axis after another."""
    for axis in reversed(range(len(taps.inputs))):
        x = np.moveaxis(x, 2 + axis, -1)
        sums = x.reshape(-1, x.shape[-1]) @ _coverage(taps, axis)
        x = np.moveaxis(sums.reshape(*x.shape[:-1], -1), -1, 2 + axis)
    return x.reshape(*x.shape[:2], -1)


@functools.lru_cache(maxsize=512)
def _coverage(taps: Taps, axis: int) -> np.ndarray:
    """[input, tap] along one axis: 1 where some output's tap reads that input."""
    distances = np.arange(taps.inputs[axis])[:, None] - _offsets(taps, axis)
    output, rest = np.divmod(distances, taps.strides[axis])
    return ((rest == 0) & (output >= 0) & (output < taps.outputs[axis])).astype(np.float32)
