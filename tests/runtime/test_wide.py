"""16-bit activations, mixed with 8-bit ones, equal the reference and agree with onnxruntime."""

import itertools

import numpy as np
import pytest

from eightfold.runtime import ModelError, Session
from eightfold.runtime.lowering import lower
from eightfold.runtime.segments import split_segments
from support.networks import PAD1, random_wide_layer, residual_network
from support.operator_checks import check_against_onnxruntime
from support.operator_networks import conv_transpose, decoder
from support.qdq import QdqBuilder


def dense(b, x, op_type="MatMul"):
    weights, bias = b.weights(x, b.rng.integers(-127, 128, (9, 7)), axis=1)
    return b.node("MatMul", x, weights) if op_type == "MatMul" else b.node("Gemm", x, weights, bias)


def float_bias(b, x):
    weights, _ = b.weights(x, b.rng.integers(-127, 128, (5, x.channels, 1, 1)))
    return b.node("Conv", x, weights, np.float32([0.3, -0.7, 1e-5, 0, 1.1]))


def wide_constant(b):
    codes = b.rng.integers(-30000, 30000, 9).astype(np.int16)
    return b.node("DequantizeLinear", codes, np.float32(5e-5), np.int16(-300))


def resized(b, x, **attributes):
    return b.node("Resize", x, "", np.float32([1, 1, 2, 1.5]), **attributes)


# Each gives the float result of one operator on x. `other` makes a second input.
OPERATORS = {
    "width": lambda b, x, other: x,
    "conv": lambda b, x, other: b.sums(x, 19, (3, 3), strides=[2, 2], pads=[1, 2, 0, 1]),
    "relu": lambda b, x, other: b.node("Relu", b.sums(x, 6, (3, 2), group=2, dilations=[2, 3])),
    "depthwise": lambda b, x, other: b.sums(x, x.channels, (3, 3), x.channels, pads=PAD1),
    "affine": lambda b, x, other: b.sums(x, x.channels, group=x.channels),
    "float_bias": lambda b, x, other: float_bias(b, x),
    "transposed": lambda b, x, other: conv_transpose(b, x, 3, (3, 3), strides=[2, 2], pads=PAD1),
    "grouped_transposed": lambda b, x, other: conv_transpose(b, x, 4, (2, 2), 2, strides=[2, 2]),
    "matmul": lambda b, x, other: dense(b, x),
    "gemm": lambda b, x, other: dense(b, other((3, 9)), "Gemm"),
    "add": lambda b, x, other: b.node("Add", x, other()),
    "sub": lambda b, x, other: b.node("Sub", other((x.channels, 1, 1)), x),
    "add_sums": lambda b, x, other: b.node("Add", other(), b.sums(x, x.channels)),
    "add_constant": lambda b, x, other: b.node("Add", x, wide_constant(b)),
    "mul": lambda b, x, other: b.node("Mul", x, other()),
    "excite": lambda b, x, other: b.node("Mul", other((2, x.channels, 1, 1)), x),
    "mask": lambda b, x, other: b.node("Mul", x, other((2, 1, 8, 9))),
    "silu": lambda b, x, other: b.node("Mul", x, b.node("Sigmoid", x)),
    "prelu": lambda b, x, other: b.node("PRelu", x, np.float32(b.rng.random((x.channels, 1, 1)))),
    "max": lambda b, x, other: b.node("MaxPool", x, kernel_shape=[3, 2], pads=PAD1),
    "average": lambda b, x, other: b.node("AveragePool", x, kernel_shape=[3, 3], pads=PAD1),
    "global_max": lambda b, x, other: b.node("GlobalMaxPool", x),
    "global_average": lambda b, x, other: b.node("GlobalAveragePool", x),
    "mean": lambda b, x, other: b.node("ReduceMean", x, np.array([1, 3])),
    "concat": lambda b, x, other: b.node("Concat", x, other(), x, axis=1),
    "concat_rows": lambda b, x, other: b.node("Concat", x, other(), axis=2),
    "pad": lambda b, x, other: b.node("Pad", x, np.array([0, 1, 2, 0, 0, 0, -1, 3])),
    "slice": lambda b, x, other: b.node("Slice", x, *np.array([[1], [3], [1]])),
    "transpose": lambda b, x, other: b.node("Transpose", x, perm=[0, 2, 3, 1]),
    "depth_to_space": lambda b, x, other: b.node("DepthToSpace", x, blocksize=2),
    "nearest": lambda b, x, other: resized(b, x),
    "linear": lambda b, x, other: resized(b, x, mode="linear"),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_in_every_mix_of_widths(name):
    b, outputs = QdqBuilder(signed=len(name) % 2), []
    for index, (first, second, last) in enumerate(itertools.product([1, 0], repeat=3)):
        b.wide = first
        x = b.input((2, [4, 20, 4][index % 3], 8, 9))
        b.wide, shape = second, (2, x.channels, 8, 9)
        y = OPERATORS[name](b, x, lambda shape=shape, b=b: b.input(shape, 0.013))
        b.wide = last
        outputs.append(b.round(y, 0.0231))
    assert len(split_segments(lower(b.model(*outputs)))) == 1
    check_against_onnxruntime(b, *outputs)


def test_unrounded_results():
    b = QdqBuilder(wide=1)
    x = b.input((1, 6, 8, 9))
    sums = [b.sums(x, 5, (3, 3), pads=PAD1), dense(b, x), b.node("Relu", float_bias(b, x))]
    sums.append(conv_transpose(b, x, 3, (2, 2), strides=[2, 2]))
    linear = [resized(b, y, mode="linear") for y in (x, b.sums(x, 3))]
    check_against_onnxruntime(b, *sums, *linear, x.name)


@pytest.mark.parametrize(("code", "zero"), [(255, 0), (0, 255)])
def test_sums_beyond_int32(code, zero):
    b = QdqBuilder(wide=1)
    x = b.input((1, 300, 3, 4), codes=code, zero=zero)
    sums = [b.sums(x, 3, (3, 3), codes=-128, bias=[0, 8e6, -8e6], pads=PAD1) for _ in range(2)]
    check_against_onnxruntime(b, sums[0], b.round(sums[1], 2e3))


def test_average_of_more_codes_than_int32_can_add():
    b = QdqBuilder(wide=1)
    x = b.input((1, 2, 200, 200), codes=255, zero=0, scale=2**-6)
    (mean,) = b.check(b.round(b.node("GlobalAveragePool", x), 2**-6, 0).codes)
    assert abs(mean.astype(int) - 255 * 256).max() <= 3


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_integer_input(dtype):
    b = QdqBuilder(wide=1)
    codes = b.float_input(b.rng.integers(0, 65536, (1, 3, 4, 5)).astype(dtype))
    x = b.node("DequantizeLinear", codes, np.float32(1e-4), dtype(1234))
    check_against_onnxruntime(b, x, b.round(b.node("Tanh", x), 0.01))


def test_quantizing_takes_its_prologue_and_any_float():
    b = QdqBuilder(wide=1)
    pixels = b.rng.normal(size=(2, 7, 21, 3)).astype(np.float32)
    pixels.flat[:4] = np.nan, np.inf, -np.inf, 1e30
    x = b.node("Transpose", b.float_input(pixels), perm=[0, 3, 1, 2])
    x = b.node("Pad", x, np.array([0, 0, 1, 2] * 2))
    x = b.round(b.node("Mul", x, np.float32([1, 2, 3]).reshape(3, 1, 1)), 0.02)
    b.check(x.codes, b.round(b.float_input(pixels), 0.02).codes)


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    b = QdqBuilder(seed)
    b.check(*random_wide_layer(b))


@pytest.mark.parametrize(("network", "wide"), [(residual_network, 1), (decoder, 0.5)])
def test_whole_networks(network, wide):
    b = QdqBuilder(wide=wide)
    outputs = network(b)
    b.check(*outputs, float_ops=[n.op_type for n in Session(b.model(*outputs)).float_nodes])


def test_softmax_runs_in_float():
    b = QdqBuilder(wide=1)
    y = b.round(b.node("Softmax", b.input((3, 10))), 1 / 256, 0)
    check_against_onnxruntime(b, y, float_ops=["Softmax"])


def test_fixed_point_refuses():
    b = QdqBuilder(wide=1)
    with pytest.raises(ModelError, match="has 16 bits"):
        Session(b.model(b.conv(b.input((1, 3, 4, 4)), 4)), isa="fixed-point")
