"""Reads the constants of a QDQ graph: scales, zero points and quantized weights."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.lib.array_utils import normalize_axis_index

from ..arithmetic import Grid
from ..nodes import operand


class QuantizedConstant(NamedTuple):
    """(codes - zero) * scale. `scale` and `zero` have the rank of `codes`."""

    codes: np.ndarray
    scale: np.ndarray
    zero: np.ndarray


def is_standard(node: ir.Node) -> bool:
    return node.domain in ("", "ai.onnx")


def producer(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == op_type and is_standard(node) else None


def constant(value: ir.Value | None) -> np.ndarray | None:
    """A value's array, if it is a constant, or one that is only quantized or dequantized."""
    if value is None:
        return None
    if value.is_initializer():
        return None if value.const_value is None else value.const_value.numpy()
    if node := producer(value, "Identity"):
        return constant(operand(node, 0))
    if stored := quantized_constant(value):
        return (stored.codes.astype(np.int64) - stored.zero).astype(np.float32) * stored.scale
    if (node := producer(value, "QuantizeLinear")) and (parts := _constant_operands(node)):
        real, scale, zero = parts
        if operand(node, 2) is None or zero.dtype not in (np.int8, np.uint8):
            return None
        limits = np.iinfo(zero.dtype)
        return (np.rint(real / scale) + zero).clip(limits.min, limits.max).astype(zero.dtype)
    if producer(value, "Constant"):
        tensor = ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()
    return None


def integers(value: ir.Value | None) -> tuple[int, ...] | None:
    array = constant(value)
    return None if array is None else tuple(int(n) for n in array.ravel())


def quantized_constant(value: ir.Value | None) -> QuantizedConstant | None:
    node = producer(value, "DequantizeLinear")
    parts = node and _constant_operands(node)
    if not parts or parts[0].dtype not in (np.int8, np.uint8, np.int32):
        return None
    return QuantizedConstant(*parts)


def grid_of(node: ir.Node) -> tuple[Grid, bool] | None:
    """The one 8-bit grid of a QuantizeLinear or DequantizeLinear, and whether it is int8."""
    scale, zero = constant(operand(node, 1)), constant(operand(node, 2))
    if operand(node, 2) is None:
        zero = _default_zero(node)
    if scale is None or zero is None or scale.size != 1 or scale.dtype != np.float32:
        return None
    if zero.dtype not in (np.int8, np.uint8):
        return None
    if node.op_type == "DequantizeLinear" and _output_type(node) not in (None, ir.DataType.FLOAT):
        return None
    if not 0 < scale.item() < np.inf:
        raise ValueError(f"'{node.outputs[0].name}' has a scale of {scale.item()}")
    signed = zero.dtype == np.int8
    return Grid(np.float32(scale.item()), zero.item() + 128 * signed), signed


def _output_type(node: ir.Node) -> ir.DataType | None:
    code = node.attributes.get_int("output_dtype", 0)
    return ir.DataType(code) if code else None


def _default_zero(node: ir.Node) -> np.ndarray | None:
    if node.op_type == "QuantizeLinear":
        return np.zeros((), (_output_type(node) or ir.DataType.UINT8).numpy())
    source = operand(node, 0)
    if quantizer := producer(source, "QuantizeLinear"):
        zero = (
            constant(operand(quantizer, 2)) if operand(quantizer, 2) else _default_zero(quantizer)
        )
    elif source is not None and source.dtype is not None:
        return np.zeros((), source.dtype.numpy())
    else:
        zero = constant(source)
    return None if zero is None else np.zeros((), zero.dtype)


def _constant_operands(node: ir.Node) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    data = constant(operand(node, 0))
    if data is None or node.attributes.get_int("block_size", 0):
        return None
    scale = constant(operand(node, 1))
    zero = constant(operand(node, 2)) if operand(node, 2) else np.zeros((), data.dtype)
    if scale is None or zero is None or scale.dtype != np.float32:
        return None
    along = [1] * data.ndim
    if scale.size > 1:
        axis = normalize_axis_index(node.attributes.get_int("axis", 1), data.ndim)
        if scale.size != data.shape[axis]:
            raise ValueError(f"{scale.size} scales are given for {data.shape[axis]} channels")
        along[axis] = -1
    return data, scale.reshape(along), zero.reshape(along)
