"""What released versions wrote still opens, with the same results."""

import json
import shutil

import jsonschema
import numpy as np
import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError, observer
from eightfold.quant import evaluate, load_model, passes, quantize
from eightfold.quant.cli import main
from eightfold.runtime import Session
from eightfold.runtime.graph.operators import is_layer
from support.commands import EXAMPLES

MODELS = ["a.onnx", "a.xml", "b.tflite", "b.c"]
TEST_IMAGES = EXAMPLES / "digits" / "test"


@pytest.fixture
def released(shared, tmp_path):
    return shutil.copytree(
        shared / "released" / "e9d8a92", tmp_path / "old", copy_function=shutil.copyfile
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_outputs(released, name):
    expected, session = np.load(released / "expected.npz"), Session(load_model(released / name))
    shape = load_model(released / name).graph.inputs[0].shape[1:]
    got = [session.run({session.input_names[0]: x.reshape(1, *shape)}) for x in expected["x"]]
    outputs = np.concatenate([y[session.output_names[0]] for y in got])
    np.testing.assert_array_equal(outputs.ravel(), expected[name].ravel())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_s_metadata_still_serves_every_command(released, name, tmp_path, capsys):
    assert main(["run", str(released / name), str(next((TEST_IMAGES / "7").iterdir()))]) == 0
    assert "class 7" in capsys.readouterr().out.splitlines()[1]
    assert main(["convert", str(released / name), str(tmp_path / "again.tflite")]) == 0
    report = evaluate(released / "digits.onnx", tmp_path / "again.tflite", TEST_IMAGES)
    assert "stored in the model" in report.preprocessing.why["normalisation"]
    assert min(layer.weight_sqnr_db for layer in report.layers) > 25  # by the channel maps


def test_a_report_fits_the_schema_and_its_scores_are_found_again(released):
    old = json.loads((released / "a.json").read_text())
    jsonschema.validate(old, json.loads((EXAMPLES.parent / "docs/report.schema.json").read_text()))
    new = evaluate(released / "digits.onnx", released / "a.onnx", TEST_IMAGES).to_dict()
    assert old.keys() <= new.keys()
    assert new["accuracy"] == old["accuracy"]
    assert new["fidelity"]["kl"] == pytest.approx(old["fidelity"]["kl"], rel=1e-2)


def reused(released, monkeypatch, model=None):
    monkeypatch.setattr(observer, "backpropagate", lambda *_: pytest.fail("measured again"))
    before, model = (released / "a.stats").read_bytes(), model or released / "digits.onnx"
    result = quantize(
        model, released / "calib", TEST_IMAGES, stats=released / "a.stats", explain=False
    )
    assert result.report.calibration.reused_statistics
    assert (released / "a.stats").read_bytes() == before
    return result.report.to_dict()["fidelity"]["kl"]


def test_saved_statistics_are_reused(released, monkeypatch):
    old = json.loads((released / "a.json").read_text())["fidelity"]["kl"]
    assert reused(released, monkeypatch) < 1.5 * old


def test_saved_statistics_outlive_a_change_to_the_passes(released, monkeypatch):
    def rename_weights(model):
        values = [v for v in model.graph.initializers.values() if not v.name.endswith("!")]
        for value in values:
            value.name += "!"
        return bool(values)

    unchanged = reused(released, monkeypatch)
    monkeypatch.setattr(passes, "_PASSES", (*passes._PASSES, rename_weights))
    assert reused(released, monkeypatch) == pytest.approx(unchanged, rel=0.3)


@pytest.mark.parametrize("position", [0, -1])
def test_saved_statistics_do_not_serve_other_weights(released, monkeypatch, position):
    model = load_model(released / "digits.onnx")
    weights = [node for node in model.graph if is_layer(node)][position].inputs[1]
    weights.const_value = ir.tensor(weights.const_value.numpy() * 1.001, name=weights.name)
    with pytest.raises(CalibrationError, match="the model differs"):
        reused(released, monkeypatch, model)
