"""Convolves 16-bit codes on the 8-bit kernels.

The high bytes and the low bytes lie side by side in one image, each with its own padding. So one
convolution with one copy of the weights serves both, and every step has one input and can stream.
"""

import numpy as np

from ..arithmetic import fused_multiply_add
from ..native_graph import NativeBuilder, Shape, Slot


def wide_sums_as_floats(sums: np.ndarray) -> np.ndarray:
    """Of up to 40 bits. Those within 32 become the nearest float32."""
    high, low = (sums >> 8).astype(np.float32), (sums & 255).astype(np.float32)
    return fused_multiply_add(high, np.asarray(256, np.float32), low)


def split_bytes(
    builder: NativeBuilder, x: Slot, zero: int, shape: Shape, window: list[int]
) -> tuple[Slot, Shape, list[int]]:
    """For a convolution with this output and window: the image of bytes, and the output and window
    of the convolution that takes its place."""
    images, height, width, filters = x._replace(shape=shape).extents
    *rows, top = window[:4]
    *columns, left = window[4:]
    stride = columns[1]
    skipped = -(-_extent(width, *columns) // stride)  # outputs before the low bytes' first
    size = (images, x.extents[3], _extent(height, *rows), 2 * skipped * stride)
    halves = builder.node("split_bytes", [x], size, np.uint8, zero=zero, corner=[top, left])
    return halves, (images, filters, height, skipped + width), [*rows, 0, *columns, 0]


def carries(weights: np.ndarray, bias: np.ndarray, zero: int) -> np.ndarray:
    """What the low bytes' sums lack, since they get the high byte of the zero and of the bias."""
    totals = weights.reshape(len(weights), -1).sum(1, np.int64)
    return ((bias & 255) - (bias >> 8) + ((zero >> 8) - (zero & 255)) * totals).astype(np.int32)


def _extent(outputs: int, kernel: int, stride: int, dilation: int) -> int:
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1
