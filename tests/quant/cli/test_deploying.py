"""From the command line to a file on its own runtime: TFLite, --io, convert and verify."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import interpreter

from eightfold.quant import load_model, quantize
from support.commands import write_cnn
from support.litert import unpack
from support.oracles import run_onnxruntime, run_openvino
from support.tflite_export import float_tensors, operator_kinds

QUANTIZE = ("quantize", "model.onnx", "--calib", "images", "--effort", "fast", "--limit", 8)


def sqnr_of(cli, path, source="model.onnx"):
    cli("eval", source, path, "--data", "images", "--report", "r.json")
    return json.loads(Path("r.json").read_text())["fidelity"]["sqnr_db"]


def test_a_tflite_file_is_scored_run_and_described(cli, project):
    Path("classes.txt").write_text("0\n1\n2\n3\n")
    flags = ("--mean", "10,20,30", "--std", 60, "--bgr", "--classes", "classes.txt")
    out = cli(*QUANTIZE, "-o", "m.tflite", *flags).out
    assert "takes 'x': 1x16x16x3, float32" in out and "NHWC in this file" in out
    assert float_tensors(project / "m.tflite") == ["x", "y"]
    assert sqnr_of(cli, "m.tflite") > 25
    assert "mean 10,20,30" in cli("run", "m.tflite", "images/0/00.png").err
    assert zipfile.ZipFile("m.tflite").read("labels.txt") == b"0\n1\n2\n3\n"
    metadata = load_model("m.tflite").metadata_props
    assert metadata["model_info.mean_values"] == "30.0 20.0 10.0"  # in the input's order
    runner = interpreter.Interpreter("m.tflite").get_signature_runner()
    assert runner(x=np.zeros((1, 16, 16, 3), np.float32))["y"].shape == (1, 4)


def test_a_tflite_source_gives_a_tflite_file(cli, project):
    cli("convert", "model.onnx", "float.tflite")
    assert sqnr_of(cli, "float.tflite") > 90
    cli("quantize", "float.tflite", *QUANTIZE[2:])
    assert "TRANSPOSE" not in operator_kinds(project / "float.int8.tflite")
    assert sqnr_of(cli, "float.int8.tflite", "float.tflite") > 25


def test_an_onnx_file_keeps_its_exact_ends_beside_a_tflite(cli, project):
    cli(*QUANTIZE, "-o", "m.onnx", "-o", "m.tflite")
    assert sqnr_of(cli, "m.onnx") > sqnr_of(cli, "m.tflite") + 3 > 30


@pytest.mark.parametrize("source", ["m.onnx", "m.xml"])
def test_convert_finishes_a_file_made_for_another_format(cli, project, source):
    write_cnn("model.onnx", ending="Softmax")
    cli(*QUANTIZE, "-o", source)
    out = cli("convert", source, "m.tflite").out
    assert "rounded before its normalisation" in out and "every operator is integer" in out
    assert float_tensors(project / "m.tflite") == ["x", "y"]
    assert sqnr_of(cli, "m.tflite") > 25


def test_a_result_can_be_saved_as_tflite(project):
    quantize("model.onnx", "images", effort="fast", limit=8).save("m.tflite")
    assert float_tensors(project / "m.tflite") == ["x", "y"]


def test_a_missing_range_is_named(cli, project):
    cli(*QUANTIZE, "-o", "m.onnx")
    model = onnx.load("m.onnx")
    del model.metadata_props[:]
    onnx.save(model, "m.onnx")
    assert "'y' of layer 'head'" in cli("convert", "m.onnx", "m.tflite", status=2).err


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_inputs_and_outputs_in_every_format(cli, project, io):
    write_cnn("model.onnx", shape=(1, 16, 16, 3), opening=[("Sub", [120, 110, 100]), ("Div", 60)])
    cli(*QUANTIZE, "--io", io, "-o", "m.tflite", "-o", "m.onnx", "-o", "m.xml")
    assert not float_tensors(project / "m.tflite")
    x = {"x": np.random.default_rng(0).integers(0, 127, (1, 16, 16, 3), io)}
    wanted = interpreter.Interpreter("m.tflite").get_signature_runner()(**x)["y"]
    for (got,) in (run_onnxruntime("m.onnx", x), run_openvino("m.xml", x)):
        assert got.dtype == wanted.dtype == io
        assert np.abs(got.astype(int) - wanted).max() <= 2
    for path in ("m.tflite", "m.onnx", "m.xml"):
        assert sqnr_of(cli, path) > 25


def test_a_uint8_input_takes_pixels_as_they_are(cli, project):
    out = cli(*QUANTIZE, "--io", "uint8", "--mean", 128, "--std", 64, "-o", "m.tflite").out
    assert "takes 'x': 1x16x16x3, uint8, scale 0.015625, zero point 128" in out


def test_io_says_what_it_cannot_do(cli, project):
    assert "needs an INT8" in cli("convert", "model.onnx", "m.tflite", "--io", "int8", status=2).err
    write_cnn("model.onnx", ending="Exp")
    assert "output 'y' stays float" in cli(*QUANTIZE, "--io", "int8", "-o", "m.tflite").err


def test_open_sizes_must_be_filled_in(cli, project):
    write_cnn("model.onnx", shape=("n", 3, "h", "w"), classes=None)
    assert "--input-shape" in cli(*QUANTIZE, "-o", "m.tflite", status=2).err
    cli(*QUANTIZE, "-o", "m.tflite", "-o", "m.onnx", "--input-shape", "1,3,12,20")
    assert not load_model("m.onnx").graph.inputs[0].shape.is_static()
    assert unpack(project / "m.tflite").subgraphs[0].tensors[0].shape.tolist() == [1, 12, 20, 3]
    assert sqnr_of(cli, "m.tflite") > 25


@pytest.mark.parametrize(
    ("name", "runtime"), [("m.onnx", "onnxruntime"), ("m.xml", "OpenVINO"), ("m.tflite", "LiteRT")]
)
def test_verify_runs_a_file_on_its_own_runtime(cli, project, name, runtime):
    cli(*QUANTIZE, "-o", name, "--keep-float", "conv_b")
    out = cli("verify", name, "--data", "images", "--limit", 3).out
    assert runtime in out and "3 samples of images" in out
    assert "y: identical" in out or "y: agreement 100.00%" in out
    assert "Ran in float   none of the 2 quantized layers" in out


def test_verify_builds_c_and_finds_it_identical(cli, project):
    cli(*QUANTIZE, "-o", "net.c")
    assert "identical" in cli("verify", "net.c", "--limit", 2).out


def test_verify_names_a_layer_that_the_runtime_ran_in_float(cli, project):
    write_cnn("model.onnx", classes=None)  # onnxruntime has no integer Conv with a float result
    cli(*QUANTIZE, "-o", "m.onnx")
    assert "Ran in float   1 of the 2 quantized layers: conv_b" in cli("verify", "m.onnx").out


def test_verify_says_how_to_install_a_missing_runtime(cli, project, monkeypatch):
    cli("convert", "model.onnx", "m.tflite")
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert "pip install ai-edge-litert" in cli("verify", "m.tflite", status=2).err
