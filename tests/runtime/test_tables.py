"""Functions of one quantized tensor become one table, which agrees with onnxruntime."""

import numpy as np
import pytest

from eightfold.runtime import Session
from support.operator_checks import check_against_onnxruntime
from support.qdq import QdqBuilder

f32 = np.float32
EVERY_CODE = np.arange(256).reshape(1, 16, 4, 4)


def spelled_hard_swish(b, x):
    gate = b.node("Clip", b.node("Add", x, f32([3])), f32(0), f32(6))
    y = b.node("Div", b.node("Mul", x, gate), f32(6))
    return b.node("Add", b.node("Mul", f32([[[[0.9]]]]), y), f32(0.1))


def spelled_gelu(b, x):
    bend = b.node("Add", b.node("Erf", b.node("Div", x, f32(2**0.5))), f32(1))
    return b.node("Mul", b.node("Mul", x, bend), f32(0.5))


def rounded_silu(b, x):
    return b.node("Mul", x, b.round(b.node("Sigmoid", x), 1 / 255, 0))


CHAINS = [
    spelled_hard_swish,
    spelled_gelu,
    rounded_silu,
    lambda b, x: b.node("Mul", x, b.node("Sigmoid", x)),
    lambda b, x: b.node("Mul", b.node("Relu", x), b.node("Neg", x)),
    lambda b, x: b.node("Sub", f32(1), b.node("Div", f32(2), b.node("Softplus", x))),
    lambda b, x: b.node("Clip", x, "", f32(1.234)),
    lambda b, x: b.node("PRelu", x, f32([0.3])),
]
PLAIN = "Abs Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Sigmoid Softplus Swish Tanh"
FUNCTIONS = [
    *((name, {}) for name in PLAIN.split()),
    ("Elu", {"alpha": 0.4}),
    ("Gelu", {"approximate": "tanh"}),
    ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.4}),
    ("LeakyRelu", {"alpha": 0.3}),
    ("Swish", {"alpha": 1.7}),
]


def kernels_of(b, *outputs):
    return [layer.kernel for layer in Session(b.model(*outputs))._time_layers(b.feeds)]


@pytest.mark.parametrize(("op_type", "attributes"), FUNCTIONS)
def test_functions(op_type, attributes):
    b = QdqBuilder(opset=24)
    x = b.input(EVERY_CODE.shape, 0.031, codes=EVERY_CODE)
    y = b.round(b.node(op_type, x, **attributes), 0.0173, 70)
    (codes,) = check_against_onnxruntime(b, y, differing=0)
    assert len(np.unique(codes)) > 40


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_is_one_table(chain, signed):
    b = QdqBuilder(signed=signed)
    y = b.round(chain(b, b.input(EVERY_CODE.shape, 0.031, codes=EVERY_CODE)), 0.0173, 70)
    check_against_onnxruntime(b, y, differing=0)
    assert kernels_of(b, y) == ["quantize", "lookup", "dequantize"]


@pytest.mark.parametrize("channels", [1, 3, 5, 16, 17, 48, 64, 100])
def test_every_tail(channels):
    b = QdqBuilder(channels)
    y = b.round(b.node("Tanh", b.input((2, channels, 7, 9))), 0.008)
    check_against_onnxruntime(b, y)


def test_a_member_may_feed_another_rounding_and_a_float_node():
    b = QdqBuilder()
    x = b.input((1, 8, 6, 6))
    gate = b.node("Sigmoid", x)
    outputs = b.round(b.node("Mul", x, gate), 0.01), b.round(gate, 0.004, 0), b.node("Sin", gate)
    check_against_onnxruntime(b, *outputs, float_ops=["Sigmoid", "Sin"])


def test_a_constant_that_adds_an_axis_is_not_a_number():
    b = QdqBuilder()
    y = b.round(b.node("Mul", b.input((3, 8)), f32([[[0.7]]])), 0.02)
    (codes,) = check_against_onnxruntime(b, y, float_ops=["Mul"])
    assert codes.shape == (1, 3, 8)
