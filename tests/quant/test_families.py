"""Blocks of well-known networks quantize, stay close to float, and run on our kernels."""

import numpy as np
import onnx
import pytest

from eightfold.quant import quantize
from eightfold.runtime import Session
from eightfold.runtime.graph.nodes import constant_of
from support import float_networks as networks
from support.end_to_end import quantize_and_run, sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

ALL_INTEGER = [
    networks.mobilenet_v3,
    networks.efficientnet,
    networks.shufflenet,
    networks.squeezenet,
    networks.densenet,
    networks.u_net,
]


@pytest.mark.parametrize("network", ALL_INTEGER)
def test_the_whole_network_is_one_native_call(network):
    b = FloatBuilder()
    outcome = quantize_and_run(b, *network(b))
    assert outcome.float_ops == []
    assert len(Session(outcome.model)._stages) == 1
    assert sqnr_db(outcome.actual, outcome.expected) > 27


def test_a_detector_is_one_native_call_and_its_decoding():
    b = FloatBuilder()
    outcome = quantize_and_run(b, *networks.yolo(b))
    assert set(outcome.float_ops) <= {"Concat", "Mul", "Reshape", "Sigmoid"}
    assert len(Session(outcome.model)._stages) == 2
    assert sqnr_db(outcome.actual[:, :, 4:], outcome.expected[:, :, 4:]) > 30
    assert sqnr_db(outcome.actual[:, :, :4], outcome.expected[:, :, :4]) > 30


def test_a_u_net_calibrated_at_one_size_runs_at_another():
    b = FloatBuilder()
    (output,) = networks.u_net(b)
    session = Session(quantize_and_run(b, output, effort="fast").model)
    feed = {"x0": b.normal(2, 3, 22, 10)}
    (expected,) = run_onnxruntime(b.proto(output), feed)
    assert sqnr_db(session.run(feed)[output], expected) > 25


def test_a_hybrid_is_integer_throughout():
    b = FloatBuilder(opset=20)
    outcome = quantize_and_run(b, *networks.attention(b))
    assert not {"Conv", "LayerNormalization", "MatMul", "Softmax"} & set(outcome.float_ops)
    arrays = map(constant_of, outcome.model.graph.initializers.values())
    assert sum(array.dtype == np.int8 and array.ndim > 1 for array in arrays) == 7
    assert sqnr_db(outcome.actual, outcome.expected) > 30


ACTIVATIONS = {
    "Relu": [],
    "Clip": [-0.5, 1.25],
    "Sigmoid": [],
    "Tanh": [],
    "HardSigmoid": [0.3, 0.4],
    "LeakyRelu": [0.2],
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_onnxruntime_s_fused_convolutions(tmp_path, activation, channels_last):
    b = FloatBuilder()
    x = b.image(size=(9, 9))
    y = b.node("Transpose", x, perm=[0, 2, 3, 1]) if channels_last else x
    arrays = [(b.normal(8, depth, 3, 3, spread=0.2), b.normal(8, spread=0.2)) for depth in (3, 8)]
    numbers = ACTIVATIONS[activation]
    fused = {"activation": activation} | ({"activation_params": numbers} if numbers else {})
    kind = ("Conv", "com.ms.internal.nhwc") if channels_last else ("FusedConv", "com.microsoft")
    y = b.node(kind[0], y, *arrays[0], domain=kind[1], **fused)
    y = b.node(kind[0], y, *arrays[1], domain=kind[1])
    y = b.node("Transpose", y, perm=[0, 3, 1, 2]) if channels_last else y
    proto = b.proto(y)
    proto.opset_import.add(domain=kind[1], version=11 if channels_last else 1)
    onnx.save(proto, tmp_path / "fused.onnx")
    session = Session(quantize(tmp_path / "fused.onnx", b.samples(32), threads=1).model)
    assert session.float_nodes == []

    plain = FloatBuilder()
    z = plain.node("Conv", plain.image(size=(9, 9)), *arrays[0])
    if activation == "Clip":
        z = plain.node("Clip", z, *np.float32(numbers))
    else:
        z = plain.node(activation, z, **dict(zip(["alpha", "beta"], numbers, strict=False)))
    (feed,) = b.samples(1, seed=1)
    (expected,) = run_onnxruntime(plain.proto(plain.node("Conv", z, *arrays[1])), feed)
    assert sqnr_db(session.run(feed)[y], expected) > 30
