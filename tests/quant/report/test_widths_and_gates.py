"""The report on models that have 16-bit activations, or gates."""

import pytest

from eightfold.quant import evaluate, quantize, save_model
from eightfold.quant.cli import main
from support import damage
from support.float_networks import FloatBuilder


@pytest.mark.parametrize("extension", [".onnx", ".xml", ".tflite"])
def test_16_bit_activations_are_named_and_examined(tmp_path, capsys, extension):
    (model, samples), path = damage.classifier(), tmp_path / f"net{extension}"
    report = quantize(model, samples(20), output=path, activations=16, effort="fast").report
    line = next(line for line in str(report).splitlines() if line.startswith("16 bits"))
    assert len(report.to_dict()["wide_activations"]) >= len(damage.LAYERS) and "more" in line
    assert "<th>16 bits</th>" in report.to_html()
    assert sorted(layer.name for layer in report.layers) == sorted(damage.LAYERS)
    rows = [layer.activation for layer in report.layers if layer.activation]
    assert len(rows) >= len(damage.LAYERS) - 1
    assert all(row.sqnr_db > 60 and row.histogram[0] == row.histogram[-1] == 0 for row in rows)
    assert main(["inspect", str(path)]) == 0
    assert line in capsys.readouterr().out


@pytest.fixture(scope="module", params=["HardSwish", "SiLU"])
def gated(request):
    """Its first layer's channels differ so much in width that factors must cross the function."""
    b = FloatBuilder()
    widths = (2.0 ** b.rng.uniform(-3, 4, 16)).astype("f4")[:, None, None]
    x = b.node("Conv", b.image(size=(8, 8)), b.normal(16, 3, 1, 1) * widths[:, None])
    x = b.node("Conv", b.activate(x, request.param), b.normal(16, 16, 1, 1) / widths / 4)
    model = b.model(b.layer(b.activate(x, request.param), 16, 4))
    int8 = quantize(model, b.samples(40), activations=8, target="litert", explain=False).model
    assert any(node.name.endswith(".gate") for node in int8.graph)
    return model, int8, b.samples(8)


@pytest.mark.parametrize("extension", [".onnx", ".xml", ".tflite", ".c"])
def test_a_gate_is_not_a_layer(gated, tmp_path, extension):
    model, int8, data = gated
    save_model(int8, tmp_path / f"net{extension}")
    report = evaluate(model, tmp_path / f"net{extension}", data)
    findings = {check.name: check.finding for check in report.checks}
    assert len(report.layers) == 3 and "No float layer" not in findings["worst layer"]
    assert "int8 weights (3)" in findings["saturation"]
    assert min(layer.weight_sqnr_db for layer in report.layers) > 25
    assert min(layer.activation.sqnr_db for layer in report.layers) > 25


def test_a_float_model_s_own_gate_is_a_layer():
    b = FloatBuilder()
    x = b.layer(b.image(size=(8, 8)), 3, 8)
    model = b.model(b.layer(b.node("Mul", x, b.layer(x, 8, 8, group=8, then="Sigmoid")), 8, 4))
    assert len(quantize(model, b.samples(20), effort="fast").report.layers) == 3
