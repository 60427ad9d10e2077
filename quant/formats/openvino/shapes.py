"""What a translation in either direction needs to know of shapes and sliding windows."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.windows import Window
from .net import Dims
from .operators import UntranslatableError


def dims_of(x: ir.Value) -> Dims:
    if x.shape is None:
        raise UntranslatableError(f"the rank of '{x.name}' is unknown")
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def rank_of(x: ir.Value) -> int:
    return len(dims_of(x))


def sizes_of(x: ir.Value, axes: slice = slice(None)) -> list[int]:
    dims = dims_of(x)[axes]
    if None in dims:
        raise UntranslatableError(f"the shape of '{x.name}' is only known at run time")
    return [size for size in dims if size is not None]


def spatial_sizes(x: ir.Value) -> list[int] | None:
    return None if x.shape is None or None in dims_of(x)[2:] else sizes_of(x, slice(2, None))


def padded_to_same(window: Window, x: ir.Value, odd_at_end: bool) -> Window | None:
    """None if sizes that are not known decide the pads."""
    sizes = spatial_sizes(x)
    if sizes is None and max(window.strides) > 1 and max(window.reaches) > 1:
        return None
    return window.padded_to_same(sizes or window.strides, odd_at_end)


def overhangs(window: Window, x: ir.Value) -> list[int]:
    """How far past the padding the last window may reach when the output is rounded up."""
    if (sizes := spatial_sizes(x)) is None:
        return [stride - 1 for stride in window.strides]
    return (_excess(window, sizes) % window.strides).tolist()


def shortfalls(window: Window, x: ir.Value) -> list[int]:
    """How far even the first window reaches past the padding. IR allows none."""
    return _excess(window, spatial_sizes(x) or window.reaches).clip(0).tolist()


def may_miss_input(window: Window, x: ir.Value) -> bool:
    """Whether rounding up can add a window that holds none of the input."""
    return bool(np.any(np.add(window.after, overhangs(window, x)) >= window.reaches))


def kept_overhangs(window: Window, x: ir.Value) -> list[int]:
    """The overhangs when such a window is dropped, as ONNX and `ceil_torch` drop it."""
    if may_miss_input(window, x) and spatial_sizes(x) is None:
        raise UntranslatableError("its last window depends on sizes that are not fixed")
    axes = zip(window.after, overhangs(window, x), window.reaches, strict=True)
    return [overhang if end + overhang < reach else 0 for end, overhang, reach in axes]


def full_sizes(window: Window, x: ir.Value, output_padding: list[int]) -> list[int]:
    """The output sizes of a transposed convolution before its pads are cropped."""
    sizes = sizes_of(x, slice(2, None))
    axes = zip(sizes, window.strides, window.reaches, output_padding, strict=True)
    return [stride * (size - 1) + reach + extra for size, stride, reach, extra in axes]


def _excess(window: Window, sizes: list[int]) -> np.ndarray:
    axes = zip(window.reaches, sizes, window.before, window.after, strict=True)
    return np.array([reach - size - before - after for reach, size, before, after in axes])
