"""Models that store integer weights and compute in float."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eightfold.quant import evaluate, load_model, quantize
from eightfold.runtime import ModelError
from eightfold.runtime.graph.qdq import is_quantized

RNG = np.random.default_rng(0)
SAMPLES = list(RNG.normal(size=(16, 1, 4)).astype("f4"))
NOTICE = "stores its weights as integers"
CODES = "int8[4,2] c = {90, -3, 17, 127, -60, 44, 5, -100}, float[2] s = {0.01, 0.002}"
WEIGHTS = "w = DequantizeLinear<axis=1>(c, s)"


def model_of(body):
    text = f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,4] x) => (float[1,2] y) <{CODES}, float t = {{0.05}}> {{ {body} }}"""
    return ir.from_proto(onnx.parser.parse_model(text))


def test_dequantized_weights_are_taken_with_a_warning():
    model = model_of(f"{WEIGHTS} y = MatMul(x, w)")
    result = quantize(model, SAMPLES, SAMPLES, effort="fast", threads=1)
    assert is_quantized(model), "the caller's model is not changed"
    assert not result.report.float_ops
    for report in result.report, evaluate(model, result.model, SAMPLES, threads=1):
        assert 30 < report.outputs[0].sqnr_db < 100
        assert sum(NOTICE in warning for warning in report.warnings) == 1
        assert not any("quantized too" in warning for warning in report.warnings)


def test_weights_with_a_scale_for_each_block():
    blocks = "b = Constant<value = float[2,2] {0.01, 0.02, 0.03, 0.04}>()"
    zeros = "z = Constant<value = int8[2,2] {0, 0, 0, 0}>()"
    weights = "w = DequantizeLinear<axis=0, block_size=2>(c, b, z)"
    model = model_of(f"{blocks} {zeros} {weights} y = MatMul(x, w)")
    report = quantize(model, SAMPLES, SAMPLES, effort="fast", threads=1).report
    assert 30 < report.outputs[0].sqnr_db < 100


def test_one_rounded_activation_makes_it_a_quantized_model():
    rounded = "q = QuantizeLinear(x, t) r = DequantizeLinear(q, t)"
    with pytest.raises(ModelError, match="already quantized"):
        quantize(model_of(f"{WEIGHTS} {rounded} y = MatMul(r, w)"), SAMPLES)


def test_the_published_keyword_spotter(shared, tmp_path):
    samples = list(RNG.normal(size=(8, 1, 49, 10, 1)).astype("f4"))
    source, output = shared / "tiny/kws_ref_model_float32.tflite", tmp_path / "a.tflite"
    report = quantize(source, samples, samples, output=output, effort="fast", threads=1).report
    assert any(NOTICE in warning for warning in report.warnings)
    assert report.outputs[0].sqnr_db > 15
    assert any(node.op_type == "QuantizeLinear" for node in load_model(output).graph)
    with pytest.raises(ModelError, match="already quantized"):
        quantize(shared / "tiny/kws_ref_model.tflite", samples)
