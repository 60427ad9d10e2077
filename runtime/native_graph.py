"""A program at one input size, in the form that runtime/native/core/program.h takes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .errors import TooLargeForKernels

Shape = tuple[int, ...]
BYTES = np.dtype("V1")  # of an input or output that is not float, as its caller holds it
TYPES = (*map(np.dtype, ("uint8", "int8", "int32", "float32")), BYTES)
_MOST_BYTES, _CHANNEL_GRANULE = 2**30, 16  # as in native/core/program.cpp


class Slot(NamedTuple):
    """A native tensor. Integer ones are stored with their channels last; float ones as they are."""

    number: int
    shape: Shape
    dtype: np.dtype
    channel_axis: int = 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """Images, height, width and channels."""
        if len(self.shape) < 2:
            return 1, 1, 1, self.size
        images, *spatial = _without(self.shape, self.channel_axis)
        if len(spatial) == 1 and self.channel_axis != 1:  # threads share out tokens as rows
            spatial.append(1)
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
    travel in int32, likewise without a sign, and so do indices."""
    if dtype in (np.uint16, np.int16, np.int64):
        return TYPES[2]
    return TYPES[0] if dtype == np.int8 else dtype


def require_room(name: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise TooLargeForKernels(
            f"a tensor of at least {size:,} bytes at '{name}' is over the 1 GiB that the native "
            "kernels hold.\nUse a smaller input size, or write another format."
        )


def _stored_bytes(slot: Slot) -> int:
    *pixels, channels = slot.extents
    padding = 0 if slot.dtype in (np.float32, BYTES) else _CHANNEL_GRANULE
    return math.prod(pixels) * (channels + padding) * native_type(slot.dtype).itemsize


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
        self._constants: dict[int, np.ndarray] = {}  # as they are stored

    def slot(self, shape: Shape, dtype: DTypeLike, channel_axis: int = 1) -> Slot:
        self.slots.append(Slot(len(self.slots), tuple(shape), np.dtype(dtype), channel_axis))
        return self.slots[-1]

    def finish(self, inputs: list[Slot], outputs: list[Slot]) -> NativeGraph:
        needed, nodes = {slot.number for slot in outputs}, []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        for node in reversed(nodes):
            for slot in (self.slots[number] for number in (*node.inputs, node.output)):
                require_room(node.name, _stored_bytes(slot))
        needed.update(slot.number for slot in inputs)
        tensors = [  # one that nothing reads must not count against the limit
            (
                TYPES.index(native_type(slot.dtype)),
                *(slot.extents if slot.number in needed else [1] * 4),
            )
            for slot in self.slots
        ]
        return NativeGraph(tensors, nodes[::-1], inputs, outputs)

    def node(
        self,
        kind: str,
        inputs: Sequence[Slot],
        shape: Shape,
        dtype: DTypeLike,
        channel_axis: int = 1,
        **fields: Any,
    ) -> Slot:
        """Of a kind in runtime/native/ops/registry.cpp. Fields are numbers, arrays or text."""
        output = self.slot(shape, dtype, channel_axis)
        arrays = {key: as_field(value) for key, value in fields.items()}
        numbers = [slot.number for slot in inputs]
        self.nodes.append(NativeNode(kind, self.name, numbers, output.number, arrays))
        return output

    def constant(self, codes: np.ndarray, channel_axis: int = 1) -> Slot:
        stored = to_stored(codes, channel_axis)
        slot = self.node("constant", [], codes.shape, codes.dtype, channel_axis, codes=stored)
        self._constants[slot.number] = stored
        return slot

    def is_constant(self, slot: Slot) -> bool:
        return slot.number in self._constants

    def move(
        self,
        arrange: Callable[..., np.ndarray],
        *inputs: Slot,
        fill: int = 0,
        channel_axis: int | None = 1,
    ) -> Slot:
        """Any rearrangement, found by applying it to the elements' numbers. -1 stands for fill.
        Without a `channel_axis`, it is the last if that keeps neighbours side by side.

        A move of a move reads the first one's inputs, so a run of them costs one step.
        """
        numbered, inputs = self._numbered(inputs)
        source, first = np.asarray(arrange(*numbered)), inputs[0]
        axis = channel_axis or _axis_of_neighbours(source)
        if len(inputs) == 1 and self.is_constant(first) and source.size <= first.size:
            codes = np.append(self._constants[first.number], first.dtype.type(fill))
            return self.constant(np.asarray(codes[source]), axis)
        stored = to_stored(source, axis).ravel()
        renamed = first._replace(shape=source.shape, channel_axis=axis)
        channels = _channel_map(stored, first, renamed) if len(inputs) == 1 else None
        if channels is not None and np.array_equal(channels, np.arange(first.extents[3])):
            return renamed
        result = inputs, source.shape, first.dtype, axis
        if channels is not None and first.dtype == np.uint8:
            output = self.node("select_channels", *result, source=channels)
        else:
            output = self.node("gather", *result, source=stored, fill=fill)
        if stored.min() >= 0:
            self._moves[output.number] = stored, inputs
        return output

    def _numbered(self, inputs: Sequence[Slot]) -> tuple[list[np.ndarray], tuple[Slot, ...]]:
        """Where each input's elements are among those of some unmoved slots, laid end to end."""
        sources: list[Slot] = []
        numbers: dict[int, np.ndarray] = {}
        numbered = []
        for slot in inputs:
            stored, own = self._moves.get(slot.number, (slice(None), (slot,)))
            for source in (source for source in own if source.number not in numbers):
                start = sum(earlier.size for earlier in sources)
                numbers[source.number] = np.arange(start, start + source.size, dtype=np.int32)
                sources.append(source)
            joined = np.concatenate([numbers[source.number] for source in own])
            numbered.append(from_stored(joined[stored], slot))
        return numbered, tuple(sources)

    def rows(self, slot: Slot, axis: int) -> tuple[Slot, np.ndarray]:
        """A tensor in which the lines of `slot` along `axis` are unbroken, and the number of each
        one's first element in it. That is where they lay before any move, if it can be."""
        (numbers,), (source, *others) = self._numbered([slot])
        numbers, width = np.moveaxis(numbers, axis, -1), source.extents[3]
        starts, length = numbers[..., 0], numbers.shape[-1]
        if (
            not others
            and (np.diff(numbers) == 1).all()
            and (starts % width + length <= width).all()
        ):
            return source, starts
        lines = self.move(lambda x: np.moveaxis(x, axis, -1).reshape(-1, length), slot)
        return lines, np.arange(0, slot.size, length).reshape(starts.shape)

    def with_channel_axis(self, slot: Slot, axis: int) -> Slot:
        if slot.channel_axis == axis:
            return slot
        return self.move(lambda x: x, slot, channel_axis=axis)

    def along(self, axis: int, build: Callable[..., Slot], *slots: Slot) -> Slot:
        """Calls `build`, which wants channels on axis 1, for tensors that have them on `axis`."""
        rank = max((len(slot.shape) for slot in slots), default=0)
        if rank < 3 or axis % rank == 1:
            return build(self, *(self.with_channel_axis(slot, 1) for slot in slots))
        axis, maps = axis % rank, []
        for slot in slots:
            shape = (1,) * (rank - len(slot.shape)) + slot.shape
            if (slot.shape, slot.channel_axis) != (shape, axis):
                slot = self.move(partial(_reshaped, shape), slot, channel_axis=axis)
            images, *space = _without(shape, axis)
            as_map = (images, shape[axis], *space, *[1] * (rank == 3))
            maps.append(slot._replace(shape=as_map, channel_axis=1))
        result = build(self, *maps)
        images, channels, *space = result.shape[:rank]
        shape = (images, *space[: axis - 1], channels, *space[axis - 1 :])
        return result._replace(shape=shape, channel_axis=axis)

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


def _reshaped(shape: Shape, x: np.ndarray) -> np.ndarray:
    return x.reshape(shape)


def _axis_of_neighbours(numbers: np.ndarray) -> int:
    def is_unbroken(axis: int) -> bool:
        line = np.moveaxis(numbers, axis, 0)[(slice(2), *[-1] * (numbers.ndim - 1))]
        return len(line) == 2 and line[1] == line[0] + 1

    return numbers.ndim - 1 if numbers.ndim > 2 and is_unbroken(-1) and not is_unbroken(1) else 1


def _channel_map(stored: np.ndarray, before: Slot, after: Slot) -> np.ndarray | None:
    """The channels that each pixel takes from itself, if that is all that a move does."""
    if before.extents[:3] != after.extents[:3]:
        return None
    pixels, count = stored.reshape(-1, after.extents[3]), before.extents[3]
    own = pixels - np.arange(len(pixels), dtype=np.int32)[:, None] * count
    return own[0] if own.min() >= 0 and own.max() < count and (own == own[0]).all() else None


def as_field(value: Any) -> np.ndarray:
    if isinstance(value, str):
        return np.frombuffer(value.encode(errors="replace"), np.uint8)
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
