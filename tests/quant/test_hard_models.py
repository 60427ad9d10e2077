"""Models on which other quantizers are known to go wrong, from the file to the integer kernels."""

import numpy as np
import onnx
import onnx_ir as ir
import openvino
import pytest

from eightfold.quant import load_model, quantize
from eightfold.runtime import ModelError, Session
from eightfold.runtime.graph.nodes import constant_of
from support.end_to_end import quantize_and_run, sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

f32 = np.float32


@pytest.mark.parametrize(
    ("op_type", "depth", "group"),
    [("ConvTranspose", 3, 1), ("ConvTranspose", 8, 1), ("ConvTranspose", 8, 2), ("Conv", 4, 4)],
)
def test_the_smallest_channel_is_as_precise_as_the_largest(op_type, depth, group):
    b = FloatBuilder()
    sizes = np.geomspace(1, 1000, 8, dtype=f32)[:, None, None, None]
    weights = b.normal(depth // group, 3, 3) * sizes  # one filter, so only its size differs
    if op_type == "ConvTranspose":
        weights = weights.reshape(group, -1, depth // group, 3, 3).swapaxes(1, 2)
        weights = weights.reshape(depth, -1, 3, 3)
    y = b.node(op_type, b.image(depth), weights, group=group, strides=[2, 2])
    outcome = quantize_and_run(b, y)
    assert outcome.float_ops == []
    per_channel = sqnr_db(outcome.actual, outcome.expected, axis=(0, 1, 3, 4))
    assert per_channel.min() > max(30, per_channel.max() - 4)


def test_scores_survive_a_concat_with_boxes():
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 16, 3, then="Tanh")
    boxes = b.node("Mul", b.layer(x, 16, 4), f32(640))
    scores = b.node("Sigmoid", b.node("Conv", x, b.normal(3, 16, 1, 1, spread=0.1)))
    y = b.node("Concat", boxes, scores, axis=1)
    samples = list(b.rng.uniform(-1, 1, (40, 1, 3, 16, 16)).astype(f32))
    result = quantize(b.model(y), samples[1:], threads=1)
    (expected,) = run_onnxruntime(b.proto(y), {"x0": samples[0]})
    actual = Session(result.model).run({"x0": samples[0]})[y]
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], atol=0.01, rtol=0)


@pytest.mark.parametrize(("count_include_pad", "corner"), [(1, 1 / 4), (0, 1)])
def test_the_last_corner_of_a_ceil_mode_average(count_include_pad, corner):
    b, one = FloatBuilder(), np.ones((1, 1, 1, 1), f32)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    y = b.node("Conv", b.image(1, (6, 6)), one)
    y = b.node("Conv", b.node("AveragePool", y, count_include_pad=count_include_pad, **window), one)
    ones = np.ones((1, 1, 6, 6), f32)
    samples = [ones, *b.rng.random((15, *ones.shape), f32)]
    session = Session(quantize(b.model(y), samples, threads=1, ranges="minmax").model)
    assert session.float_nodes == []
    assert session.run({"x0": ones})[y][0, 0, -1, -1] == pytest.approx(corner, abs=0.01)


@pytest.mark.parametrize("op_type", ["Sin", "LRN"])
def test_an_operator_with_no_integer_form_stays_in_float_between_layers(op_type):
    b = FloatBuilder()
    y = b.layer(b.image(), 3, 8, 3)
    y = b.node(op_type, y, **({"size": 3} if op_type == "LRN" else {}))
    outcome = quantize_and_run(b, b.layer(y, 8, 4, 3))
    assert outcome.float_ops == [op.op_type for op in outcome.report.float_ops] == [op_type]
    assert sqnr_db(outcome.actual, outcome.expected) > 27


@pytest.fixture
def normalised():
    """A network with a BatchNorm: its builder and its output."""
    b = FloatBuilder()
    y = b.node("Relu", b.batch_norm(b.layer(b.image(), 3, 8, 3), 8))
    return b, b.layer(y, 8, 4, 3)


def assert_quantizes(path, b, output, dtype=f32):
    samples = [x["x0"].astype(dtype) for x in b.samples(17)]
    int8 = quantize(path, samples[1:], threads=1, effort="fast").model
    layers = [node for node in int8.graph if node.op_type == "Conv"]
    assert [constant_of(n.inputs[1].producer().inputs[0]).dtype for n in layers] == [np.int8] * 2
    session = Session(int8)
    assert {node.op_type for node in session.float_nodes} <= {"Cast"}
    (actual,) = session.run({"x0": samples[0]}).values()
    assert actual.dtype == int8.graph.inputs[0].dtype.numpy() == dtype
    (expected,) = run_onnxruntime(b.proto(output), {"x0": samples[0].astype(f32)})
    assert sqnr_db(actual, expected) > 28


def test_external_data_is_found_from_another_folder(normalised, tmp_path, monkeypatch):
    b, output = normalised
    (folder := tmp_path / "model").mkdir()
    external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    onnx.save(b.proto(output), folder / "net.onnx", **external)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.chdir(tmp_path)
    assert_quantizes("model/net.onnx", b, output)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    (folder / "net.data").unlink()
    with pytest.raises(ModelError, match=r"net\.data"):
        quantize("model/net.onnx", b.samples(1))


def test_a_float16_onnx_file_keeps_its_types(normalised, tmp_path):
    b, output = normalised
    model = b.model(output)
    for value in model.graph.initializers.values():
        value.const_value = ir.tensor(constant_of(value).astype(np.float16), name=value.name)
    for value in (*model.graph.inputs, *model.graph.initializers.values(), *model.graph.outputs):
        value.dtype = ir.DataType.FLOAT16
    ir.save(model, tmp_path / "half.onnx")
    assert_quantizes(tmp_path / "half.onnx", b, output, np.float16)


def test_an_ir_with_float16_weights(normalised, tmp_path):
    b, output = normalised
    onnx.save(b.proto(output), tmp_path / "net.onnx")
    converted = openvino.Core().read_model(tmp_path / "net.onnx")
    openvino.save_model(converted, tmp_path / "net.xml", compress_to_fp16=True)
    assert 'element_type="f16"' in (tmp_path / "net.xml").read_text()
    assert_quantizes(tmp_path / "net.xml", b, output)


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_a_quantized_file_runs_but_is_not_quantized_again(normalised, tmp_path, suffix):
    b, output = normalised
    result, path = quantize(b.model(output), b.samples(8), threads=1), tmp_path / f"int8{suffix}"
    result.save(path)
    with pytest.raises(ModelError, match="already quantized"):
        quantize(path, b.samples(8))
    (feed,) = b.samples(1)
    read, made = (Session(model).run(feed)[output] for model in (load_model(path), result.model))
    np.testing.assert_array_equal(read, made)


@pytest.mark.parametrize("effort", ["fast", "default", "best"])
def test_tiny_filters_and_a_zero_gamma_give_their_bias_within_a_step(effort):
    b = FloatBuilder()
    weights = b.normal(4, 3, 3, 3, spread=0.2) * f32([1e-8, 1e-8, 1, 1])[:, None, None, None]
    y = b.node("Conv", b.image(), weights, f32([3, -3, 0, 0]))
    gamma, beta = f32([1, 1, 0, 1]), f32([0, 0, 2, 0])
    y = b.node("BatchNormalization", y, gamma, beta, np.zeros(4, f32), np.ones(4, f32))
    y = b.node("Conv", y, np.eye(4, dtype=f32)[..., None, None])
    result = quantize(b.model(y), b.samples(12), threads=1, effort=effort)
    first, last = (node for node in result.model.graph if node.op_type == "Conv")
    codes, bias = (constant_of(x.producer().inputs[0]).astype(np.int64) for x in first.inputs[1:])
    assert (np.abs(bias) + 255 * np.abs(codes).sum((1, 2, 3)) < 2**31).all()
    step = constant_of(last.inputs[0].producer().inputs[1])
    got = Session(result.model).run(b.samples(1, seed=1)[0])[y][0, :3]
    assert np.abs(got - f32([3, -3, 2])[:, None, None]).max() <= step
    assert result.report.layers[0].dead_channels == 3
