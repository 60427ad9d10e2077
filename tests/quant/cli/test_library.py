"""From the command line to an .e8 file, and to the C library's sources. CI builds those."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.runtime import ModelError, Session, _native
from eightfold.runtime.graph.walks import input_encoding, output_encoding
from eightfold.runtime.program_file import checksum
from support.commands import contents, write_cnn
from support.onnx_text import saved, text_model
from support.oracles import random_inputs

QUANTIZE = ("quantize", "model.onnx", "--calib", "images", "--effort", "fast", "--limit", 8)


def notes(path, kind):
    return _native.ProgramFile(path.encode()).notes(kind)


def test_every_command_reads_what_quantize_wrote(cli, project):
    write_cnn("model.onnx", shape=("n", 3, 16, 16), ending="Softmax")
    cli(
        *QUANTIZE,
        "-o",
        "m.e8",
        "-o",
        "m.onnx",
        "--report",
        "r.json",
        "--mean",
        "1,2,3",
        "--std",
        60,
    )
    own, _ = json.loads(Path("r.json").read_text())["runtimes"]
    assert own["target"] == "eightfold" and own["sqnr_db"] > 25
    assert "x: 1x3x16x16, float32" in cli("inspect", "m.e8").out
    assert cli("run", "m.e8", "images/0").out == cli("run", "m.onnx", "images/0").out
    assert "float exp" in cli("bench", "m.e8", "--layers").out
    assert "Softmax" in cli("eval", "model.onnx", "m.e8", "--data", "images").out

    cli("convert", "m.onnx", "again.e8")
    cli("convert", "m.e8", "back.onnx")
    feeds = random_inputs(load_model("m.e8"))
    results = [
        Session(name).run(feeds)["y"] for name in ("m.e8", "m.onnx", "again.e8", "back.onnx")
    ]
    assert all(np.array_equal(result, results[0]) for result in results)
    ((_, stored),) = notes("m.e8", "preprocessing")
    assert (stored["layout"], stored["mean"]) == (b"NCHW", np.float32([1, 2, 3]).tobytes())


def test_commands_run_the_stored_program_and_not_the_graph(cli, project):
    cli(*QUANTIZE, "-o", "m.e8")
    data = Path("m.e8").read_bytes().replace(b"\4\0\0\0conv", b"\4\0\0\0lstm")
    Path("m.e8").write_bytes(data[:16] + struct.pack("<2Q", *checksum([data[32:]])) + data[32:])
    for words in ("run m.e8 images/0", "bench m.e8", "eval model.onnx m.e8 --data images"):
        assert "a known kind" in cli(*words.split(), status=2).err


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_ends_keep_their_types_and_tell_their_scales(cli, project, io):
    write_cnn("model.onnx", shape=(1, 16, 16, 3), classes=None)
    cli(*QUANTIZE, "-o", "m.e8", "--io", io)
    model = load_model("m.e8")
    feeds = random_inputs(model)
    wanted = Session(model, isa="reference").run(feeds)["y"]
    np.testing.assert_array_equal(Session("m.e8").run(feeds)["y"], wanted, strict=True)
    assert wanted.dtype == io
    for kind, encoding in (
        ("input", input_encoding(model.graph.inputs[0])),
        ("output", output_encoding(model.graph.outputs[0])),
    ):
        ((_, port),) = notes("m.e8", kind)
        assert port["scale"] + port["zero_point"] == struct.pack(
            "<fi", encoding.scale, encoding.zero_point
        )


def test_an_operator_that_cannot_run_is_named_before_calibration(cli, project, monkeypatch):
    write_cnn("model.onnx", ending="Hardmax")
    monkeypatch.delattr(Quantizer, "__init__")
    error = cli(*QUANTIZE, "-o", "m.e8", status=2).err
    assert "cannot write m.e8: node 'hardmax" in error and "is a Hardmax" in error
    assert not Path("m.e8").exists()


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("y = Relu(x)", "float[1,3,h,w]", "open sizes.*--input-shape"),
        ("y = NonZero(x)", "float[4]", "is a NonZero"),
        ("y = Cast<to=11>(x)", "float[4]", "is a Cast.*casts to float64"),
        ("y = Relu(x)", "double[4]", "input 'x' is float64"),
        ("y = Reshape(c, x)", "int64[2]", "input 1 depends on the data"),
    ],
)
def test_what_a_file_cannot_hold_is_named(body, x, message, tmp_path):
    model = load_model(saved(text_model(body, x, c=(6,)), tmp_path))
    with pytest.raises(ModelError, match=message):
        save_model(model, tmp_path / "m.e8")


def test_the_sdk_needs_nothing_outside_its_folder_and_replaces_only_its_own(cli, project):
    cli("sdk", "new/sdk")
    written = contents(Path("new/sdk"))
    assert {"CMakeLists.txt", "eightfold.h", "classify.c"} <= {path.name for path in written}
    assert not any(b"nanobind" in text or b"Python.h" in text for text in written.values())
    cli("sdk", "new/sdk")
    Path("CMakeLists.txt").write_text("mine")
    assert "would replace CMakeLists.txt" in cli("sdk", ".", status=2).err
    assert contents(Path("new/sdk")) == written and Path("CMakeLists.txt").read_text() == "mine"
