"""A program at one input size, in the form that runtime/native/core/program.h takes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]
TYPES = tuple(np.dtype(name) for name in ("uint8", "int8", "int32", "float32"))


class Slot(NamedTuple):
    """A native tensor. Integer ones are stored with axis 1 last; float ones as they are."""

    number: int
    shape: Shape
    dtype: np.dtype

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """Images, height, width and channels."""
        if len(self.shape) < 2:
            return 1, 1, 1, math.prod(self.shape)
        images, channels, *spatial = self.shape
        return images, math.prod(spatial[:-1]), math.prod(spatial[-1:]), channels


class Node(NamedTuple):
    kind: str
    name: str
    inputs: list[int]
    output: int
    fields: dict[str, np.ndarray]


class Encoded(NamedTuple):
    tensors: list[tuple[int, ...]]  # the index of its type in TYPES, then its extents
    nodes: list[Node]
    inputs: list[Slot]
    outputs: list[Slot]


def native_type(dtype: np.dtype) -> np.dtype:
    """An int8 tensor only ever meets a lookup table, so it travels as plain bytes."""
    return TYPES[0] if dtype == np.int8 else dtype


def to_stored(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 1, -1) if array.ndim > 2 else array


def from_stored(flat: np.ndarray, shape: Shape) -> np.ndarray:
    if len(shape) <= 2:
        return flat.reshape(shape)
    return np.moveaxis(flat.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


class Encoder:
    """Collects native tensors and nodes. `name` labels the nodes that are added next."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.nodes: list[Node] = []
        self.name = ""

    def slot(self, shape: Shape, dtype: DTypeLike) -> Slot:
        self.slots.append(Slot(len(self.slots), tuple(shape), np.dtype(dtype)))
        return self.slots[-1]

    def finish(self, inputs: list[Slot], outputs: list[Slot]) -> Encoded:
        tensors = [(TYPES.index(native_type(slot.dtype)), *slot.extents) for slot in self.slots]
        return Encoded(tensors, self.nodes, inputs, outputs)

    def node(
        self, kind: str, inputs: Sequence[Slot], shape: Shape, dtype: DTypeLike, **fields: Any
    ) -> Slot:
        """A node of a kind in runtime/native/ops/registry.cpp. Fields are numbers or arrays."""
        output = self.slot(shape, dtype)
        arrays = {key: _as_field(value) for key, value in fields.items()}
        self.nodes.append(Node(kind, self.name, [s.number for s in inputs], output.number, arrays))
        return output

    def move(self, arrange: Callable[..., np.ndarray], *inputs: Slot, fill: int = 0) -> Slot:
        """Any rearrangement, found by applying it to the elements' numbers. -1 stands for fill."""
        numbered, count = [], 0
        for slot in inputs:
            size = math.prod(slot.shape)
            numbered.append(from_stored(np.arange(count, count + size, dtype=np.int32), slot.shape))
            count += size
        source = np.asarray(arrange(*numbered))
        stored = to_stored(source).ravel()
        renamed = inputs[0]._replace(shape=source.shape)
        if renamed.extents == inputs[0].extents and np.array_equal(stored, np.arange(count)):
            return renamed
        return self.node("gather", inputs, source.shape, inputs[0].dtype, source=stored, fill=fill)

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


def _as_field(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return np.ascontiguousarray(array, np.float32).ravel()
    if array.dtype in (np.int8, np.uint8):
        return np.ascontiguousarray(array).ravel()
    if array.size and not -(2**31) <= array.min() <= array.max() < 2**31:
        raise ValueError("a size does not fit 32 bits")
    return np.ascontiguousarray(array, np.int32).ravel()
