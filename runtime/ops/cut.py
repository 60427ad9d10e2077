"""Slices, splits, and moves between channels and space."""

from dataclasses import dataclass

import numpy as np

from ..native_graph import NativeBuilder, Slot
from .move import Move


@dataclass(frozen=True, eq=False)
class Slice(Move):
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    axes: tuple[int, ...] | None
    steps: tuple[int, ...] | None

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        cuts, count = [slice(None)] * x.ndim, len(self.starts)
        axes, steps = self.axes or range(count), self.steps or [1] * count
        for axis, start, end, step in zip(axes, self.starts, self.ends, steps, strict=True):
            # Going backwards from before the first element, ONNX takes it and Python does not.
            cuts[axis] = slice(max(start, -x.shape[axis]), end, step)
        return x[tuple(cuts)]


@dataclass(frozen=True, eq=False)
class SplitPart(Move):
    """One of a Split's `count` outputs. Without `sizes` they are equal, but for a shorter last."""

    axis: int
    index: int
    count: int
    sizes: tuple[int, ...] | None

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        length = x.shape[self.axis]
        if self.sizes and (sum(self.sizes), len(self.sizes)) != (length, self.count):
            raise ValueError(f"{length} cannot be split into {self.count} parts of {self.sizes}")
        edges = np.cumsum(self.sizes or [-(-length // self.count)] * self.count)
        return np.split(x, edges, self.axis)[self.index]


@dataclass(frozen=True, eq=False)
class SpaceToDepth(Move):
    block: int
    channels_first: bool  # ONNX's mode CRD

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        (x,), block = arrays, self.block
        images, channels, height, width = x.shape
        x = x.reshape(images, channels, height // block, block, width // block, block)
        order = (0, 1, 3, 5, 2, 4) if self.channels_first else (0, 3, 5, 1, 2, 4)
        return x.transpose(order).reshape(images, -1, height // block, width // block)


@dataclass(frozen=True, eq=False)
class DepthToSpace(Move):
    block: int
    channels_first: bool  # ONNX's mode CRD

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        (x,), block = arrays, self.block
        images, _, height, width = x.shape
        x = self._by_place(x).reshape(images, block, block, -1, height, width)
        return x.transpose(0, 3, 4, 1, 5, 2).reshape(images, -1, height * block, width * block)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        x, shape = builder.move(self._by_place, *slots), self.shape(slots[0].shape)
        block = [self.block] * 2
        return builder.node("depth_to_space", [x], shape, x.dtype, block=block, corner=[0, 0])

    def _by_place(self, x: np.ndarray) -> np.ndarray:
        """With the channels of each output pixel side by side."""
        if not self.channels_first:
            return x
        return x.reshape(len(x), -1, self.block**2, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
