"""Transformers whose sizes are fixed only after quantization, and what is said of bad samples."""

import numpy as np
import pytest

from eightfold.calib import CalibrationError
from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.output.saving import pin_shapes
from eightfold.runtime import ModelError, Session
from support import token_networks as networks
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder, f32
from support.oracles import CORE, run_onnxruntime, run_openvino
from support.qdq import check_isas
from support.tflite_export import float_tensors, run_as_source

QUICK = {"effort": "fast", "explain": False, "threads": 1}
WIDTH = 8


def tokens(b):
    """With an open length, and the number of each position."""
    x = b.float_input(np.zeros((1, 6, WIDTH), f32), (1, "length", WIDTH))
    length = b.node("Gather", b.node("Shape", x), np.int64(1))
    return b.dense(x, WIDTH, WIDTH), b.node("Range", np.int64(0), length, np.int64(1))


def test_openvino_can_fix_the_length_of_a_model_with_a_table_of_positions(tmp_path):
    b = FloatBuilder(opset=17)
    x, positions = tokens(b)
    rows = b.node("Gather", b.normal(20, WIDTH), b.node("Unsqueeze", positions, np.array([0])))
    y = b.dense(networks.layer_norm(b, b.node("Add", x, rows), WIDTH), WIDTH, 4)
    quantize(b.model(y), samples := b.samples(8), output=(path := tmp_path / "net.xml"), **QUICK)
    (model := CORE.read_model(path)).reshape([1, 6, WIDTH])
    (expected,) = run_onnxruntime(b.proto(y), samples[0])
    assert sqnr_db(run_openvino(model, samples[0])[0], expected) > 25
    assert all(node.op_type != "Clip" for node in load_model(path).graph)


@pytest.mark.parametrize("fill", [-np.inf, -1e30])
def test_a_causal_mask_that_becomes_constant_keeps_its_range(fill, tmp_path):
    b = FloatBuilder(opset=17)
    x, positions = tokens(b)
    is_later = b.node("Greater", positions, b.node("Unsqueeze", positions, np.array([1])))
    mask = b.node("Where", is_later, f32(fill), f32(0))
    y = networks.attend(b, x, WIDTH, masked=lambda scores: b.node("Add", scores, mask))
    model = quantize(b.model(y), samples := b.samples(8), **QUICK).model
    save_model(pin_shapes(model, {"x0": (1, 6, WIDTH)}), path := tmp_path / "net.tflite")
    (expected,) = run_onnxruntime(b.proto(y), samples[0])
    assert sqnr_db(run_as_source(path, samples[0], "AUTO")[0], expected) > 25


def test_a_norm_between_convolutions_stays_integer_in_files_of_fixed_sizes(tmp_path):
    b = FloatBuilder(opset=17)
    x = b.node("Transpose", b.layer(b.image(size=(4, 4)), 3, WIDTH), perm=[0, 2, 3, 1])
    x = b.node("Transpose", networks.layer_norm(b, x, WIDTH), perm=[0, 3, 1, 2])
    result = quantize(b.model(b.layer(x, WIDTH, 4)), b.samples(8), **QUICK)
    result.save(tmp_path / "net.c")
    result.save(tmp_path / "net.tflite")
    assert len(float_tensors(tmp_path / "net.tflite")) == 2


def test_a_block_on_a_map_of_one_position_is_integer():
    b = FloatBuilder(opset=17)
    x = b.layer(b.image(size=(1, 1)), 3, WIDTH)
    y = networks.layer_norm(b, b.node("Transpose", x, perm=[0, 2, 3, 1]), WIDTH)
    y = b.node("Transpose", networks.mlp(b, y, WIDTH), perm=[0, 3, 1, 2])
    y = b.node("Add", b.node("Mul", y, b.normal(1, WIDTH, 1, 1)), x)
    result = quantize(b.model(b.layer(y, WIDTH, 4)), b.samples(8), **QUICK)
    assert not Session(result.model).float_nodes


def masked_by_an_input(b):
    x = b.dense(b.float_input(np.zeros((1, 6, WIDTH), f32)), WIDTH, WIDTH)
    mask = b.node("Where", b.float_input(np.zeros(6, bool)), f32(-np.inf), f32(0))
    return b.model(networks.attend(b, x, WIDTH, masked=lambda scores: b.node("Add", scores, mask)))


def test_a_sample_that_is_all_padding_is_named():
    b = FloatBuilder(opset=17)
    with pytest.raises(CalibrationError, match="a mask hides every key"):
        quantize(masked_by_an_input(b), [b.feeds | {"x1": np.ones(6, bool)}], **QUICK)


def test_c_names_the_mask_and_not_a_node_that_computes_it(tmp_path):
    b = FloatBuilder(opset=17)
    with pytest.raises(ModelError, match="token numbers or a computed mask"):
        quantize(masked_by_an_input(b), [b.feeds], output=tmp_path / "net.c", **QUICK)


def test_a_token_beyond_the_table_points_to_the_tokenizer():
    b = FloatBuilder(opset=17)
    (y,), (text,) = networks.text_encoder(b), networks.texts(1)
    with pytest.raises(ModelError, match="Check the tokenizer"):
        quantize(b.model(y), [text | {"x0": text["x0"] + 3000}], **QUICK)


@pytest.mark.parametrize("batch", ["batch", 3])
def test_shifted_windows_are_integer_with_several_images(batch, tmp_path):
    b = FloatBuilder(opset=17)
    x = b.float_input(np.zeros((3, 8, WIDTH), f32), (batch, 8, WIDTH))

    def masked(scores):
        scores = b.reshape(b.node("Add", scores, b.normal(1, 2, 4, 4)), -1, 2, 2, 4, 4)
        mask = f32(-100) * (b.rng.random((1, 2, 1, 4, 4)) < 0.3)
        return b.reshape(b.node("Add", scores, mask), -1, 2, 4, 4)

    windows = b.reshape(b.dense(x, WIDTH, WIDTH), -1, 4, WIDTH)
    y = b.reshape(networks.attend(b, windows, WIDTH, masked=masked), -1, 8, WIDTH)
    y = b.dense(y, WIDTH, 4)
    model = quantize(b.model(y), samples := b.samples(8), **QUICK).model
    assert not (session := Session(model)).float_nodes
    (expected,) = run_onnxruntime(b.proto(y), samples[0])
    assert sqnr_db(next(iter(session.run(samples[0]).values())), expected) > 25
    check_isas(model, samples[0])
    save_model(pin_shapes(model, {"x0": (3, 8, WIDTH)}), path := tmp_path / "net.tflite")
    assert len(float_tensors(path)) == 2
    assert sqnr_db(run_as_source(path, samples[0], "AUTO")[0], expected) > 25
