"""A program at one input size, in the form that runtime/native/core/program.h takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]
TYPES = tuple(np.dtype(name) for name in ("uint8", "int8", "int32", "float32"))


class Slot(NamedTuple):
    """A native tensor. Integer ones are stored with their channels last; float ones as they are."""

    number: int
    shape: Shape
    dtype: np.dtype
    channel_axis: int = 1

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """Images, height, width and channels."""
        if len(self.shape) < 2:
            return 1, 1, 1, math.prod(self.shape)
        images, *spatial = _without(self.shape, self.channel_axis)
        height, width = math.prod(spatial[:-1]), math.prod(spatial[-1:])
        return images, height, width, self.shape[self.channel_axis]


class NativeNode(NamedTuple):
    kind: str
    name: str
    inputs: list[int]
    output: int
    fields: dict[str, np.ndarray]


class NativeGraph(NamedTuple):
    tensors: list[tuple[int, ...]]  # the index of its type in TYPES, then its extents
    nodes: list[NativeNode]
    inputs: list[Slot]
    outputs: list[Slot]


def native_type(dtype: np.dtype) -> np.dtype:
    """An int8 tensor only ever meets a lookup table, so it travels as plain bytes. 16-bit codes
    travel in int32, likewise without a sign."""
    if dtype in (np.uint16, np.int16):
        return TYPES[2]
    return TYPES[0] if dtype == np.int8 else dtype


def to_stored(array: np.ndarray, channel_axis: int = 1) -> np.ndarray:
    return np.moveaxis(array, channel_axis, -1) if array.ndim > 2 else array


def from_stored(flat: np.ndarray, slot: Slot) -> np.ndarray:
    shape, axis = slot.shape, slot.channel_axis
    if len(shape) <= 2:
        return flat.reshape(shape)
    return np.moveaxis(flat.reshape(*_without(shape, axis), shape[axis]), -1, axis)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


class NativeBuilder:
    """Collects native tensors and nodes. `name` labels the nodes that are added next."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.nodes: list[NativeNode] = []
        self.name = ""
        self._moves: dict[int, tuple[np.ndarray, tuple[Slot, ...]]] = {}

    def slot(self, shape: Shape, dtype: DTypeLike) -> Slot:
        self.slots.append(Slot(len(self.slots), tuple(shape), np.dtype(dtype)))
        return self.slots[-1]

    def finish(self, inputs: list[Slot], outputs: list[Slot]) -> NativeGraph:
        tensors = [(TYPES.index(native_type(slot.dtype)), *slot.extents) for slot in self.slots]
        needed, nodes = {slot.number for slot in outputs}, []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return NativeGraph(tensors, nodes[::-1], inputs, outputs)

    def node(
        self, kind: str, inputs: Sequence[Slot], shape: Shape, dtype: DTypeLike, **fields: Any
    ) -> Slot:
        """A node of a kind in runtime/native/ops/registry.cpp. Fields are numbers or arrays."""
        output = self.slot(shape, dtype)
        arrays = {key: _as_field(value) for key, value in fields.items()}
        numbers = [slot.number for slot in inputs]
        self.nodes.append(NativeNode(kind, self.name, numbers, output.number, arrays))
        return output

    def move(
        self,
        arrange: Callable[..., np.ndarray],
        *inputs: Slot,
        fill: int = 0,
        channel_axis: int = 1,
    ) -> Slot:
        """Any rearrangement, found by applying it to the elements' numbers. -1 stands for fill.

        A move of a move reads the first one's inputs, so a run of them costs one step.
        """
        if len(inputs) == 1 and (earlier := self._moves.get(inputs[0].number)):
            numbered, inputs = [from_stored(earlier[0], inputs[0])], earlier[1]
        else:
            numbered, count = [], 0
            for slot in inputs:
                numbers = np.arange(count, count := count + math.prod(slot.shape), dtype=np.int32)
                numbered.append(from_stored(numbers, slot))
        source = np.asarray(arrange(*numbered))
        stored, first = to_stored(source, channel_axis).ravel(), inputs[0]
        renamed = first._replace(shape=source.shape, channel_axis=channel_axis)
        channels = _channel_map(stored, first, renamed) if len(inputs) == 1 else None
        if channels is not None and np.array_equal(channels, np.arange(first.extents[3])):
            return renamed
        if channels is not None and first.dtype == np.uint8:
            output = self.node("select_channels", inputs, source.shape, np.uint8, source=channels)
        else:
            output = self.node(
                "gather", inputs, source.shape, first.dtype, source=stored, fill=fill
            )
        if stored.min() >= 0:
            self._moves[output.number] = stored, inputs
        return output._replace(channel_axis=channel_axis)

    def with_channel_axis(self, slot: Slot, axis: int) -> Slot:
        if slot.channel_axis == axis:
            return slot
        return self.move(lambda x: x, slot, channel_axis=axis)

    def broadcast(self, slot: Slot, shape: Shape) -> Slot:
        if slot.shape == shape:
            return slot
        return self.move(lambda x: np.broadcast_to(x, shape), slot)

    def broadcast_operand(self, slot: Slot, shape: Shape) -> Slot:
        """As `broadcast`, but what is the same at every pixel stays one pixel."""
        aligned = (1,) * (len(shape) - len(slot.shape)) + slot.shape
        if math.prod(aligned[2:]) == 1:
            shape = shape[:2] + aligned[2:]
        return self.broadcast(slot, shape)


def _channel_map(stored: np.ndarray, before: Slot, after: Slot) -> np.ndarray | None:
    """The channels that each pixel takes from itself, if that is all that a move does."""
    if before.extents[:3] != after.extents[:3]:
        return None
    pixels, count = stored.reshape(-1, after.extents[3]), before.extents[3]
    own = pixels - np.arange(len(pixels), dtype=np.int32)[:, None] * count
    return own[0] if own.min() >= 0 and own.max() < count and (own == own[0]).all() else None


def _as_field(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return np.require(array, np.float32, ("C", "ALIGNED")).ravel()
    if array.dtype in (np.int8, np.uint8):
        return np.ascontiguousarray(array).ravel()
    if array.size and not -(2**31) <= array.min() <= array.max() < 2**31:
        raise ValueError("a size does not fit 32 bits")
    return np.require(array, np.int32, ("C", "ALIGNED")).ravel()


def last_axis(shape: Shape) -> int:
    """As a channel axis. With fewer than three axes, there is only one way to store a tensor."""
    return max(len(shape) - 1, 1)
