"""Reductions over whole axes."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op
from .pool import AveragePool


@dataclass(frozen=True, eq=False)
class GlobalMaxPool(Op):
    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if len(x) < 3:
            raise ValueError("it needs a spatial axis")
        return x[:2] + (1,) * len(x[2:])

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0].max(tuple(range(2, arrays[0].ndim)), keepdims=True)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        _, height, width, _ = x.extents
        whole = [height, 1, 1, 0, width, 1, 1, 0]
        return builder.node("max_pool", slots, self.shape(x.shape), x.dtype, window=whole)


@dataclass(frozen=True, eq=False)
class Mean(Op):
    """A global `pool`, with `axes` (by default all) brought to where the spatial ones belong."""

    axes: tuple[int, ...] | None
    keeps_axes: bool
    pool: AveragePool

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        axes = self._axes(len(x))
        kept = range(len(x)) if self.keeps_axes else (a for a in range(len(x)) if a not in axes)
        return tuple(1 if axis in axes else x[axis] for axis in kept)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.pool.reference(self._as_images(*arrays)).reshape(self.shape(arrays[0].shape))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        pooled = self.pool.build(builder, builder.move(self._as_images, *slots))
        return builder.move(lambda a: a.reshape(self.shape(slots[0].shape)), pooled)

    def _axes(self, rank: int) -> list[int]:
        return sorted(normalize_axis_tuple(self.axes or range(rank), rank))

    def _as_images(self, x: np.ndarray) -> np.ndarray:
        axes = self._axes(x.ndim)
        kept = x.ndim - len(axes)
        x = np.moveaxis(x, axes, range(kept, x.ndim))
        return x.reshape(x.shape[0] if kept > 1 else 1, -1, *x.shape[kept:])
