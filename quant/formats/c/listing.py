"""A C program as plain data: calls of kernels on buffers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ....runtime import ModelError
from ....runtime.native_graph import Shape

MAX_BUFFER_BYTES = 2**26  # so that every index fits int32, and every element's number float32


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor's memory: a constant, a function's parameter, or else a part of the arena."""

    dtype: np.dtype
    size: int
    constant: np.ndarray | None = None

    @staticmethod
    def of(dtype: DTypeLike, shape: Shape) -> "Buffer":
        buffer = Buffer(np.dtype(dtype), math.prod(shape))
        if not 0 < buffer.bytes <= MAX_BUFFER_BYTES:
            raise ModelError(
                f"a tensor of shape {list(shape)} takes {buffer.bytes:,} bytes, and C takes 1 to "
                f"{MAX_BUFFER_BYTES:,}. Use another input size."
            )
        return buffer

    @staticmethod
    def holding(array: np.ndarray) -> "Buffer":
        return Buffer(array.dtype, array.size, array.ravel())

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


class Call(NamedTuple):
    """kernel(&settings, *buffers). Settings are the fields of the struct in kernels/KERNEL.c:
    numbers, arrays, enumerators' names, or mappings of more fields."""

    kernel: str
    layer: str
    settings: Mapping[str, Any]
    buffers: tuple[Buffer, ...]


@dataclass
class Calls:
    """A function's body. `layer` names the calls that are added next."""

    calls: list[Call] = field(default_factory=list)
    layer: str = ""
    macs: int = 0

    def add(self, kernel: str, *buffers: Buffer, **settings: Any) -> None:
        self.calls.append(Call(kernel, self.layer, settings, buffers))


@dataclass(frozen=True)
class IoTensor:
    """A parameter of an entry point. A quantized one stands for (value - zero_point) * scale.
    The scale and the zero point are single numbers, or have an entry for each index of `axis`."""

    name: str
    shape: Shape
    buffer: Buffer
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    axis: int = 1


@dataclass
class EntryPoint:
    inputs: list[IoTensor] = field(default_factory=list)
    outputs: list[IoTensor] = field(default_factory=list)


@dataclass
class Listing:
    """`net_run` is `before`, then `net_run_int8`, whose body is `integer`, then `after`."""

    floats: EntryPoint = field(default_factory=EntryPoint)
    integers: EntryPoint = field(default_factory=EntryPoint)
    before: Calls = field(default_factory=Calls)
    integer: Calls = field(default_factory=Calls)
    after: Calls = field(default_factory=Calls)

    @property
    def calls(self) -> list[Call]:
        return [*self.before.calls, *self.integer.calls, *self.after.calls]

    @property
    def macs(self) -> int:
        return self.before.macs + self.integer.macs + self.after.macs

    @property
    def constant_bytes(self) -> int:
        """On a 32-bit target. Equal arrays are stored once."""
        fields = [value for call in self.calls for value in _leaves(call.settings)]
        held = [buffer.constant for call in self.calls for buffer in call.buffers]
        arrays = {(x.dtype, x.tobytes()) for x in (*fields, *held) if isinstance(x, np.ndarray)}
        return 4 * len(fields) + sum(len(data) for _, data in arrays)


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, Mapping):
        return [value]
    return [leaf for inner in value.values() for leaf in _leaves(inner)]


def around(shape: Shape, axis: int) -> dict[str, int]:
    """The `Axis` struct: the length of `axis`, and the element counts before and after it."""
    axis %= len(shape)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return {"outer": outer, "size": shape[axis], "inner": inner}


def window(before: Shape, after: Shape, spans: list[int]) -> dict[str, Any]:
    """The `Window` struct, from two tensors' NHWC extents and a window's native fields."""
    keys = ("size", "outputs", "kernel", "stride", "dilation", "before")
    rows = dict(zip(keys, (before[1], after[1], *spans[:4]), strict=True))
    columns = dict(zip(keys, (before[2], after[2], *spans[4:]), strict=True))
    return {"images": before[0], "channels": before[3], "rows": rows, "columns": columns}
