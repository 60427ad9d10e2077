"""A row in the table of operators, or in that of profiles, is all that an addition takes."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eightfold.calib.gradients import rule_for
from eightfold.datasets import Sample
from eightfold.quant import load_model, quantize
from eightfold.quant.passes import simplify
from eightfold.quant.report.causes import check_saturation
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.profiles import PROFILES, Profile
from eightfold.runtime import Session, lowering
from eightfold.runtime.graph import operators
from eightfold.runtime.graph.channels import channel_axis, channel_count
from eightfold.runtime.graph.encoding import Encoding
from eightfold.runtime.graph.nodes import is_op
from eightfold.runtime.graph.operators import OPERATOR_ROWS, Factor, Role
from eightfold.runtime.graph.qdq import DQ, Q, encoding_in
from support import float_networks as networks
from support.end_to_end import quantize_and_run, sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

QUANTIZED = [name for name, row in OPERATOR_ROWS.items() if row.role is not Role.FLOAT]


@pytest.mark.parametrize("op_type", QUANTIZED)
def test_a_quantized_operator_has_a_lowering_and_a_gradient(op_type):
    assert op_type in lowering.RULES or OPERATOR_ROWS[op_type].formula
    assert rule_for(ir.node(op_type, [])) is not None


def test_every_row_is_an_operator_of_onnx():
    assert [name for name in OPERATOR_ROWS if not onnx.defs.has(name)] == []


@pytest.mark.parametrize(
    "op_type", [name for name in QUANTIZED if OPERATOR_ROWS[name].role is Role.POINTWISE]
)
def test_a_formula_and_its_traits_agree_with_onnxruntime(op_type):
    b = FloatBuilder(opset=24)
    y, row = b.node(op_type, b.image()), OPERATOR_ROWS[op_type]
    (feed,), node = b.samples(1), b.model(y).graph[0]
    (wanted,) = run_onnxruntime(b.proto(y), feed)
    np.testing.assert_allclose(row.formula(node, feed["x0"]), wanted, atol=1e-5)
    if row.factor is Factor.KEPT:
        np.testing.assert_allclose(row.formula(node, 3 * feed["x0"]), 3 * wanted, atol=1e-5)


@pytest.mark.parametrize("extension", [".onnx", ".xml", ".tflite", ".c"])
def test_a_new_pointwise_operator_is_one_row(monkeypatch, tmp_path, extension):
    row = operators._pointwise(lambda _, x: x / (1 + np.abs(x)))
    monkeypatch.setitem(OPERATOR_ROWS, "Softsign", row)
    b = FloatBuilder()
    y = b.layer(b.layer(b.image(), 3, 8, 3, then="Softsign"), 8, 4)
    path = tmp_path / f"net{extension}"
    report = quantize(b.model(y), b.samples(24), output=path, explain=False).report
    assert report.float_ops == [] and report.outputs[0].sqnr_db > 28
    floats = {node.op_type for node in Session(load_model(path)).float_nodes}
    assert floats.isdisjoint({"Conv", "Softsign"})


def test_a_new_target_is_one_row(monkeypatch):
    monkeypatch.setitem(PROFILES, "new", Profile("int8", pair_rule=False, integer_ends=True))
    b = FloatBuilder()
    outcome = quantize_and_run(b, *networks.squeezenet(b), target="new")
    graph = outcome.model.graph
    assert {encoding_in(node).dtype.name for node in graph if is_op(node, Q)} == {"int8"}
    assert all(is_op(output.producer(), DQ) for output in graph.outputs)
    del outcome.model.metadata_props["eightfold.target"]  # which excuses it from the pair rule
    assert check_saturation(outcome.model).status == "warning"
    assert sqnr_db(outcome.actual, outcome.expected) > 27


def test_a_target_gives_any_format_its_plan(tmp_path):
    b = FloatBuilder()
    model, samples = b.model(*networks.efficientnet(b)), b.samples(4)
    options = {"effort": "fast", "explain": False}
    own = quantize(model, samples, output=tmp_path / "own.tflite", **options).model
    quantize(model, samples, output=tmp_path / "told.onnx", target="litert", **options)
    np.testing.assert_equal(*(Session(m).run(samples[0]) for m in (tmp_path / "told.onnx", own)))
    with pytest.raises(ValueError, match=r"target is 'npu'\. Use one of onnxruntime"):
        quantize(model, samples, target="npu")


def test_a_clamp_stays_where_the_encoding_does_not_saturate_at_its_bound():
    b = FloatBuilder()
    model = simplify(b.model(b.layer(b.layer(b.image(), 3, 4, then="Relu"), 4, 4)))
    samples = [Sample("", feed) for feed in b.samples(2)]
    calibrated = calibrate(model, samples, 2, Settings(effort="fast"))
    plan = calibrated.planner.plan(Recipe())
    centred = replace(plan, encodings=dict.fromkeys(plan.encodings, Encoding(0.05, 128)))
    counts = [sum(is_op(n, "Relu") for n in calibrated.rewrite(p).graph) for p in (plan, centred)]
    assert counts == [0, 1]


def test_tokens_have_their_channels_last_and_feature_maps_first():
    b = FloatBuilder()
    maps = b.layer(b.image(), 3, 8)
    pixels = b.node("Transpose", maps, perm=[0, 2, 3, 1])
    hidden = b.node("Tanh", b.dense(pixels, 8, 5))
    back = b.node("Relu", b.node("Transpose", hidden, perm=[0, 3, 1, 2]))
    values = ir.convenience.create_value_mapping(simplify(b.model(b.layer(back, 5, 2))).graph)
    products = [v for v in values.values() if is_op(v.producer(), "MatMul")]
    found = [values[maps], products[0].producer().inputs[0], products[0], values[back]]
    assert [(channel_axis(v), channel_count(v)) for v in found] == [(1, 8), (3, 8), (3, 5), (1, 5)]


def test_a_dense_result_that_is_read_in_float_and_in_integers_is_rounded_once(tmp_path):
    """As in attention with a residual."""
    b = FloatBuilder()
    x = b.dense(b.float_input(np.zeros((1, 12, 8), np.float32)), 8, 16)
    mixed = b.dense(b.node("Softmax", b.dense(x, 16, 16)), 16, 16)
    y = b.dense(b.node("Add", b.node("Sin", x), b.node("Add", mixed, x)), 16, 4)
    result = quantize(b.model(y), b.samples(24), output=tmp_path / "net.tflite", explain=False)
    assert result.report.outputs[0].sqnr_db > 28
