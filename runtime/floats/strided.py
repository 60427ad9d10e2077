"""Float tensors as views, and the few native steps of which every float operator is made."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ..graph.shapes import require_fit
from ..native_graph import NativeBuilder, Shape, Slot

FLOAT, INDEX, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)
DTYPES = (FLOAT, INDEX, BOOL, *map(np.dtype, ("u1", "i1", "u2", "i2", "i4")))


@dataclass(frozen=True, eq=False)
class Strided:
    """A tensor of float32, or of whole numbers, which are held as int32 whatever their `dtype`.

    Without a `slot` it is a constant, and `array` holds its values. With one, `array` is a view of
    a blank byte for each of the slot's elements, so numpy works out every offset and stride.
    """

    builder: NativeBuilder
    array: np.ndarray
    dtype: np.dtype
    slot: Slot | None = None
    origin: int = 0  # the address of the first blank byte

    __array_ufunc__ = None  # so that `array + tensor` comes here too

    @classmethod
    def of(cls, builder: NativeBuilder, slot: Slot, dtype: DTypeLike = FLOAT) -> "Strided":
        blank = np.empty(slot.shape, np.uint8)
        return cls(builder, blank, np.dtype(dtype), slot, blank.ctypes.data)

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> "Strided":
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        return Strided(self.builder, array, array.dtype)

    def viewed(self, arrange: Callable[[np.ndarray], np.ndarray]) -> "Strided":
        """`arrange` must not copy, unless it only reshapes."""
        view = arrange(self.array)
        if self.slot is None or not view.size or np.may_share_memory(view, self.array):
            return replace(self, array=view)
        copy = self.copied()
        return replace(copy, array=arrange(copy.array))

    def reshape(self, *shape: Any) -> "Strided":
        return self.viewed(lambda a: a.reshape(*shape))

    def transpose(self, *order: Any) -> "Strided":
        return self.viewed(lambda a: a.transpose(*order))

    def swapaxes(self, first: int, second: int) -> "Strided":
        return self.viewed(lambda a: a.swapaxes(first, second))

    def broadcast_to(self, shape: Shape) -> "Strided":
        return self.viewed(lambda a: np.broadcast_to(a, shape))

    def cut(self, axis: int, *bounds: int | None) -> "Strided":
        before = (slice(None),) * normalize_axis_index(axis, self.ndim)
        return self.viewed(lambda a: a[*before, slice(*bounds)])

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: Any) -> "Strided":
        return arithmetic("add", self, other)

    def __sub__(self, other: Any) -> "Strided":
        return arithmetic("subtract", self, other)

    def __mul__(self, other: Any) -> "Strided":
        return arithmetic("multiply", self, other)

    def __truediv__(self, other: Any) -> "Strided":
        return arithmetic("divide", self, other)

    def __rsub__(self, other: Any) -> "Strided":
        return self.constant(other) - self

    def __rtruediv__(self, other: Any) -> "Strided":
        return self.constant(other) / self

    def __neg__(self) -> "Strided":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def copied(self) -> "Strided":
        return join([self.viewed(lambda a: a[None])], 0).reshape(self.shape)

    def held(self) -> "Strided":
        """With a slot. A constant's has each value once, however it is broadcast."""
        if self.dtype not in DTYPES:
            raise ValueError(f"it computes in {self.dtype}")
        if self.slot is not None:
            return self
        values = np.asarray(self.array[*(slice(None if n else 1) for n in self.array.strides), ...])
        if self.dtype != FLOAT:
            if (values.astype(np.int32) != values).any():
                raise ValueError("a constant does not fit 32 bits")
            values = values.astype(np.int32).view(FLOAT)
        made = _step(self, "values", [], values.shape, self.dtype, values=values)
        return made.broadcast_to(self.shape)

    def dense(self) -> Slot:
        """A slot that has just these elements, in this order."""
        x = self.held()
        assert x.slot is not None
        is_whole = x.array.ctypes.data == x.origin and x.size == x.slot.size
        if not (is_whole and x.array.flags.c_contiguous):
            return x.copied().dense()
        return x.slot._replace(shape=x.shape, channel_axis=1)


def _step(
    like: Strided, kind: str, inputs: list[Slot], shape: Shape, dtype: np.dtype, **fields: Any
) -> Strided:
    require_fit(shape)
    if not math.prod(shape):
        raise ValueError("a tensor would be empty")
    slot = like.builder.node(kind, inputs, (math.prod(shape),), FLOAT, **fields)
    return Strided.of(like.builder, slot._replace(shape=shape), dtype)


def _merged(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest axes, each a size and a stride, that reach the same places in the same order."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if size != 1 and axes and axes[-1][1] == size * stride:
            axes[-1] = axes[-1][0] * size, stride
        elif size != 1:
            axes.append((size, stride))
    return axes or [(1, 0)]


def _walking_step(
    kind: str, operands: Sequence[Strided], shape: Shape, dtype: np.dtype, **fields: Any
) -> Strided:
    """A step of runtime/native/ops/float_step.h, which reads each operand where it lies."""
    slots = []
    for position, x in enumerate(x.held() for x in operands):
        axes = _merged(x.shape, x.array.strides)
        fields[f"walk{position}"] = [x.array.ctypes.data - x.origin, *np.ravel(axes)]
        slots.append(x.slot)
    return _step(operands[0], kind, slots, shape, dtype, **fields)


def apply(function: str, *operands: Any, dtype: np.dtype | None = None) -> Strided:
    """One of the native functions, broadcasting. Numbers take the type of the last tensor, and so
    does the result."""
    like = next(x for x in reversed(operands) if isinstance(x, Strided))
    tensors = [x if isinstance(x, Strided) else like.constant(x) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    tensors = [x.broadcast_to(shape) for x in tensors]
    return _walking_step("float_map", tensors, shape, dtype or like.dtype, function=function)


def _named_for(function: str, *operands: Any) -> str:
    first, *others = {x.dtype for x in operands if isinstance(x, Strided)}
    if others:
        raise ValueError("its operands differ in type")
    return function if first == FLOAT else f"whole_{function}"


def arithmetic(function: str, a: Strided, b: Any) -> Strided:
    return wrapped(apply(_named_for(function, a, b), a, b), a.dtype)


def compare(function: str, a: Any, b: Any) -> Strided:
    return apply(_named_for(function, a, b), a, b, dtype=BOOL)


def choose(which: Strided, a: Any, b: Any) -> Strided:
    _named_for("choose", a, b)
    return apply("choose", which, a, b)


def wrapped(x: Strided, dtype: np.dtype) -> Strided:
    """Whole numbers, as a type of 8 or 16 bits would keep them."""
    if dtype.itemsize < 4 and dtype != BOOL:
        lowest, x = int(np.iinfo(dtype).min), replace(x, dtype=INDEX)
        x = apply("and", x - lowest, 256**dtype.itemsize - 1) + lowest
    return replace(x, dtype=dtype)


def cast(x: Strided, dtype: np.dtype) -> Strided:
    if dtype not in DTYPES:
        raise ValueError(f"it casts to {dtype}")
    if x.slot is None:
        return x.constant(x.array.astype(dtype), dtype)
    if dtype == x.dtype:
        return x
    if dtype == BOOL:
        return apply("xor", compare("equal", x, 0), True)
    if dtype == FLOAT:
        return apply("from_whole", x, dtype=FLOAT)
    return wrapped(apply("to_whole", x, dtype=INDEX) if x.dtype == FLOAT else x, dtype)


def join(parts: Sequence[Strided], axis: int) -> Strided:
    axis = normalize_axis_index(axis, parts[0].ndim)
    _named_for("join", *parts)
    parts = [part for part in parts if part.size] or parts
    (before, after), *others = {(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    if others:
        raise ValueError("its inputs differ in shape")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return _walking_step("float_join", parts, shape, parts[0].dtype, rows=math.prod(before))


def take(x: Strided, indices: Strided | np.ndarray, axis: int, by_element: bool = False) -> Strided:
    """As np.take, or as np.take_along_axis."""
    indices = indices if isinstance(indices, Strided) else x.constant(indices, INDEX)
    axis = normalize_axis_index(axis, x.ndim)
    if indices.dtype.kind != "i":
        raise ValueError("its indices are not whole numbers")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = indices.shape if by_element else (*before, *indices.shape, *after)
    fields = {"size": x.shape[axis], "inner": math.prod(after), "elements": by_element}
    return _step(x, "float_take", [x.dense(), indices.dense()], shape, x.dtype, **fields)


def _on_lines(kind: str, x: Strided, width: int, dtype: np.dtype, **fields: Any) -> Strided:
    """Makes `width` elements of each line along the last axis."""
    x = x.held()
    fields |= {"length": x.shape[-1], "step": x.array.strides[-1]}
    return _walking_step(kind, [x.cut(-1, 1)], (*x.shape[:-1], width), dtype, **fields)


def reduce(function: str, x: Strided, axes: Sequence[int]) -> Strided:
    """Combines along those axes, which keep a size of 1."""
    axes = sorted(normalize_axis_tuple(tuple(axes), x.ndim))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    x = x.held().transpose(*kept, *axes) if axes else x
    while x.size > math.prod(shape):
        lines = _merged(x.shape[len(kept) :], x.array.strides[len(kept) :])
        x = x.reshape(*x.shape[: len(kept)], *(size for size, _ in lines))
        x = _on_lines("float_reduce", x, 1, x.dtype, function=_named_for(function, x))
    return x.reshape(shape)


def highest(x: Strided, axis: int, count: int) -> Strided:
    """The places of the highest floats along an axis, from the highest down."""
    lines = floats(x).swapaxes(axis, -1)
    if count == 1:
        return _on_lines("float_reduce", lines, 1, INDEX, function="argmax").swapaxes(axis, -1)
    return _on_lines("float_top", lines, count, INDEX).swapaxes(axis, -1)


def product(left: Strided, right: Strided, columns: Shape) -> Strided:
    """`left` is [..., rows, depth]. `right` has the elements of [..., depth, *columns] in order."""
    *_, rows, depth = left.shape
    sizes = {"rows": rows, "depth": depth, "columns": math.prod(columns)}
    shape = (*left.shape[:-1], *columns)
    return _walking_step("float_product", [floats(left), floats(right)], shape, FLOAT, **sizes)


def floats(x: Strided) -> Strided:
    if x.dtype != FLOAT:
        raise ValueError(f"it computes in {x.dtype}")
    return x
