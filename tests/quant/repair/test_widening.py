"""16 bits as a repair, and what a repair costs in time."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.quant import load_model, quantize
from eightfold.quant.passes import simplify
from eightfold.quant.repair.ranking import Edit, rank_repairs
from eightfold.quant.report.layers.attribution import Cost, Costs
from eightfold.quant.report.timing import Latency
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.runtime import ModelError, Session
from support import damage
from support.float_networks import FloatBuilder


def with_outlier_values():
    """Two channels of 'spiky' hold a huge constant, which 'reader' ignores.
    Every filter is easy to round, so the error is that of the tensor between the two."""
    b = FloatBuilder()
    x = b.layer(b.image(size=(8, 8)), 3, 16, 3, then="Relu")
    bias, filters = np.float32([300, 300] + [0] * 14), b.normal(16, 16, 1, 1, spread=0.3)
    filters[:2] = 0
    x = b.node("Relu", b.node("Conv", x, filters, bias))
    filters = b.normal(16, 16, 1, 1, spread=0.3)
    filters[:, :2] = 0
    model = b.model(b.layer(b.node("Relu", b.node("Conv", x, filters)), 16, 4))
    layers = (node for node in model.graph if node.op_type == "Conv")
    for name, node in zip(["stem", "spiky", "reader", "head"], layers, strict=True):
        node.name = name
    damage.node_named(model, "reader").inputs[0].name = "spikes"
    return model, b.samples(20), b.samples(10, seed=1)


MODEL, CALIBRATION, TEST = with_outlier_values()


def repaired(**options):
    return quantize(MODEL, CALIBRATION, TEST, effort="fast", max_drop=6, **options)


def has_16_bits(model):
    types = {value.dtype for value in model.graph.initializers.values()}
    return not types.isdisjoint([ir.DataType.UINT16, ir.DataType.INT16])


@pytest.mark.parametrize("output", ["net.onnx", "net.xml"])
def test_a_tensor_with_outliers_gets_16_bits_and_its_layers_stay_integer(tmp_path, output):
    report = repaired(output=tmp_path / output).report
    budget, written = report.budget, load_model(tmp_path / output)
    assert (budget.met, budget.wide_tensors, budget.float_nodes) == (True, ["spikes"], [])
    assert has_16_bits(written)
    assert not any(node.op_type == "Conv" for node in Session(written).float_nodes)
    assert report.outputs[0].sqnr_db > 24
    assert "is met, with 'spikes' at 16 bits." in str(report)
    assert report.to_dict()["budget"]["wide_tensors"] == ["spikes"]


@pytest.mark.parametrize(
    ("output", "bits"), [("net.tflite", "auto"), ("net.c", "auto"), ("net.onnx", "8")]
)
def test_where_16_bits_are_not_allowed_its_layers_go_to_float(tmp_path, output, bits):
    result = repaired(output=tmp_path / output, activations=bits)
    budget = result.report.budget
    assert budget.met and {"spiky", "reader"} <= set(budget.float_nodes)
    assert not budget.wide_tensors and not has_16_bits(result.model)


def test_integer_inputs_and_outputs_are_not_widened():
    b = FloatBuilder()
    model = b.model(b.layer(b.layer(b.image(), 3, 8, 3, then="Relu"), 8, 8))
    data = b.samples(20), b.samples(10, seed=1)
    plain, bounded = (
        quantize(model, *data, effort="fast", io="uint8", max_drop=d).report for d in (None, 0)
    )
    assert bounded.outputs[0].sqnr_db > plain.outputs[0].sqnr_db
    assert {*bounded.budget.wide_tensors} <= {model.graph[1].outputs[0].name}


def test_a_model_that_cannot_take_16_bits_is_still_repaired(monkeypatch):
    def only_floats(self, floats, wide, repair=Quantizer.repaired):
        if wide:
            raise ModelError("no such opset")
        return repair(self, floats)

    monkeypatch.setattr(Quantizer, "repaired", only_floats)
    report = repaired().report
    assert (report.budget.met, report.budget.float_nodes) == (True, ["spiky", "reader"])
    assert "a repair was passed over: no such opset" in report.warnings


def test_of_two_equal_errors_the_one_that_is_quicker_to_remove_comes_first():
    parts, costs = partition(simplify(MODEL)), Costs()
    costs.weights.update(stem=Cost(1, 1), head=Cost(1, 1))
    assert rank_repairs(parts, costs)[:2] == [{Edit("float", "head")}, {Edit("float", "stem")}]


def test_an_error_that_16_bits_removed_is_no_reason_for_float():
    parts, costs = partition(simplify(MODEL)), Costs()
    costs.tensors.update({name: Cost() for name in parts.activations}, spikes=Cost(9, 9))
    costs.weights.update(stem=Cost(1, 1))
    ranked = rank_repairs(parts, costs, parts.activations)
    assert ranked[:2] == [{Edit("wide", "spikes")}, {Edit("float", "stem")}]


def test_a_tensor_that_no_layer_touches_can_be_widened():
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 8)
    y = b.node("Sigmoid", x)
    model = simplify(b.model(b.layer(b.node("Add", y, b.layer(x, 8, 8)), 8, 8)))
    parts, costs = partition(model), Costs()
    source, between = (node.outputs[0].name for node in model.graph[:2])
    costs.tensors[source] = Cost(1, 1)
    assert {Edit("wide", between)} in rank_repairs(parts, costs, parts.activations)


def test_a_model_slower_than_float_says_so_first():
    report = repaired().report
    slow, fast = (replace(report, latency=Latency(2, ms, 1)) for ms in (3, 1))
    assert "slower than float here: it takes 1.50 times" in str(slow).splitlines()[0]
    assert slow.to_html().index("is slower than float") < slow.to_html().index("is met")
    assert "is met" in str(fast).splitlines()[0]
