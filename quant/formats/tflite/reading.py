"""What an operator's translation sees: its operands as ONNX values, in real numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.graph.encoding import INT32, Encoding
from ....runtime.graph.nodes import constant_of
from ....runtime.graph.operators import is_layer
from ....runtime.graph.qdq import DQ, Q
from ..common.limits import MAX_OPERANDS, check_count
from ..common.shaped_builder import ShapedBuilder
from .network import Operator, Tensor
from .schema import ENUMS, OPTION_FIELDS


class Values:
    """The ONNX value of each tensor: as it is stored, and dequantized."""

    def __init__(self, builder: ShapedBuilder) -> None:
        self.builder = builder
        self._stored: dict[Tensor, ir.Value] = {}
        self._real: dict[Tensor, ir.Value] = {}
        self._reordered: dict[tuple[Tensor, tuple[int, ...]], ir.Value] = {}
        # Results that only spell a constant differently (DEQUANTIZE, DENSIFY), and that constant.
        self.aliases: dict[Tensor, Tensor] = {}

    def define(self, tensor: Tensor, value: ir.Value) -> None:
        if tensor in self._stored:
            raise ValueError(f"'{tensor.name}' is produced twice")
        self._stored[tensor] = value

    def stored(self, tensor: Tensor) -> ir.Value:
        if tensor in self.aliases:
            return self.real(self.aliases[tensor])
        if tensor not in self._stored:
            if tensor.data is None:
                raise ModelError(
                    f"'{tensor.name}' has no values: it is not a constant, an input or an "
                    "earlier result. Export the model again."
                )
            self._stored[tensor] = self.builder.constant(tensor.data, tensor.name)
        return self._stored[tensor]

    def real(self, tensor: Tensor) -> ir.Value:
        if tensor not in self._real:
            value = self.stored(tensor)
            if tensor.encoding is not None:
                value = self.convert(DQ, value, tensor.encoding, f"{tensor.name}_real")
            self._real[tensor] = value
        return self._real[tensor]

    def reordered(self, tensor: Tensor, perm: tuple[int, ...]) -> ir.Value:
        """A constant, dequantized, with its axes in another order."""
        if (tensor, perm) not in self._reordered:
            assert tensor.data is not None
            encoding = tensor.encoding
            if encoding and encoding.axis is not None:
                encoding = replace(encoding, axis=perm.index(encoding.axis))
            moved = replace(tensor, data=tensor.data.transpose(perm), encoding=encoding)
            self._reordered[tensor, perm] = self.real(moved)
        return self._reordered[tensor, perm]

    def convert(self, op_type: str, value: ir.Value, encoding: Encoding, name: str) -> ir.Value:
        """QuantizeLinear or DequantizeLinear."""
        self.builder.allow(encoding)
        scale = self.builder.constant(encoding.scale, f"{name}_scale")
        zero = self.builder.constant(encoding.zero_point, f"{name}_zero_point", encoding.dtype)
        return self.builder.op(op_type, value, scale, zero, name=name, axis=encoding.axis)


class TfliteReading:
    """One operator being translated. Indexing gives an input, dequantized."""

    def __init__(self, values: Values, operator: Operator) -> None:
        self.values, self.operator, self.builder = values, operator, values.builder
        self.result = operator.outputs[0]

    def __getitem__(self, index: int) -> ir.Value:
        return self.values.real(self.tensor(index))

    def all_inputs(self) -> list[ir.Value]:
        return [self[index] for index in range(len(self.operator.inputs))]

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        if tensor is None:
            raise ValueError(f"it has no input {index}")
        return self.values.aliases.get(tensor, tensor)

    def option(self, name: str) -> Any:
        field = OPTION_FIELDS[name]
        default = () if field.is_vector else ENUMS.get(field.type, {}).get(0, field.default)
        value = self.operator.options.get(name, default)
        if field.type in ENUMS and not isinstance(value, str):
            raise ValueError(f"its {name} is {value}")
        return [int(item) for item in value] if field.is_vector else value

    def positive(self, *names: str) -> list[int]:
        numbers = [self.option(name) for name in names]
        if min(numbers) < 1:
            raise ValueError(f"its {' and '.join(names)} must be positive, not {numbers}")
        return numbers

    def is_constant(self, index: int) -> bool:
        return constant_of(self.values.stored(self.tensor(index))) is not None

    def ints(self, index: int) -> list[int]:
        """An input that must be a constant, flattened."""
        array = constant_of(self.values.stored(self.tensor(index)))
        if array is None:
            raise ModelError(
                f"its input '{self.tensor(index).name}' is supported only as a constant. "
                "Export the model with fixed shapes."
            )
        check_count(array.size, f"numbers in its input {index}", MAX_OPERANDS)
        return [int(number) for number in array.flat]

    def int64(self, index: int) -> ir.Value:
        return self.builder.cast(self[index], ir.DataType.INT64)

    def weights(self, index: int, perm: Sequence[int]) -> ir.Value:
        """An input with its axes reordered. A constant stays a constant, and keeps its encoding."""
        tensor = self.tensor(index)
        if tensor.data is None:
            return self.builder.transpose(self[index], perm)
        return self.values.reordered(tensor, tuple(perm))

    def bias(self, index: int, data: int, weights: int) -> ir.Value | None:
        if not self.has(index):
            return None
        tensor, x, w = self.tensor(index), self.tensor(data).encoding, self.tensor(weights).encoding
        if tensor.dtype == np.int64 and tensor.data is not None and x and w:
            return self.values.real(_as_int32(tensor.name, tensor.data.ravel(), x.scale * w.scale))
        bias = self[index]
        if len(tensor.shape) != 1:  # the kernels count its elements and ignore its shape
            bias = self.builder.reshape(bias, [-1])
        if tensor.dtype == np.int32 and x is not None and w is not None:
            scale = np.asarray(x.scale * w.scale)
            encoding = Encoding(scale, 0, INT32, 0 if scale.ndim else None)
            return self.values.convert(DQ, bias, encoding, f"{tensor.name}_real")
        return bias

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """The node that does the operator's work, which takes the name of its result."""
        given = inputs[:-1] if inputs[-1] is None else inputs
        node = self.builder.node(op_type, given, self.result.name, **attributes)
        if is_layer(node):
            node.name = self.operator.name or node.name
        return node.outputs[0]

    def channels_first(self, index: int) -> ir.Value:
        return self.builder.transpose(self[index], (0, 3, 1, 2))

    def channels_last(self, value: ir.Value) -> ir.Value:
        return self.builder.transpose(value, (0, 2, 3, 1))

    def activated(self, value: ir.Value, activation: str = "") -> ir.Value:
        """`value` after `activation`: by default, the one that is fused into the operator."""
        activation = activation or self.option("activation")
        name = f"{self.result.name}_{activation.lower()}"
        if activation in CLAMPS:
            limits = (self.builder.like(value, limit) for limit in CLAMPS[activation])
            return self.builder.op("Clip", value, *limits, name=name)
        if activation in ("RELU", "TANH"):
            return self.builder.op(activation.title(), value, name=name)
        if activation != "NONE":
            raise ModelError(f"the fused activation {activation} is not supported. Unfuse it.")
        return value

    def rounded_like(self, value: ir.Value, tensor: Tensor) -> ir.Value:
        """`value` rounded to `tensor`'s encoding, so that each new node lies between DQ and Q."""
        if tensor.encoding is not None:
            for op_type in (Q, DQ):
                value = self.values.convert(op_type, value, tensor.encoding, f"{tensor.name}_step")
        return value


def _as_int32(name: str, steps: np.ndarray, scale: np.ndarray) -> Tensor:
    """An int64 bias, which DQ does not take. A channel that does not fit gets coarser steps.
    A float would not do: onnxruntime rounds it to int32 itself, and overflows."""
    coarser = 2.0 ** np.maximum(np.frexp(steps)[1] - 30, 0)
    codes = np.rint(steps / coarser).astype(INT32)
    return Tensor(name, INT32, codes.shape, codes, Encoding(scale * coarser, 0, INT32, 0))


CLAMPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}

# Returns the operator's results in real numbers; none if it has defined them as aliases.
Translation = Callable[[TfliteReading], ir.Value | Sequence[ir.Value]]
