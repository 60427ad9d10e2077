import numpy as np
import onnx_ir as ir
import openvino
import pytest
from openvino import opset13 as op

from eightfold.datasets import Sample
from eightfold.quant import load_model, save_model
from eightfold.quant.scheme.calibration import Settings
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.runtime import Session
from eightfold.runtime.graph.nodes import constant_of
from support.networks import NETWORKS, residual_network
from support.onnx_text import saved, text_model
from support.oracles import (
    assert_close,
    openvino_kernels,
    random_inputs,
    run_onnxruntime,
    run_openvino,
)
from support.qdq import QdqBuilder
from support.random_graphs import random_graph

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def through_ir(model, folder):
    save_model(model, folder / "m.xml")
    return load_model(folder / "m.xml")


def numbers(model):
    """The scale and zero point of every operand of every layer, and its integers if constant."""
    return [
        (
            node.name,
            node.op_type,
            [(a.dtype, a.shape, a.tobytes()) for a in arrays if a is not None],
        )
        for node in model.graph
        if node.op_type in WEIGHTED
        for arrays in (map(constant_of, operand.producer().inputs) for operand in node.inputs)
    ]


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("network", NETWORKS)
def test_our_kernels_give_the_same_bytes_from_ir(network, signed, tmp_path):
    builder = QdqBuilder(signed=signed)
    model = builder.model(*network(builder))
    again = Session(through_ir(model, tmp_path))
    assert not again.float_nodes
    expected = Session(model).run(builder.feeds)
    for (name, array), wanted in zip(again.run(builder.feeds).items(), expected, strict=True):
        np.testing.assert_array_equal(array, expected[wanted], name, strict=True)


@pytest.mark.parametrize("seed", range(30, 38))
def test_so_do_they_for_whatever_the_quantizer_makes(seed, tmp_path):
    source = random_graph(seed)
    samples = [Sample(str(index), random_inputs(source, index), None) for index in range(4)]
    model = Quantizer(source, samples, len(samples), Settings(effort="fast")).best.model
    sessions = Session(through_ir(model, tmp_path)), Session(model)
    assert_close(*(list(session.run(samples[0].inputs).values()) for session in sessions), 0)


def test_a_grouped_transposed_convolution_keeps_a_scale_for_each_output(tmp_path):
    proto = text_model("y = ConvTranspose<group=2, strides=[2,2]>(x, w, b)", w=(4, 3, 2, 2), b=(6,))
    source = load_model(saved(proto, tmp_path))
    sample = Sample("one", {"x": abs(random_inputs(source)["x"])}, None)
    model = Quantizer(source, [sample], 1, Settings(effort="fast")).best.model
    stored = [
        sorted(
            constant_of(x).tobytes()
            for node in m.graph
            if node.op_type == "DequantizeLinear"
            for x in node.inputs[:2]
            if x.is_initializer()
        )
        for m in (model, through_ir(model, tmp_path))
    ]
    assert stored[0] == stored[1]
    expected = list(Session(model).run(sample.inputs).values())
    assert_close(run_openvino(tmp_path / "m.xml", sample.inputs), expected)


def test_every_bit_of_scales_weights_and_large_biases_returns(tmp_path):
    b = QdqBuilder()
    x = b.input((1, 4, 5, 5))
    for scale in b.rng.uniform(1e-4, 2, 40):
        x = b.round(b.sums(x, 4, group=2, bias=[2**30 + 1, -(2**24) - 1, 0, 7]), scale, channels=4)
    x = b.conv(x, 4, group=4, scale=0.5)  # equal scales stay one for each channel
    weights = b.weights(x, b.rng.integers(-127, 128, (4, 3, 2, 2)), axis=1)
    model = b.model(b.node("ConvTranspose", x, *weights, strides=[2, 2]))
    assert numbers(through_ir(model, tmp_path)) == numbers(model)


def test_limits_that_were_edited_win_over_the_noted_scale(tmp_path):
    b = QdqBuilder()
    save_model(b.model(b.input((1, 4), scale=0.5, zero=0)), tmp_path / "m.xml")
    (tmp_path / "m.bin").write_bytes(np.float32([0, 255]).tobytes())
    quantize = load_model(tmp_path / "m.xml").graph[0]
    assert constant_of(quantize.inputs[1]) == 1


def test_openvino_runs_every_layer_on_integers(tmp_path):
    b = QdqBuilder()
    save_model(b.model(residual_network(b)[0]), tmp_path / "m.xml")
    kernels = openvino_kernels(tmp_path / "m.xml", "Convolution", "FullyConnected")
    assert len(kernels) == 7 and set(kernels) <= {"u8", "i8"}


@pytest.mark.parametrize("group", [1, 2, 8])
def test_openvino_agrees_within_a_step(group, tmp_path):
    b = QdqBuilder()
    codes = b.rng.integers(-63, 64, (8, 8 // group, 3, 3))  # exact also on CPUs without VNNI
    y = b.conv(b.input((1, 8, 9, 9)), 8, (3, 3), group=group, codes=codes, pads=[1] * 4)
    save_model(b.model(y.codes), tmp_path / "m.xml")
    (actual,), (expected,) = run_openvino(tmp_path / "m.xml", b.feeds), b.check(y.codes)
    assert actual.dtype == np.uint8 and abs(actual.astype(int) - expected).max() <= 1
    assert (actual == expected).mean() > 0.99


@pytest.mark.parametrize("padding", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}])
def test_a_padded_average_counts_real_zeros_in_openvino(padding, tmp_path):
    b = QdqBuilder()
    x = b.input((1, 4, 6, 6), zero=100)
    y = b.same("AveragePool", x, kernel_shape=[3, 3], count_include_pad=1, **padding)
    again = Session(through_ir(b.model(y), tmp_path))
    assert_close(list(again.run(b.feeds).values()), b.check(y), 0)
    np.testing.assert_allclose(
        run_openvino(tmp_path / "m.xml", b.feeds), b.check(y), atol=1.01 * y.scale
    )


@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_integer_inputs_and_outputs_keep_their_types(kind, tmp_path):
    body = "a = DequantizeLinear(x, s, z) b = Sigmoid(a) y = QuantizeLinear(b, t, z)"
    proto = text_model(body, f"{kind}[1,9]", s=0.3, t=0.013, z=np.array(5, kind))
    model = through_ir(load_model(saved(proto, tmp_path)), tmp_path)
    assert [node.op_type for node in model.graph] == [node.op_type for node in proto.graph.node]
    inputs = random_inputs(model)
    expected = run_onnxruntime(proto, inputs)
    assert_close(run_openvino(tmp_path / "m.xml", inputs), expected, 0)
    assert_close(run_onnxruntime(ir.to_proto(model), inputs), expected, 0)


def test_qdq_that_openvino_converted_reads_as_qdq_again(tmp_path):
    b = QdqBuilder()
    y = b.conv(b.conv(b.input((1, 4, 7, 7)), 6, (3, 3)), 6, (3, 3), group=6)
    converted = openvino.convert_model(saved(b.proto(y), tmp_path))
    openvino.save_model(converted, tmp_path / "m.xml", compress_to_fp16=False)
    session = Session(load_model(tmp_path / "m.xml"))
    assert not session.float_nodes
    np.testing.assert_allclose(*session.run(b.feeds).values(), *b.check(y), atol=1.01 * y.scale)


@pytest.mark.parametrize("stored", ["f32", "u8"])
def test_weights_under_a_255_level_fake_quantize_become_int8(stored, tmp_path):
    rng = np.random.default_rng(0)
    high = np.float32([0.5, 2, 1e-3]).reshape(3, 1, 1, 1)
    integers = rng.integers(-127, 128, (3, 4, 1, 1))
    source, limits = op.constant(np.float32(integers * high / 127)), (-high, high)
    if stored == "u8":
        source, limits = op.convert(op.constant(np.uint8(integers + 127)), "f32"), (0, 254)
    weights = op.fake_quantize(source, *map(np.float32, (*limits, -high, high)), 255)
    x = op.parameter([1, 4, 2, 2], np.float32)
    y = op.convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    openvino.save_model(openvino.Model([y], [x]), tmp_path / "m.xml", compress_to_fp16=False)
    dequantize = load_model(tmp_path / "m.xml").graph[0]
    found, scale, zero = map(constant_of, dequantize.inputs)
    assert found.dtype == np.int8 and np.array_equal(found, integers) and not zero.any()
    np.testing.assert_allclose(scale, high.ravel() / 127, rtol=1e-6)


def test_an_nncf_file_runs_on_our_integer_kernels(shared):
    path = shared / "formats/public/openvino/converted/mnist_int8.xml"
    model = load_model(path)
    biases = [
        node.inputs[2] for node in model.graph if len(node.inputs) > 2 and node.op_type in WEIGHTED
    ]
    assert [bias.producer().inputs[0].dtype for bias in biases] == [ir.DataType.INT32] * 2
    assert not {node.op_type for node in Session(model).float_nodes} & set(WEIGHTED)


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin"])
def test_a_float_extreme_that_is_then_rounded_is_right_in_openvino(kind, tmp_path):
    body = (
        "p = QuantizeLinear(x, s) d = DequantizeLinear(p, s) k = DequantizeLinear(w, s) "
        f"c = Conv(d, k) t = Sigmoid(c) m = {kind}(t, axes) "
        "q = QuantizeLinear(m, s) e = DequantizeLinear(q, s) y = Conv(e, k)"
    )
    weights = np.random.default_rng(0).integers(-60, 60, (16, 16, 1, 1), np.int8)
    proto = text_model(body, "float[1,16,8,6]", s=0.01, w=weights, axes=[3])
    model = load_model(saved(proto, tmp_path))
    inputs = random_inputs(model)
    (expected,), again = run_onnxruntime(proto, inputs), through_ir(model, tmp_path)
    np.testing.assert_allclose(run_openvino(tmp_path / "m.xml", inputs)[0], expected, atol=0.02)
    assert sum(node.op_type == "QuantizeLinear" for node in again.graph) == 2
