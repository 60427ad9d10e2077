"""Quantization grids in the two formats: broadcast arrays in IR, one `axis` in ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    """real = scale * (integer - zero). The two have one shape, and broadcast against the tensor."""

    scale: np.ndarray  # float32
    zero: np.ndarray  # of the integers' type

    @classmethod
    def of(cls, scale: np.ndarray, zero: np.ndarray, rank: int) -> "Grid":
        scale, zero = np.broadcast_arrays(scale, zero)
        shape = () if scale.size == 1 else (1,) * (rank - scale.ndim) + scale.shape
        return cls(scale.astype(np.float32).reshape(shape), zero.reshape(shape))

    @property
    def axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.scale.shape) if size != 1]

    def equals(self, other: "Grid") -> bool:
        same_zero = self.zero.dtype == other.zero.dtype and np.array_equal(self.zero, other.zero)
        return same_zero and np.array_equal(self.scale, other.scale)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The real values of the smallest and the largest integer."""
        ends, zero = np.iinfo(self.zero.dtype), self.zero.astype(np.float32)
        return np.asarray((ends.min - zero) * self.scale), np.asarray(
            (ends.max - zero) * self.scale
        )


@dataclass(frozen=True)
class QuantizedArray:
    integers: np.ndarray
    grid: Grid

    def reshape(self, shape: Sequence[int]) -> "QuantizedArray":
        integers, scale = self.integers.reshape(shape), self.grid.scale
        if scale.ndim == 0:
            return QuantizedArray(integers, self.grid)
        # Follows which scale each element has, not its value: equal scales stay per channel.
        which = np.arange(scale.size, dtype=np.int32).reshape(scale.shape)
        which = np.broadcast_to(which, self.integers.shape).reshape(shape)
        for axis in range(which.ndim):
            first = which.take([0], axis)
            if (which == first).all():
                which = first
        grid = Grid(scale.take(which), self.grid.zero.take(which))
        for axis in grid.axes:  # an earlier reshape may have repeated them along an axis
            first = Grid(grid.scale.take([0], axis), grid.zero.take([0], axis))
            if first.axes and (first.scale == grid.scale).all() and (first.zero == grid.zero).all():
                grid = first
        return QuantizedArray(integers, grid)

    def transpose(self, order: Sequence[int]) -> "QuantizedArray":
        grid = self.grid
        if grid.scale.ndim:
            grid = Grid(grid.scale.transpose(order), grid.zero.transpose(order))
        return QuantizedArray(self.integers.transpose(order), grid)
