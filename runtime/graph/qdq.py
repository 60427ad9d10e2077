"""Reads and writes QuantizeLinear (Q) and DequantizeLinear (DQ) nodes."""

import numpy as np
import onnx_ir as ir
from numpy.lib.array_utils import normalize_axis_index

from .building import Builder
from .encoding import INT8, SMALLEST_SCALE, UINT8, Encoding, QuantizedArray, code_range
from .nodes import attribute, constant_of, is_op, made_by, name_of, operand

Q, DQ = "QuantizeLinear", "DequantizeLinear"
UINT16, INT16 = np.dtype("u2"), np.dtype("i2")
WIDE_OPSET, WIDE_IR_VERSION = 21, 10  # the first in which Q and DQ take 16 bits
WIDE_UNIT = Encoding(2**-15, 0, INT16)  # the only one that TFLite gives Sigmoid, Tanh and Softmax


def is_wide(encoding: Encoding | None) -> bool:
    return encoding is not None and encoding.dtype in (INT16, UINT16)


def symmetric(low: float, high: float) -> Encoding:
    """The int16 encoding with a zero point of 0 that reaches both ends."""
    return Encoding(max(max(-low, high) / code_range(INT16)[1], SMALLEST_SCALE), 0, INT16)


def as_wide(encoding: Encoding) -> Encoding:
    """A 16-bit encoding that has a code for each level of `encoding`."""
    return encoding if is_wide(encoding) else Encoding(encoding.scale / 128, 0, INT16)


def folded_constant(value: ir.Value | None) -> np.ndarray | None:
    """A value's array, if it is a constant, or one that is only quantized or dequantized."""
    if node := made_by(value, "Identity"):
        return folded_constant(operand(node, 0))
    if stored := quantized_constant(value):
        return stored.dequantized()
    if (node := made_by(value, Q)) and (real := folded_constant(operand(node, 0))) is not None:
        encoding = _fitting_encoding(node, real)
        return encoding and encoding.quantize(real)
    return constant_of(value)


def integers(value: ir.Value | None) -> tuple[int, ...] | None:
    array = folded_constant(value)
    return None if array is None else tuple(int(n) for n in array.ravel())


def quantized_constant(value: ir.Value | None) -> QuantizedArray | None:
    """The codes behind a value that is a dequantized constant."""
    node = made_by(value, DQ)
    if node is None or (codes := folded_constant(operand(node, 0))) is None:
        return None
    encoding = _fitting_encoding(node, codes)
    return encoding and QuantizedArray(codes, *encoding.broadcast(codes.ndim))


def encoding_in(node: ir.Node) -> Encoding | None:
    """That of a Q or a DQ, if it is constant, to integers from float32, and not per block."""
    scale, zero_point = folded_constant(operand(node, 1)), _zero_point(node)
    if scale is None or zero_point is None or scale.dtype != np.float32:
        return None
    if attribute(node, "block_size") or "int" not in zero_point.dtype.name:
        return None
    if node.op_type == DQ and attribute(node, "output_dtype") not in (None, 0, ir.DataType.FLOAT):
        return None
    axis = None if scale.size == 1 else attribute(node, "axis", 1)
    return Encoding(scale.ravel(), zero_point.ravel(), zero_point.dtype, axis)


def byte_encoding_in(node: ir.Node | None) -> Encoding | None:
    """That of a Q or a DQ, if it has 8 bits and one scale."""
    encoding = encoding_in(node) if node and is_op(node, Q, DQ) else None
    is_plain = encoding and encoding.axis is None and encoding.dtype in (INT8, UINT8)
    return encoding if is_plain else None


def activation_encoding_in(node: ir.Node | None) -> Encoding | None:
    """That of a Q or a DQ, if it has 8 or 16 bits and one scale."""
    encoding = encoding_in(node) if node and is_op(node, Q, DQ) else None
    is_plain = encoding and encoding.axis is None and encoding.dtype in (INT8, UINT8, INT16, UINT16)
    return encoding if is_plain else None


def encoding_of(value: ir.Value | None) -> Encoding | None:
    """The 8-bit or 16-bit encoding of a tensor that is dequantized at run time."""
    maker = made_by(value, DQ)
    return activation_encoding_in(maker) if maker and constant_of(maker.inputs[0]) is None else None


def is_quantized(model: ir.Model) -> bool:
    return any(
        node.op_type in (Q, DQ, "DynamicQuantizeLinear", "QGemm")
        or node.op_type.startswith("QLinear")
        or node.op_type.endswith("Integer")
        for node in model.graph.all_nodes()
    )


def _zero_point(node: ir.Node) -> np.ndarray | None:
    """One that is left out is zero, in the type of the codes."""
    if (given := operand(node, 2)) is not None:
        return folded_constant(given)
    source = operand(node, 0)
    if node.op_type == Q:
        dtype = ir.DataType(attribute(node, "output_dtype") or ir.DataType.UINT8)
        return np.zeros((), dtype.numpy())
    if quantizer := made_by(source, Q):
        like = _zero_point(quantizer)
    elif source is not None and source.dtype is not None:
        like = source.dtype.numpy()
    else:
        like = folded_constant(source)
    return None if like is None else np.zeros((), getattr(like, "dtype", like))


def _fitting_encoding(node: ir.Node, array: np.ndarray) -> Encoding | None:
    encoding = encoding_in(node)
    if encoding and encoding.axis is not None:
        channels = array.shape[normalize_axis_index(encoding.axis, array.ndim)]
        if encoding.scale.size != channels:
            raise ValueError(f"{encoding.scale.size} scales are given for {channels} channels")
    return encoding


def encoding_operands(builder: Builder, encoding: Encoding, name: str) -> list[ir.Value]:
    """The scale and the zero point as constants, which any number of Q and DQ may share."""
    scale = builder.constant(encoding.scale, f"{name}.scale")
    return [scale, builder.constant(encoding.zero_point, f"{name}.zero_point", encoding.dtype)]


def rounded_copy(builder: Builder, value: ir.Value, operands: list[ir.Value]) -> ir.Value:
    """`value` after a new Q and DQ."""
    name = name_of(value)
    codes = builder.op(Q, value, *operands, name=f"{name}.codes")
    rounded = builder.op(DQ, codes, *operands, name=f"{name}.rounded")
    codes.shape, codes.dtype = value.shape, operands[1].dtype or ir.DataType.UINT8
    rounded.shape, rounded.dtype = value.shape, ir.DataType.FLOAT
    return rounded
