"""Models of every format as editors save them, and as failed downloads leave them."""

import json
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from google.protobuf import text_format

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import ModelError
from support.onnx_text import saved, text_model
from support.oracles import CORE

RECIPE = """operand { name: "x" type: FLOAT32 shape { dim: 2 } }  # é
operand { name: "y" type: FLOAT32 shape { dim: 2 } }
operation { type: "ReLU" input: "x" output: "y" }
input: "x" output: "y"
"""
X = {"name": "x", "op": "Parameter", "element_type": "float", "shape": [2]}
NGRAPH = {
    "ops": [X, {"name": "y", "op": "Relu", "inputs": ["x"]}],
    "parameters": ["x"],
    "result": ["y"],
}
ONE = [{"data": [1], "dims": [1], "type": "float32"}]
TEST = {"name": "t", "operator": "Relu", "cases": [{"name": "c", "inputs": ONE, "outputs": ONE}]}
TEXTS = ["m.xml", "m.c", "m.pbtxt", "m.onnxtxt", "m.recipe", "m.json", "m.jsonc"]
MODELS = ["m.onnx", "m.tflite", *TEXTS]
COMPANIONS = {"m.bin": ["m.xml"], "m.data": ["external.onnx"], "w.npz": ["bare.onnx", "w.npz"]}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder, proto = tmp_path_factory.mktemp("clean"), text_model("y = Conv(x, w)", w=(4, 4, 3, 3))
    for name, text in {
        "m.pbtxt": text_format.MessageToString(proto),
        "m.onnxtxt": onnx.printer.to_text(proto),
        "m.recipe": RECIPE,
        "m.json": json.dumps([NGRAPH], indent=1),
        "m.jsonc": f"// a comment\n{json.dumps([TEST], indent=1)}",
    }.items():
        (folder / name).write_text(text, encoding="utf-8")
    model = load_model(saved(proto, folder, "m.onnx"))
    for name in "m.xml", "m.tflite":
        save_model(model, folder / name)
    quantize(model, [np.ones((1, 4, 6, 7), "f4")], effort="fast", threads=1).save(folder / "m.c")
    saved(text_model("y = Mul(x, w)", "float[99] w, float[99]"), folder, "bare.onnx")
    np.savez(folder / "w.npz", w=np.ones(99))
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(proto, folder / "external.onnx", **external)
    return folder


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "copy")


def graph_of(path):
    return ir.to_proto(load_model(path)).SerializeToString()


@pytest.mark.parametrize("start", [b"\n", b"\xef\xbb\xbf\r\n\t ", b"<!-- a\n<licence> -->\n\n"])
def test_what_openvino_allows_before_the_xml_declaration_changes_nothing(start, folder):
    path = folder / "m.xml"
    expected, text = graph_of(path), start + path.read_bytes()
    assert text[len(start) :].startswith(b"<?xml")
    path.write_bytes(text)
    assert CORE.read_model(path).outputs and graph_of(path) == expected
    path.write_bytes(text.replace(b"<edges>", b"<edges &>"))
    line = text.partition(b"<edges>")[0].count(b"\n") + 1
    with pytest.raises(ModelError, match=f"malformed at line {line},"):
        load_model(path)


@pytest.mark.parametrize("name", TEXTS)
def test_line_ends_and_a_byte_order_mark_change_nothing(name, folder):
    path = folder / name
    expected, text = graph_of(path), path.read_bytes()
    for variant in (
        b"\xef\xbb\xbf" + text,
        text.replace(b"\n", b"\r\n"),
        text.replace(b"\n", b"\r"),
        text.replace(b"\n", b" \t\n\n"),
        text.rstrip(),
    ):
        path.write_bytes(variant)
        assert graph_of(path) == expected


@pytest.mark.parametrize("name", TEXTS[2:])
def test_utf16_is_named(name, folder):
    (folder / name).write_text((folder / name).read_text(encoding="utf-8"), encoding="utf-16")
    with pytest.raises(ModelError, match="Save it as UTF-8"):
        load_model(folder / name)


@pytest.mark.parametrize("name", MODELS)
def test_names_in_capitals_change_nothing(name, folder):
    expected = graph_of(folder / name)
    for each in name, "m.bin":
        (folder / each).rename(folder / each.upper())
    assert graph_of(folder / name.upper()) == expected


@pytest.mark.parametrize("name", [*MODELS, *COMPANIONS])
def test_a_failed_download_is_named(name, folder):
    whole, opened = (folder / name).read_bytes(), COMPANIONS.get(name, [name])
    for content, cause in (
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>" + b" " * len(whole), "HTML page"),
        *((whole[: len(whole) * part // 8], "cut off|incomplete") for part in (1, 4, 7)),
    ):
        (folder / name).write_bytes(content)
        with pytest.raises(ModelError, match=f"{name}.*({cause})"):
            load_model(*(folder / each for each in opened))


@pytest.mark.parametrize("name", ["m.pbtxt", "m.onnxtxt", "m.recipe"])
def test_a_fault_in_a_very_long_line_is_still_told(name, folder):
    (folder / name).write_text(f"{' ' * 500}? {'a ' * 500}")
    with pytest.raises(ModelError, match=r"(?i)501.*expected"):
        load_model(folder / name)
