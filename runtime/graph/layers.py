"""The weights of every kind of layer in one arrangement, and the Add that is its bias."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from .building import Builder
from .nodes import attribute, constant_of, is_op, name_of, operand, other_operand, sole_consumer
from .qdq import folded_constant, quantized_constant
from .shapes import rank_of


@dataclass(frozen=True)
class Weights:
    """`filters` is [group, output in group, input in group, *kernel]; `bias` is per output."""

    filters: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, layer: ir.Node) -> Self | None:
        """Those of a Conv, ConvTranspose, Gemm or MatMul, if they are float32 constants. A
        MatMul's bias is in the Add after it."""
        stored, bias = constant_of(operand(layer, 1)), constant_of(operand(layer, 2))
        groups = attribute(layer, "group", 1)
        if stored is None or stored.dtype != np.float32 or stored.size == 0:
            return None
        if layer.op_type in ("Gemm", "MatMul"):
            plain = all(attribute(layer, key, 1) == 1 for key in ("alpha", "beta"))
            if stored.ndim != 2 or not plain or attribute(layer, "transA", 0):
                return None
        elif stored.ndim < 3 or groups < 1 or len(stored) % groups:
            return None
        filters = stored.reshape(groups, -1, *stored.shape[1:])
        if stores_inputs_first(layer):
            filters = filters.swapaxes(1, 2)
        outputs = groups * filters.shape[1]
        if add := matmul_bias_add(layer):
            bias = folded_constant(other_operand(add, layer.outputs[0]))
            bias = None if bias is None else np.broadcast_to(bias.ravel(), outputs)
        elif operand(layer, 2) is None:
            bias = np.zeros(outputs, np.float32)
        return cls(filters, bias) if bias is not None and bias.shape == (outputs,) else None

    @property
    def rows(self) -> np.ndarray:
        """[group, output in group, weight], the weights of a row in (input, *kernel) order."""
        return self.filters.reshape(*self.filters.shape[:2], -1)

    def scaled(self, inputs: np.ndarray | None = None, outputs: np.ndarray | None = None) -> Self:
        """With the weights of each input channel, and of each output and its bias, multiplied."""
        groups, filters, bias = len(self.filters), self.filters, self.bias
        kernel = (1,) * (filters.ndim - 3)
        if inputs is not None:
            filters = filters * inputs.astype(np.float32).reshape(groups, 1, -1, *kernel)
        if outputs is not None:
            filters = filters * outputs.astype(np.float32).reshape(groups, -1, 1, *kernel)
            bias = (bias * outputs).astype(np.float32)
        return replace(self, filters=filters, bias=bias)

    def with_input_offset(self, offsets: np.ndarray) -> Self:
        """The same layer, for input channels that have lost `offsets`. It must not pad."""
        returned = self.scaled(offsets).rows.sum(axis=2, dtype=np.float64).ravel()
        return self.with_bias(self.bias + returned)

    def with_bias(self, bias: np.ndarray) -> Self:
        return replace(self, bias=bias.astype(np.float32))

    def store(self, layer: ir.Node, builder: Builder) -> None:
        """Make these the weights of `layer`. Its old ones may be shared, so they stay."""
        name = name_of(layer)
        weight = builder.constant(as_stored(layer, self.filters), f"{name}.weight")
        layer.replace_input_with(1, weight)
        self.store_bias(layer, builder)

    def store_bias(self, layer: ir.Node, builder: Builder) -> None:
        if layer.op_type != "MatMul":
            layer.resize_inputs(3)
            layer.replace_input_with(2, builder.constant(self.bias, f"{name_of(layer)}.bias"))
        else:
            store_matmul_bias(layer, self.bias, builder)


def stores_inputs_first(layer: ir.Node) -> bool:
    return layer.op_type != "Conv" and not attribute(layer, "transB", 0)


def pads_input(layer: ir.Node) -> bool:
    is_padded = any(attribute(layer, "pads", ())) or "SAME" in attribute(layer, "auto_pad", "")
    return is_padded or is_op(layer, "ConvTranspose")


def as_stored(layer: ir.Node, filters: np.ndarray) -> np.ndarray:
    """`Weights.filters` in the arrangement that ONNX gives this layer."""
    if stores_inputs_first(layer):
        filters = filters.swapaxes(1, 2)
    return filters.reshape(-1, *filters.shape[2:])


def is_per_channel(array: np.ndarray | None, channels: int, rank: int | None, axis: int) -> bool:
    """Whether `array` broadcasts to a tensor of `rank` as one number, or as one per channel."""
    if array is None or array.ndim > (rank or 1):
        return False
    aligned = (1,) * ((rank or 1) - array.ndim) + array.shape
    return array.size == 1 or array.size == aligned[axis] == channels


def bias_add(layer: ir.Node, channels: int, rank: int | None, axis: int) -> ir.Node | None:
    """The Add of a constant per channel that alone reads a layer's output."""
    add = sole_consumer(layer.outputs[0])
    if add is None or not is_op(add, "Add"):
        return None
    bias = folded_constant(other_operand(add, layer.outputs[0]))
    return add if is_per_channel(bias, channels, rank, axis) else None


def matmul_bias_add(layer: ir.Node | None) -> ir.Node | None:
    """A MatMul has no input for a bias. With this Add, it runs as one layer."""
    if layer is None or not is_op(layer, "MatMul"):
        return None
    stored = quantized_constant(layer.inputs[1])
    weights = stored.codes if stored else constant_of(layer.inputs[1])
    if weights is None or weights.ndim != 2:
        return None
    return bias_add(layer, weights.shape[1], rank_of(layer.inputs[0]), -1)


def store_matmul_bias(layer: ir.Node, bias: np.ndarray, builder: Builder) -> None:
    """A layer that has no Add gets one, which takes over its result's name."""
    add, product = matmul_bias_add(layer), layer.outputs[0]
    if add is None and not bias.any():
        return
    constant = builder.constant(bias, f"{name_of(layer)}.bias", np.float32)
    if add is None:
        builder.follow(product, "Add", constant, name=f"{name_of(layer)}.add")
    else:
        add.replace_input_with(int(add.inputs[0] is product), constant)
