"""The state of a graph on its way to TFLite: where each ONNX value is, and in what form."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ....runtime.graph.clamps import clamp_of, quantizer_after
from ....runtime.graph.encoding import INT32, Encoding, QuantizedArray
from ....runtime.graph.nodes import constant_of, name_of, sole_consumer
from ....runtime.graph.qdq import activation_encoding_in, as_wide, is_wide
from ...common.operator_sets import OperatorSet
from ..common.limits import MAX_MADE_BYTES
from .encodings import kernel_encoding_in
from .network import Operator, Tensor

Perm = tuple[int, ...]
NHWC = (0, 2, 3, 1)
FLOAT = np.dtype("f4")
REFUSED = ""  # the kind of an operator that stands for one that cannot be written
_FUSED = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_EXTREMES = ("MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN")
# What LiteRT's kernels compute on, besides float32 and quantized tensors. Some abort on the rest.
_OTHER_TYPES = {
    **dict.fromkeys(("ADD", "MUL", *_COMPARISONS), "int16 int32 int64"),
    **dict.fromkeys((*_EXTREMES, "REDUCE_PROD"), "int8 uint8 int16 int32 int64"),
    **dict.fromkeys(("SUB", "SUM", "MEAN"), "int32 int64"),
    **dict.fromkeys(("DIV", "POW"), "int32"),
    "ABS": "int16 int32",
    "NEG": "int8 int16 int32 int64",
    "SIGN": "int32 float64",
}


class UnwritableError(Exception):
    """TFLite has no form of this node. The message says what stands in the way."""


class Placed(NamedTuple):
    """`tensor` holds a value with its axes in the order `perm`, so a Transpose costs nothing."""

    tensor: Tensor
    perm: Perm


def dims(value: ir.Value | None) -> list[int]:
    if value is None or value.shape is None or not value.shape.is_static():
        raise UnwritableError("one of its sizes is known only at run time")
    return list(value.shape.numpy())


def check_type(kind: str, x: Tensor) -> None:
    is_usual = x.encoding is not None or x.dtype in (FLOAT, np.bool_)
    if not is_usual and x.dtype.name not in _OTHER_TYPES.get(kind, "").split():
        raise UnwritableError(f"it computes on {x.dtype}")


def in_order(rank: int) -> Perm:
    return tuple(range(rank))


def ints(values: Any) -> Tensor:
    return constant(np.asarray(values, INT32))


def constant(array: np.ndarray, name: str = "", encoding: Encoding | None = None) -> Tensor:
    return Tensor(name, array.dtype, array.shape, array, encoding)


def rounded_constant(array: np.ndarray | np.floating, encoding: Encoding) -> Tensor:
    return constant(encoding.quantize(array), encoding=encoding)


class TfliteWriting:
    def __init__(self, target: OperatorSet) -> None:
        self.target = target
        self.operators: list[Operator] = []
        self.placed: dict[ir.Value, Placed] = {}
        self.codes: dict[ir.Value, QuantizedArray] = {}
        self.feature_orders: dict[ir.Node, np.ndarray] = {}  # of dense layers that read NHWC
        self.fused: set[ir.Node | None] = set()  # into the operator before them
        self.refused: set[ir.Value] = set()
        self.name = ""  # of the value being written
        self._conversions: dict[tuple[Any, ...], Tensor] = {}
        self._floors: dict[Tensor, float] = {}  # what a tensor is known not to fall below
        self._reserved = 0

    def reserve(self, size: int) -> None:
        """Ahead of making `size` bytes that the model does not store."""
        if self._reserved + size > MAX_MADE_BYTES:
            raise UnwritableError(
                f"it needs {size:,} bytes of indices or zero weights, and the limit for a model "
                f"is {MAX_MADE_BYTES:,}"
            )
        self._reserved += size

    def op(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        encoding: Encoding | None = None,
        dtype: np.dtype | None = None,
        **options: Any,
    ) -> Tensor:
        """The result of a new operator: codes if it has an `encoding`, and by default float."""
        dtype = encoding.dtype if encoding else FLOAT if dtype is None else dtype
        result = Tensor(self.name, dtype, list(shape), None, encoding)
        self.operators.append(Operator(kind, inputs, [result], options))
        if options.get("activation") in ("RELU", "RELU6"):
            self._floors[result] = 0
        return result

    def move(
        self, kind: str, x: Tensor, shape: Sequence[int], *more: Tensor, **options: Any
    ) -> Tensor:
        """An operator whose result has the type and encoding of its input."""
        y = self.op(kind, [x, *more], shape, x.encoding, x.dtype, **options)
        if x in self._floors and kind not in ("MINIMUM", "PADV2"):
            self._floors[y] = self._floors[x]
        return y

    def saturated(self, x: Tensor, low: float, high: float) -> Tensor:
        """`x` within a range that holds zero, and that may end short of its encoding's."""
        assert x.encoding is not None
        reach = max(-low, high) - 2 * x.encoding.scale
        if high < reach:
            x = self.move("MINIMUM", x, x.shape, rounded_constant(np.float32(high), x.encoding))
        elif low > max(-reach, self._floors.get(x, -math.inf)):
            x = self.move("MAXIMUM", x, x.shape, rounded_constant(np.float32(low), x.encoding))
            self._floors[x] = low
        return x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if list(x.shape) == list(shape):
            return x
        return self.move("RESHAPE", x, shape, ints(shape), new_shape=list(shape))

    def cast(self, x: Tensor, dtype: np.dtype) -> Tensor:
        """Of codes, it takes the plain integers."""
        return x if x.dtype == dtype else self.op("CAST", [x], x.shape, None, dtype)

    def gather(self, x: Tensor, indices: np.ndarray, axis: int) -> Tensor:
        shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
        return self.move("GATHER", x, shape, ints(indices), axis=axis)

    def look_up(self, table: Tensor, x: Tensor, lowest: int = 0) -> Tensor:
        """The entry for each code of `x`. The table starts at the code `lowest`."""
        places = self.cast(x, INT32)
        places = self.move("ADD", places, x.shape, ints(-lowest)) if lowest else places
        return self.move("GATHER", table, x.shape, places)

    def converted(self, x: Tensor, encoding: Encoding | None) -> Tensor:
        """`x` requantized to `encoding`, or dequantized if that is None."""
        if x.encoding == encoding:
            return x
        kind = "QUANTIZE" if encoding else "DEQUANTIZE"
        return self._once((x, encoding), lambda: self.op(kind, [x], x.shape, encoding))

    def arranged(self, placed: Placed, perm: Sequence[int]) -> Tensor:
        """The value with its axes in the order `perm`."""
        x, order = placed.tensor, [placed.perm.index(axis) for axis in perm]
        shape, long = [x.shape[axis] for axis in order], [a for a in order if x.shape[a] != 1]
        if long == sorted(long):
            return self._once((x, *order), lambda: self.reshape(x, shape))
        return self._once((x, *order), lambda: self.move("TRANSPOSE", x, shape, ints(order)))

    def with_last(self, placed: Placed, axis: int) -> Placed:
        """For an operator that works only on the last axis."""
        perm = (*(other for other in placed.perm if other != axis), axis)
        return Placed(self.arranged(placed, perm), perm)

    def _once(self, key: tuple[Any, ...], make: Callable[[], Tensor]) -> Tensor:
        if key not in self._conversions:
            self._conversions[key] = make()
        return self._conversions[key]

    def array(self, value: ir.Value | None) -> np.ndarray | None:
        """A constant, dequantized."""
        if value is not None and value in self.codes:
            return self.codes[value].centred() * self.codes[value].scale.astype(np.float64)
        return constant_of(value)

    def numbers(self, value: ir.Value | None) -> list[int]:
        """A constant list, which a model may give as a scalar if it has one element."""
        return self.required(value).ravel().tolist()

    def required(self, value: ir.Value | None) -> np.ndarray:
        if (array := self.array(value)) is None:
            raise UnwritableError(f"its operand '{value and value.name}' is not a constant")
        return array

    def stored(self, value: ir.Value | None) -> Placed:
        """A value as it is held: as codes if it has been rounded."""
        assert value is not None
        if (array := self.array(value)) is None:
            return self.placed[value]
        array = array.astype(FLOAT) if array.dtype.kind == "f" else array
        return Placed(constant(array, name_of(value)), in_order(array.ndim))

    def real(self, value: ir.Value | None) -> Placed:
        x, perm = self.stored(value)
        if x.encoding and value and value.dtype and value.dtype.is_integer():
            raise UnwritableError("it computes on quantized codes as plain integers")
        return Placed(self.converted(x, None), perm)

    def encoding_after(
        self,
        node: ir.Node,
        operands: int | None = 1,
        last: ir.Node | None = None,
        wide: bool = False,
    ) -> Encoding | None:
        """The encoding of the node's result if it can run on integers. For that, its first
        `operands` inputs (None for all) must be quantized, and a Q must read its result.
        `last` is a node fused into it, whose result counts instead.

        A kernel has one type, so it gets 16 bits if its result or any operand has them, or if
        it is `wide`. Only then may a constant be one that nothing has rounded yet."""
        quantizer = quantizer_after((last or node).outputs[0])
        computed = [value for value in node.inputs[:operands] if self.array(value) is None]
        found = [self.stored(value).tensor.encoding for value in computed]
        if not found or None in found or (encoding := kernel_encoding_in(quantizer)) is None:
            return None  # constants are held as floats, until they meet a quantized tensor
        encoding = as_wide(encoding) if wide or any(map(is_wide, found)) else encoding
        is_rounded = all(v in computed or v in self.codes for v in node.inputs[:operands])
        return encoding if is_rounded or is_wide(encoding) else None

    def operand(self, value: ir.Value | None, encoding: Encoding | None) -> Placed:
        """`value` for a node that runs on integers if its result has an `encoding`."""
        if encoding is None:
            return self.real(value)
        x, perm = self.stored(value)
        if x.encoding and is_wide(encoding):
            x = self.converted(x, as_wide(x.encoding))
        return Placed(x, perm)

    def source(self, node: ir.Node, encoding: Encoding | None) -> Placed:
        return self.operand(node.inputs[0], encoding)

    def fuse_activation(self, node: ir.Node) -> tuple[ir.Value, str]:
        """The value that an operator with a fused activation can compute, and that activation."""
        clamp = sole_consumer(node.outputs[0])
        if (encoding := activation_encoding_in(clamp)) and is_wide(encoding):
            # An unsigned range stands for a Relu, which int16's saturation would not do.
            return node.outputs[0], "NONE" if encoding.range[0] else "RELU"
        if clamp is None or (bounds := clamp_of(clamp)) not in _FUSED or bounds is None:
            return node.outputs[0], "NONE"
        self.name = name_of(clamp.outputs[0])
        return clamp.outputs[0], _FUSED[bounds]


NodeWriter = Callable[[TfliteWriting, ir.Node], None]
