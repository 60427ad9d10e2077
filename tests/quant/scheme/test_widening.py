"""Which activations get 16 bits: a few by default, or all on request."""

import numpy as np
import onnx
import onnxruntime
import pytest

from eightfold.quant import load_model, quantize
from eightfold.runtime import ModelError, Session
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder, efficientnet, mobilenet_v3, with_outliers
from support.oracles import run_onnxruntime, run_openvino
from support.tflite_export import float_tensors, run_as_source

f32 = np.float32


def spiky():
    b = FloatBuilder()
    return b, with_outliers(b, b.layer(b.image(size=(8, 8)), 3, 8, then="Relu"), 8)


def report_of(b, y, **options):
    return quantize(b.model(y), b.samples(30), threads=1, explain=False, **options).report


def wide_in(report):
    return report.to_dict()["wide_activations"]


def fidelity(b, y, path):
    """On the format's own runtime. onnxruntime has its default options, and so fuses."""
    run = {
        ".onnx": lambda x: onnxruntime.InferenceSession(path).run(None, x),
        ".xml": lambda x: run_openvino(path, x),
        ".tflite": lambda x: run_as_source(path, x, "AUTO"),
    }[path.suffix]
    tests = b.samples(3, seed=1)
    wanted = np.array([run_onnxruntime(b.proto(y), x)[0] for x in tests])
    return sqnr_db(np.array([run(x)[0] for x in tests]), wanted)


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_the_default_widens_the_tensor_that_needs_it_and_says_so(suffix, tmp_path):
    b, y = spiky()
    wide, narrow = tmp_path / f"wide{suffix}", tmp_path / f"narrow{suffix}"
    report = report_of(b, y, output=wide)
    (name,) = wide_in(report)
    assert any(line.startswith("16 bits") and name in line for line in str(report).splitlines())
    assert Session(load_model(wide)).float_nodes == []
    assert wide_in(report_of(b, y, output=narrow, activations=8)) == []
    assert fidelity(b, y, wide) > fidelity(b, y, narrow) + 10


@pytest.mark.parametrize("names", [["n.tflite"], ["n.c"], ["n.tflite", "n.onnx"]], ids=" ".join)
def test_a_format_with_one_width_keeps_8_bits(names, tmp_path):
    report = report_of(*spiky(), output=[tmp_path / name for name in names])
    assert wide_in(report) == []
    assert not any("16 bits" in step.name for step in report.steps)


@pytest.mark.parametrize("io", ["float", "uint8"])
def test_an_integer_input_keeps_8_bits(io, tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.onnx"
    x = b.node("Conv", b.image(1, (8, 8)), f32([[[[1]]]]), f32([-300]))
    y = b.layer(b.layer(b.layer(x, 1, 64, 3, then="Relu"), 64, 64, 3, then="Relu"), 64, 4)
    data = [{"x0": sample["x0"] + 300} for sample in b.samples(30)]
    report = quantize(b.model(y), data, output=path, io=io, threads=1, explain=False).report
    assert len(wide_in(report)) == (io == "float")
    graph = onnx.load(path).graph
    kind = onnx.TensorProto.FLOAT if io == "float" else onnx.TensorProto.UINT8
    assert {end.type.tensor_type.elem_type for end in (*graph.input, *graph.output)} == {kind}


def test_a_network_that_8_bits_serve_keeps_them():
    b = FloatBuilder()
    y = b.layer(b.layer(b.layer(b.image(), 3, 4), 4, 64, 3, then="Relu"), 64, 64, 3)
    report = report_of(b, y)
    assert wide_in(report) == []
    assert "16 bits" not in str(report)


@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".tflite"])
@pytest.mark.parametrize("family", [mobilenet_v3, efficientnet])
def test_every_activation_gets_16_bits_on_request(family, suffix, tmp_path):
    b, path = FloatBuilder(), tmp_path / f"net{suffix}"
    (y,) = family(b)
    assert len(wide_in(report_of(b, y, output=path, activations=16))) > 10
    assert fidelity(b, y, path) > 35
    assert suffix != ".tflite" or len(float_tensors(path)) == 2


@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".tflite"])
def test_16_bits_on_request_serve_where_8_do_not(suffix, tmp_path):
    b, y = spiky()
    paths = {bits: tmp_path / f"net{bits}{suffix}" for bits in (8, 16)}
    for bits, path in paths.items():
        report_of(b, y, output=path, activations=bits)
    assert fidelity(b, y, paths[16]) > fidelity(b, y, paths[8]) + 10


@pytest.mark.parametrize(("name", "target"), [("net.c", None), ("net.onnx", "c")])
def test_c_refuses_16_bits_and_nothing_is_written(name, target, tmp_path):
    with pytest.raises(ModelError, match="no 16-bit kernels"):
        report_of(*spiky(), output=tmp_path / name, target=target, activations=16)
    assert list(tmp_path.iterdir()) == []
