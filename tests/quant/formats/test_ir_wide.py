"""16-bit activations in OpenVINO IR."""

import re

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.runtime.graph.qdq import Q, encoding_in
from support.end_to_end import sqnr_db
from support.onnx_text import saved
from support.oracles import run_float, run_onnxruntime, run_openvino
from support.wide_networks import WideBuilder, block

f32 = np.float32


def written(b, y, folder):
    save_model(model := load_model(saved(b.proto(y), folder)), folder / "model.xml")
    return model, folder / "model.xml"


def encodings(model):
    return {encoding_in(node) for node in model.graph if node.op_type == Q}


@pytest.mark.parametrize(
    ("kinds", "least_db"),
    [
        (["uint16"], 60),
        (["int16"], 60),
        (["uint16", "uint8"], 35),
        (["uint8", "uint16"], 35),
        (["uint8", "uint16", "uint8"], 35),
        (["uint8"] * 4 + ["uint16"], 35),
    ],
)
def test_openvino_computes_it_and_it_reads_back_exactly(kinds, least_db, tmp_path):
    b = WideBuilder(*kinds)
    model, path = written(b, y := block(b), tmp_path)
    assert sqnr_db(run_openvino(path, b.feeds)[0], b.expected(y)[0]) > least_db
    back = load_model(path)
    assert encodings(back) == encodings(model) and all(n.op_type != "Clip" for n in back.graph)
    save_model(back, tmp_path / "back.onnx")
    np.testing.assert_array_equal(run_onnxruntime(tmp_path / "back.onnx", b.feeds), b.expected(y))


def test_another_tools_65536_levels_are_read_without_our_notes(tmp_path):
    b = WideBuilder("uint16")
    model, path = written(b, y := block(b), tmp_path)
    path.write_text(re.sub(r'name="eightfold"', 'name="other"', path.read_text()))
    back = load_model(path)
    assert {e.zero_point for e in encodings(back)} == {e.zero_point for e in encodings(model)}
    assert sqnr_db(run_float(back, b.feeds)[0], b.expected(y)[0]) > 60


def test_16_bit_codes_as_a_constant_and_as_an_output(tmp_path):
    b = WideBuilder("uint16")
    shift = b.node("DequantizeLinear", np.uint16([[[9]], [[60000]]]), f32(1e-4), np.uint16(300))
    y = b.node(
        "QuantizeLinear", b.node("Add", b.image(1, 2, 3, 3), shift), f32(3e-4), np.uint16(9999)
    )
    model, path = written(b, y, tmp_path)
    np.testing.assert_allclose(np.int32(run_openvino(path, b.feeds)), b.expected(y), 0, 1)
    assert [n.op_type for n in load_model(path).graph].count(Q) == 2
    assert encodings(load_model(path)) == encodings(model)


def test_an_8_bit_file_keeps_its_opset(tmp_path):
    b = WideBuilder("uint8")
    assert load_model(written(b, block(b), tmp_path)[1]).opset_imports[""] == 19
