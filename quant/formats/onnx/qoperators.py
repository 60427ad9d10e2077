"""Operators on integers (QLinearConv and its kin) as float ones between QDQ pairs."""

import itertools

import numpy as np
import onnx_ir as ir

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of, operand
from ....runtime.graph.qdq import DQ, Q
from ....runtime.graph.shapes import rank_of
from .fused import MICROSOFT, channels_first, channels_last, image_rank
from .rewriting import Rule, restate

Operands = tuple[ir.Value | None, ...]  # integers, their scale and their zero point

_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVERS = (*_RESHAPES, "MaxPool", "Resize", "Slice", "Split", "Transpose")


def _convert(builder: Builder, op_type: str, operands: Operands, axis: int = 0) -> ir.Value:
    """A QuantizeLinear or a DequantizeLinear."""
    x, scale, zero = (*operands, None, None)[:3]
    if x is None or scale is None:
        raise ValueError("an input or a scale is missing")
    scales, zeros = constant_of(scale), constant_of(zero)
    if scales is not None and zeros is not None:
        # These operators broadcast the two. A QDQ pair takes two numbers, or two equal lists.
        shape = np.broadcast_shapes(scales.shape, zeros.shape)
        plain = tuple(size for size in shape if size != 1)
        if len(shape) > 1 and plain:
            axis = shape.index(plain[0]) - len(shape)
        if not scales.shape == zeros.shape == plain:
            scale, zero = (
                builder.constant(np.broadcast_to(array, shape).reshape(plain), name_of(value))
                for array, value in ((scales, scale), (zeros, zero))
            )
    name = f"{name_of(x)}/{op_type}"
    return builder.op(op_type, x, scale, zero, name=name, axis=axis if rank_of(scale) else None)


def _real(builder: Builder, operands: Operands, axis: int = 0) -> ir.Value:
    return _convert(builder, DQ, operands, axis)


def _quantized(
    builder: Builder, x: ir.Value, encoding: Operands, like: ir.Value | None = None
) -> ir.Value:
    """Without a zero point, the result has the type of `like`."""
    scale, zero = (*encoding, None, None)[:2]
    if zero is None and _is_signed(like):
        zero = builder.constant(0, "zero", np.int8)
    return _convert(builder, Q, (x, scale, zero))


def _is_signed(codes: ir.Value | None) -> bool:
    """Types have not been inferred yet, so this looks back for one that is stated."""
    while codes is not None and codes.dtype is None and (maker := codes.producer()):
        if stated := attribute(maker, "output_dtype"):
            return stated == ir.DataType.INT8
        codes = operand(maker, 2 if is_op(maker, Q) else 0)
    return codes is not None and codes.dtype == ir.DataType.INT8


def _real_bias(builder: Builder, bias: ir.Value | None, *scales: ir.Value | None) -> Operands:
    if bias is None:
        return ()
    first, second = map(constant_of, scales)
    if first is None or second is None:
        return (_real(builder, (bias, builder.op("Mul", *scales), None)),)
    scale = np.asarray(first * second)
    zero = np.zeros(scale.shape, np.int32)
    encoding = builder.constant(scale, "scale"), builder.constant(zero, "zero")
    return (_real(builder, (bias, *encoding), axis=(rank_of(bias) or 1) - 1),)


def _conv(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    x, weights = _real(builder, inputs[:3]), _real(builder, inputs[3:6])
    bias = _real_bias(builder, (*inputs, None)[8], inputs[1], inputs[4])
    return _quantized(builder, restate(builder, node, "Conv", x, weights, *bias), inputs[6:8])


def _gemm(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    bias, *encoding = (*inputs, None, None, None)[6:9]
    a = _real(builder, inputs[:3])
    b = _real(builder, inputs[3:6], axis=0 if attribute(node, "transB", 0) else 1)
    node.attributes.add(ir.AttrFloat32("beta", attribute(node, "alpha", 1.0)))  # scales the sum
    y = restate(builder, node, "Gemm", a, b, *_real_bias(builder, bias, inputs[1], inputs[4]))
    return y if encoding[0] is None else _quantized(builder, y, tuple(encoding))


def _binary(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    a, b = _real(builder, inputs[:3]), _real(builder, inputs[3:6], (rank_of(inputs[3]) or 0) - 1)
    y = restate(builder, node, node.op_type.removeprefix("QLinear"), a, b)
    return _quantized(builder, y, inputs[6:], like=inputs[0])


def _unary(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    if attribute(node, "opset", 13) < 13 and attribute(node, "axis", -1) != -1:
        return None  # a Softmax over several axes
    rank = image_rank(node) if attribute(node, "channels_last", 0) else 0
    x = channels_first(builder, _real(builder, inputs[:3]), rank)
    op_type = node.op_type.removeprefix("QLinear")
    y = restate(builder, node, op_type, x, drop=("channels_last", "opset"))
    return _quantized(builder, channels_last(builder, y, rank), inputs[3:], like=inputs[0])


def _concat(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    parts = [_real(builder, inputs[start : start + 3]) for start in range(2, len(inputs), 3)]
    return _quantized(builder, restate(builder, node, "Concat", *parts), inputs[:2])


def _standard(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    """onnxruntime has its own QDQ operators for 4 and 16 bits; with 8 they are ONNX's."""
    typed = inputs[0] if node.op_type == DQ else (*inputs, None)[2]
    types = {x.dtype for x in (typed, *inputs[2:]) if x is not None and x.dtype is not None}
    if types - {ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32}:
        return None
    return restate(builder, node, node.op_type, *inputs)


def wrap_movers(model: ir.Model) -> None:
    """Puts operators that only move integers between a QDQ pair, like all the others."""
    builder = Builder(model.graph)
    for node, after in itertools.pairwise([*model.graph, None]):
        if node is None or not is_op(node, *_MOVERS):
            continue
        source = node.inputs[0]
        if (quantize := made_by(source, Q)) is None:
            continue
        if any(size != 1 for size in getattr(quantize.inputs[1], "shape", None) or ()):
            continue
        if attribute(node, "mode", "nearest") != "nearest":  # truncates, where a pair would round
            continue
        encoding = tuple(quantize.inputs[1:])
        builder.before = node
        node.replace_input_with(0, _real(builder, (source, *encoding)))
        builder.before = after
        for value in node.outputs if is_op(node, "Split") else node.outputs[:1]:
            uses, name = list(value.uses()), name_of(value)
            integers = _quantized(builder, value, encoding, like=source)
            for user, index in uses:
                user.replace_input_with(index, integers)
            if value.is_graph_output():
                model.graph.outputs[list(model.graph.outputs).index(value)] = integers
            value.name, integers.name = integers.name, name
            integers.type, integers.shape, value.type = value.type, value.shape, None


RULES: dict[tuple[str, str], Rule] = {
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): _binary,
    (MICROSOFT, DQ): _standard,
    (MICROSOFT, "QGemm"): _gemm,
    (MICROSOFT, "QLinearAdd"): _binary,
    (MICROSOFT, "QLinearConcat"): _concat,
    (MICROSOFT, "QLinearMul"): _binary,
    **{(MICROSOFT, f"QLinear{op_type}"): _unary for op_type in _UNARY},
    (MICROSOFT, Q): _standard,
}
