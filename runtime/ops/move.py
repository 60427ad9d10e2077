"""Operators that move codes without changing them."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..graph.shapes import require_within_limit
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op


@dataclass(frozen=True, eq=False)
class Move(Op):
    """A subclass says in numpy where the elements go, and needs no kernel of its own."""

    any_channel_axis = True

    @abstractmethod
    def arrange(self, *arrays: np.ndarray) -> np.ndarray: ...

    def shape(self, *shapes: Shape) -> Shape:
        return self.arrange(*(np.broadcast_to(np.uint8(0), shape) for shape in shapes)).shape

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.arrange(*arrays)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return builder.move(self.arrange, *slots, channel_axis=None)


@dataclass(frozen=True, eq=False)
class Reshape(Move):
    """A size of 0 keeps the input's, and -1 takes what is left."""

    sizes: tuple[int, ...]

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        return x.reshape([size or x.shape[axis] for axis, size in enumerate(self.sizes)])


@dataclass(frozen=True, eq=False)
class Flatten(Move):
    axis: int

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0].reshape(math.prod(arrays[0].shape[: self.axis]), -1)


@dataclass(frozen=True, eq=False)
class Squeeze(Move):
    axes: tuple[int, ...] | None

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0].squeeze(self.axes)


@dataclass(frozen=True, eq=False)
class Unsqueeze(Move):
    axes: tuple[int, ...]

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return np.expand_dims(arrays[0], self.axes)


@dataclass(frozen=True, eq=False)
class Transpose(Move):
    order: tuple[int, ...] | None

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0].transpose(self.order)


@dataclass(frozen=True, eq=False)
class Concat(Move):
    axis: int

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return np.concatenate(arrays, self.axis)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        axis = normalize_axis_index(self.axis, len(slots[0].shape))
        if axis and axis == max(slots, key=lambda slot: slot.size).channel_axis:
            return builder.along(axis, self._join_channels, *slots)
        return super().build(builder, *slots)

    def _join_channels(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        images, _, *space = slots[0].shape
        shape = (images, sum(slot.shape[1] for slot in slots), *space)
        return builder.node("concat", slots, shape, slots[0].dtype)


@dataclass(frozen=True, eq=False)
class Pad(Move):
    """`pads` holds the starts, then the ends, of `axes` or of every axis. Negative ones crop."""

    pads: tuple[int, ...]
    axes: tuple[int, ...] | None
    mode: str
    fill: int

    def arrange(self, *arrays: np.ndarray) -> np.ndarray:
        return self._pad(arrays[0], self.fill)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return builder.move(lambda x: self._pad(x, -1), *slots, fill=self.fill, channel_axis=None)

    def _pad(self, x: np.ndarray, fill: int) -> np.ndarray:
        widths = np.zeros((x.ndim, 2), np.int64)
        widths[list(self.axes or range(x.ndim))] = np.reshape(self.pads, (2, -1)).T
        crops = zip((-widths).clip(min=0), x.shape, strict=True)
        x = x[tuple(slice(start, max(size - end, 0)) for (start, end), size in crops)]
        require_within_limit(
            self.name, tuple(map(sum, zip(x.shape, *widths.clip(min=0).T.tolist(), strict=True)))
        )
        options = {"constant_values": fill} if self.mode == "constant" else {}
        return np.pad(x, widths.clip(min=0), self.mode, **options)  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class Constant(Op):
    codes: np.ndarray

    def shape(self, *shapes: Shape) -> Shape:
        return self.codes.shape

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.codes

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return builder.constant(self.codes)
