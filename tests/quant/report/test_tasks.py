"""The verdict goes by the model's task, and says first if the model is ruined."""

import json
from dataclasses import replace

import jsonschema
import numpy as np
import onnx
import pytest

from eightfold.datasets import DataError
from eightfold.quant import evaluate, quantize, save_model
from eightfold.quant.cli import main
from support import damage
from support.commands import EXAMPLES, tiny_cnn
from support.float_networks import FloatBuilder

MODEL, samples = damage.classifier()
CALIBRATION, TEST = samples(20), samples(16, seed=1)


@pytest.fixture(scope="module")
def int8():
    return quantize(MODEL, CALIBRATION, effort="fast", explain=False).model


def vector(centres, then=None):
    """Models that differ only in `centres` and `then` have the same weights."""
    b = FloatBuilder()
    x = b.reshape(b.layer(b.image(size=(4, 4)), 3, 4, then="Relu"), 1, 64)
    y = b.node("Add", b.dense(x, 64, len(centres)), np.float32(centres))
    return b.model(b.activate(y, then)), b.samples(20)


def detector(score_shift=0.0):
    b = FloatBuilder()
    x = b.layer(b.image(size=(8, 8)), 3, 8, then="Relu")
    boxes = b.node("Add", b.layer(x, 8, 4), np.float32(300))
    scores = b.node("Sigmoid", b.node("Add", b.layer(x, 8, 3), np.float32(score_shift - 5)))
    rows = b.reshape(b.node("Concat", boxes, scores, axis=1), 1, 7, 64)
    return b.model(b.node("Transpose", rows, perm=[0, 2, 1])), b.samples(8)


def first_line(report):
    return str(report).splitlines()[0]


def test_coordinates_are_not_reported_as_answers():
    model, data = vector(np.linspace(-40, 180, 21))
    report = quantize(model, data, data, effort="fast").report
    assert report.to_dict()["task"] == "regress" and report.changed is None
    assert "in its own units" in first_line(report) and "answer" not in str(report)


def test_a_guessed_classifier_is_judged_by_its_values_too():
    centres = [-3, -2, -3, 3.5, -2]
    (model, data), (clipped, _) = vector(centres), vector(centres, "Relu")
    guessed = evaluate(model, clipped, data, explain=False)
    assert (guessed.task, guessed.task_is_sure, guessed.changed) == ("classify", False, 0)
    assert guessed.ruined and "SQNR" in guessed.to_dict()["verdict"] and "a guess" in str(guessed)
    told = evaluate(model, clipped, data, explain=False, task="classify")
    assert told.task_is_sure and told.to_dict()["verdict"] == "INT8 changes 0 of 20 answers."


def test_labels_mean_a_classifier_unless_the_task_is_given():
    model, data = vector(np.linspace(-40, 180, 21))
    labelled = [(x, 20) for x in data]
    report = evaluate(model, model, labelled, explain=False)
    assert (report.task, report.task_is_sure, report.accuracy.int8_top1) == ("classify", True, 100)
    report = evaluate(model, model, labelled, explain=False, task="embed")
    assert (report.task, report.accuracy, report.changed) == ("embed", None, None)


def test_eval_takes_the_task_and_its_json_fits_the_schema(int8, tmp_path):
    paths = [tmp_path / name for name in ("float.onnx", "int8.onnx", "x.npy", "report.json")]
    save_model(MODEL, paths[0])
    save_model(int8, paths[1])
    np.save(paths[2], np.concatenate([x for sample in TEST for x in sample.values()]))
    floats, quantized, data, report = map(str, paths)
    assert (
        main(["eval", floats, quantized, "--data", data, "--report", report, "--task=embed"]) == 0
    )
    written = json.loads(paths[3].read_text())
    schema = json.loads((EXAMPLES.parent / "docs/report.schema.json").read_text())
    jsonschema.validate(written, schema)
    assert (written["task"], written["ruined"], written["wide_activations"]) == ("embed", False, [])


def test_a_task_that_cannot_be_is_refused(int8):
    with pytest.raises(ValueError, match="Use one of classify"):
        evaluate(MODEL, int8, TEST, task="pose")
    with pytest.raises(DataError, match="--task is regress"):
        evaluate(MODEL, int8, TEST, task="regress", classes="names.txt")


def test_a_detector_that_finds_little_is_judged_on_its_scores():
    (model, data), (timid, _) = detector(), detector(score_shift=-1)
    report = evaluate(model, timid, data, explain=False)
    assert report.task == "detect" and report.outputs[0].sqnr_db > 60
    assert "is ruined" in first_line(report) and ", scores' is off by" in first_line(report)
    assert not evaluate(model, detector(score_shift=0.01)[0], data, explain=False).ruined


def test_a_ruined_classifier_says_so_first_everywhere(int8):
    broken = damage.damaged_int8(int8, "head", "shuffled weights")
    report = evaluate(MODEL, broken, TEST, task="classify")
    assert "is ruined" in first_line(report) and "eightfold quantize" in first_line(report)
    assert report.to_dict()["ruined"] and 'class="verdict bad"' in report.to_html()
    assert not evaluate(MODEL, int8, TEST, task="classify", explain=False).ruined


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"activations": 8}, "Try --activations 16, or --max-drop 1."),
        ({"activations": 16}, "Try --max-drop 1, or --keep-float "),
        ({"target": "c"}, "Try --max-drop 1."),
        ({"effort": "fast"}, "Try the default effort, or --activations 16."),
    ],
)
def test_the_advice_fits_the_run(options, advice):
    unlike = [{name: 30 * x for name, x in sample.items()} for sample in TEST]
    report = quantize(MODEL, CALIBRATION, unlike, **options).report
    assert advice in first_line(replace(report, checks=()))


@pytest.mark.parametrize(("name", "task"), [("y", "classify"), ("logits", None), ("y", None)])
def test_labels_beside_several_outputs_are_scored_or_said_not_to_be(tmp_path, name, task):
    model = tiny_cnn()
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    features = model.graph.node[-1].input[0]
    model.graph.output.append(onnx.helper.make_tensor_value_info(features, 1, [1, 8]))
    onnx.save(model, tmp_path / "m.onnx")
    data = [(np.random.default_rng(0).normal(size=(4, 3, 16, 16)), np.arange(4))]
    result = quantize(tmp_path / "m.onnx", data, data, task=task, effort="fast", explain=False)
    is_scored = result.report.accuracy is not None
    assert is_scored == (task is not None or name == "logits")
    assert is_scored != any("labels were not used" in w for w in result.report.warnings)
