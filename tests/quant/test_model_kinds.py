"""Models that are not image classifiers: keypoints, Siamese twins, spectrograms and video."""

import numpy as np
import onnx
import pytest

from eightfold.quant import quantize
from eightfold.runtime import Session
from support.end_to_end import quantize_and_run, sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime
from support.tflite_export import run_as_source

f32 = np.float32


def test_negative_coordinates_survive_in_a_tflite_file(tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.tflite"
    x = b.node("Flatten", b.layer(b.image(size=(8, 8)), 3, 8, 3, stride=2, then="Relu"))
    centres = f32(b.rng.uniform([60, 60, -40], [180, 180, -10], (21, 3))).ravel()
    y = b.node("Gemm", x, b.normal(128, 63, spread=0.5), centres)
    report = quantize(b.model(y), b.samples(40), output=path, threads=1).report
    for x in b.samples(3, seed=1):
        [wanted], [got] = run_onnxruntime(b.proto(y), x), run_as_source(path, x, "AUTO")
        assert wanted.min() < -30
        assert np.abs(got - wanted).max() < 3
    assert "answers" not in str(report)


@pytest.mark.parametrize("effort", ["fast", "default", "best"])
def test_shared_weights_are_stored_once(effort, tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.onnx"
    widths = np.geomspace(0.3, 3, 16, dtype=f32)[:, None, None]
    first = b.constant(b.normal(16, 3, 3, 3, spread=0.2) * widths[:, None])
    second = b.constant(b.normal(8, 16, 1, 1, spread=0.3) / widths)

    def twin(x):  # each has biases of its own
        return b.node("Conv", b.node("Relu", b.node("Conv", x, first, b.normal(16))), second)

    outputs = twin(b.image()), twin(b.node("Mul", b.image(), b.node("Abs", "x0")))
    quantize(b.model(*outputs), b.samples(36), output=path, effort=effort, threads=1)
    graph = onnx.load(path).graph
    stored = sorted((tuple(w.dims), w.data_type) for w in graph.initializer if len(w.dims) == 4)
    assert stored == [
        ((8, 16, 1, 1), onnx.TensorProto.INT8),
        ((16, 3, 3, 3), onnx.TensorProto.INT8),
    ]
    (x,) = b.samples(1, seed=1)
    pairs = zip(run_onnxruntime(path, x), run_onnxruntime(b.proto(*outputs), x), strict=True)
    assert min(sqnr_db(got, wanted) for got, wanted in pairs) > 22


def test_a_spectrogram_ahead_of_a_log_stays_in_float():
    b, phase = FloatBuilder(), 2 * np.pi * np.outer(np.arange(1, 9), np.arange(32)) / 32
    x = b.float_input(np.zeros((1, 1, 256), f32))
    halves = [b.node("Conv", x, f32(f(phase))[:, None], strides=[16]) for f in (np.cos, np.sin)]
    power = b.node("Add", *(b.node("Mul", half, half) for half in halves))
    y = b.node("Log", b.node("Add", power, f32(1e-6)))
    y = b.node("Conv", b.node("Relu", b.node("Conv", y, b.normal(8, 8, 3))), b.normal(4, 8, 1))
    data = [{x: b.normal(1, 1, 256, spread=10 ** b.rng.uniform(-2.5, -0.5))} for _ in range(40)]
    session = Session(quantize(b.model(y), data[:32], threads=1, explain=False).model)
    assert [node.name for node in session.float_nodes if node.op_type == "Conv"] == halves
    for x in data[32:]:
        assert sqnr_db(session.run(x)[y], run_onnxruntime(b.proto(y), x)[0]) > 22


def test_3d_convolutions_run_as_integers():
    b = FloatBuilder()
    x = b.node("Conv", b.image(size=(4, 6, 6)), b.normal(8, 3, 3, 3, 3, spread=0.15), pads=[1] * 6)
    x = b.node("MaxPool", b.node("Relu", x), kernel_shape=[1, 2, 2], strides=[1, 2, 2])
    outcome = quantize_and_run(b, b.node("Conv", x, b.normal(4, 8, 3, 1, 1, spread=0.2)))
    assert outcome.float_ops == []
    assert sqnr_db(outcome.actual, outcome.expected) > 30


def test_a_relu6_backbone_ahead_of_a_log_is_no_front_end():
    b = FloatBuilder()
    x = b.node("Clip", b.layer(b.image(), 3, 4), f32(0), f32(6))
    x = b.node("Abs", last := b.layer(x, 4, 4))
    model = b.model(b.node("Log", b.node("Add", x, f32(1))))
    session = Session(quantize(model, b.samples(4), threads=1, explain=False).model)
    assert [node.name for node in session.float_nodes if node.op_type == "Conv"] == [last]
