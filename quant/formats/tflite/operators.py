"""The table of TFLite operators that we read, and the arithmetic ones among them."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ..common.shaped_builder import sizes
from . import layers, shaping
from .reading import CLAMPS, TfliteReading, Translation

_SAME_NAME = "Abs Add Ceil Cos Div Elu Equal Exp Floor Greater Less Log Mul Neg Pow "
_SAME_NAME += "PRelu Relu Round Sign Sin Sqrt Sub Tanh"
# Operators that ONNX has under another name, perhaps followed by a fused activation.
RENAMED = {
    **{op_type.upper(): op_type for op_type in _SAME_NAME.split()},
    "ADD_N": "Sum",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "L2_NORMALIZATION": "LpNormalization",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "SELECT_V2": "Where",
}


def _renamed(op_type: str, step: TfliteReading) -> ir.Value:
    return step.activated(step.op(op_type, *step.all_inputs()))


def _square(step: TfliteReading, x: ir.Value) -> ir.Value:
    return step.op("Mul", x, x)


def _softmax(step: TfliteReading) -> ir.Value:
    x, beta = step[0], step.option("beta")
    scaled = x if beta == 1 else step.builder.op("Mul", x, step.builder.like(x, beta))
    return step.op("Softmax", scaled)


def _gelu(step: TfliteReading) -> ir.Value:
    """Spelled out, since ONNX has the operator only from opset 20."""
    op, x = step.builder.op, step[0]
    number = partial(step.builder.like, x)
    if step.option("approximate"):
        cubic = op("Add", x, op("Mul", op("Pow", x, number(3)), number(0.044715)))
        gate = op("Tanh", op("Mul", cubic, number(math.sqrt(2 / math.pi))))
    else:
        gate = op("Erf", op("Div", x, number(math.sqrt(2))))
    return step.op("Mul", op("Mul", x, op("Add", gate, number(1))), number(0.5))


def _batch_matmul(step: TfliteReading) -> ir.Value:
    factors = []
    for index, option in enumerate(("adj_x", "adj_y")):
        x = step[index]
        *batch, rows, columns = range(len(sizes(x)))
        factors.append(step.weights(index, [*batch, columns, rows]) if step.option(option) else x)
    return step.op("MatMul", *factors)


def _arg_extreme(op_type: str, step: TfliteReading) -> ir.Value:
    index = step.op(op_type, step[0], axis=step.ints(1)[0], keepdims=0)
    return step.builder.cast(index, step.result.onnx_type)


def _top_k(step: TfliteReading) -> Sequence[ir.Value]:
    inputs = [step[0], step.builder.ints(step.ints(1), "k")]
    values, indices = step.builder.node("TopK", inputs, step.result.name, 2).outputs
    return values, step.builder.cast(indices, step.operator.outputs[1].onnx_type)


def _cast(step: TfliteReading) -> ir.Value:
    return step.builder.cast(step.values.stored(step.tensor(0)), step.result.onnx_type)


def _dequantize(step: TfliteReading) -> ir.Value | Sequence[ir.Value]:
    """Weights stay constants, so that their readers can reorder them."""
    tensor = step.tensor(0)
    if tensor.data is None:
        return step.builder.cast(step[0], step.result.onnx_type)
    if tensor.encoding is None:
        tensor = dataclasses.replace(tensor, dtype=np.dtype("f4"), data=tensor.data.astype("f4"))
    step.values.aliases[step.result] = tensor
    return ()


def _densify(step: TfliteReading) -> Sequence[ir.Value]:
    step.values.aliases[step.result] = step.tensor(0)  # it was made dense as it was read
    return ()


OPERATORS: dict[str, Translation] = {
    **{kind: partial(_renamed, op_type) for kind, op_type in RENAMED.items()},
    **dict.fromkeys(CLAMPS, lambda step: step.activated(step[0], step.operator.kind)),
    "ARG_MAX": partial(_arg_extreme, "ArgMax"),
    "ARG_MIN": partial(_arg_extreme, "ArgMin"),
    "AVERAGE_POOL_2D": partial(layers.pool, "AveragePool"),
    "BATCH_MATMUL": _batch_matmul,
    "BATCH_TO_SPACE_ND": layers.batch_to_space,
    "BROADCAST_TO": partial(shaping.with_shape_input, "Expand"),
    "CAST": _cast,
    "CONCATENATION": shaping.concatenate,
    "CONV_2D": partial(layers.convolution, (0, 3, 1, 2)),
    "DENSIFY": _densify,
    "DEPTHWISE_CONV_2D": partial(layers.convolution, (3, 0, 1, 2)),
    "DEPTH_TO_SPACE": partial(layers.move_blocks, "DepthToSpace"),
    "DEQUANTIZE": _dequantize,
    "EXPAND_DIMS": shaping.expand_dims,
    "FILL": lambda step: step.op("Expand", step[1], step.int64(0)),
    "FULLY_CONNECTED": layers.fully_connected,
    "GATHER": shaping.gather,
    "GATHER_ND": partial(shaping.with_shape_input, "GatherND"),
    "GELU": _gelu,
    "LEAKY_RELU": lambda step: step.op("LeakyRelu", step[0], alpha=float(step.option("alpha"))),
    "LOCAL_RESPONSE_NORMALIZATION": layers.local_response_normalization,
    "MAX_POOL_2D": partial(layers.pool, "MaxPool"),
    "MEAN": partial(layers.reduce, "ReduceMean"),
    "MIRROR_PAD": shaping.mirror_pad,
    "NOT_EQUAL": lambda step: step.op("Not", step.builder.op("Equal", step[0], step[1])),
    "PACK": shaping.pack,
    "PAD": shaping.pad,
    "PADV2": shaping.pad,
    "QUANTIZE": lambda step: step[0],  # the caller quantizes every result that has an encoding
    "REDUCE_MAX": partial(layers.reduce, "ReduceMax"),
    "REDUCE_MIN": partial(layers.reduce, "ReduceMin"),
    "REDUCE_PROD": partial(layers.reduce, "ReduceProd"),
    "RESHAPE": shaping.reshape,
    "RESIZE_BILINEAR": partial(layers.resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(layers.resize, "nearest"),
    "REVERSE_V2": shaping.reverse,
    "RSQRT": lambda step: step.op("Reciprocal", step.builder.op("Sqrt", step[0])),
    "SHAPE": shaping.shape,
    "SLICE": shaping.slice_,
    "SOFTMAX": _softmax,
    "SPACE_TO_BATCH_ND": layers.space_to_batch,
    "SPACE_TO_DEPTH": partial(layers.move_blocks, "SpaceToDepth"),
    "SPLIT": lambda step: shaping.split(step, step[1], step.ints(0)[0]),
    "SPLIT_V": lambda step: shaping.split(step, step[0], step.ints(2)[0], step.ints(1)),
    "SQUARE": lambda step: _square(step, step[0]),
    "SQUARED_DIFFERENCE": lambda step: _square(step, step.builder.op("Sub", step[0], step[1])),
    "SQUEEZE": shaping.squeeze,
    "STRIDED_SLICE": shaping.strided_slice,
    "SUM": partial(layers.reduce, "ReduceSum"),
    "TILE": partial(shaping.with_shape_input, "Tile"),
    "TOPK_V2": _top_k,
    "TRANSPOSE": shaping.transpose,
    "TRANSPOSE_CONV": layers.transpose_conv,
    "UNPACK": shaping.unpack,
}
CUSTOM_OPERATORS = {"Convolution2DTransposeBias": layers.mediapipe_transpose_conv}
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", *CUSTOM_OPERATORS)
