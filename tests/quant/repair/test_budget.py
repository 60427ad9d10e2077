"""`max_drop`, from the samples to the file."""

import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.datasets import DataError
from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.cli import main
from eightfold.quant.pipeline import job
from eightfold.quant.repair.budget import meet_budget
from eightfold.runtime import FloatExecutor, Session
from support import damage
from support.float_networks import FloatBuilder

WHOLE, samples = damage.classifier()
MODEL = damage.with_outlier_weights(WHOLE, "fourth", feeder="third")
CALIBRATION, TEST = samples(30), samples(120, seed=1)


def answers(runner):
    return np.array([next(iter(runner.run(x).values())).argmax() for x in TEST])


LABELS = answers(FloatExecutor(MODEL))


def float_layers(model):
    return [node.name for node in Session(model).float_nodes if node.name in damage.LAYERS]


@pytest.mark.parametrize(
    ("effort", "output"), [("fast", "net.xml"), ("default", "net.onnx"), ("fast", "net.tflite")]
)
def test_the_damaged_layer_comes_first_and_is_repaired_alone(tmp_path, effort, output):
    before = quantize(MODEL, CALIBRATION, zip(TEST, LABELS, strict=True), effort=effort).report
    assert before.layers[0].name == "fourth" and before.accuracy.drop > 20

    labelled, path = zip(TEST, LABELS, strict=True), tmp_path / output
    report = quantize(MODEL, CALIBRATION, labelled, effort=effort, output=path, max_drop=15).report
    budget = report.budget
    assert (budget.met, budget.float_nodes, budget.measure) == (True, ["fourth"], "points of top-1")
    assert (budget.searched_samples, budget.unseen_samples, budget.confirmations) == (60, 60, 1)
    assert report.accuracy.drop == pytest.approx((budget.searched_drop + budget.unseen_drop) / 2)
    assert float_layers(load_model(path)) == ["fourth"]
    assert "budget" in next(op.reason for op in report.float_ops if op.name == "fourth")


def test_a_damaged_layer_ahead_of_a_sum_does_not_take_the_sum_along():
    model = damage.with_outlier_weights(WHOLE, "second", feeder="first")
    report = quantize(model, CALIBRATION, TEST, effort="fast", max_drop=15).report
    assert [op.name for op in report.float_ops] == report.budget.float_nodes == ["second"]


def test_c_gets_the_cheaper_end_in_float(tmp_path):
    result = quantize(MODEL, CALIBRATION, TEST, effort="fast", output=tmp_path / "n.c", max_drop=15)
    assert result.report.budget.met and float_layers(result.model) == ["fourth", "head"]


def test_a_further_file_that_misses_the_budget_is_named(tmp_path, monkeypatch):
    def failing_for_tflite(quantizer, *others):
        quantized, budget, notes = meet_budget(quantizer, *others)
        is_tflite = quantizer.settings.profile.one_width
        return quantized, replace(budget, met=False, drop=19) if is_tflite else budget, notes

    monkeypatch.setattr(job, "meet_budget", failing_for_tflite)
    paths = [tmp_path / "n.onnx", tmp_path / "n.tflite"]
    report = quantize(MODEL, CALIBRATION, TEST, effort="fast", output=paths, max_drop=15).report
    assert [float_layers(load_model(path)) for path in paths] == [["fourth"]] * 2
    assert "missed by 4 " in str(report) and "n.tflite: it loses more than" in str(report)


def test_one_sample_beyond_the_limit_does_not_replace_those_held_back():
    report = quantize(WHOLE, samples(49), limit=48, effort="fast", max_drop=50).report
    assert (report.scoring.on, report.budget.unseen_samples) == ("held back", 5)


def test_without_labels_or_eval_changed_answers_are_confirmed_on_samples_held_back():
    result = quantize(MODEL, samples(96), effort="fast", max_drop=15)
    budget = result.report.budget
    assert (budget.measure, budget.float_nodes) == ("percent of answers changed", ["fourth"])
    assert budget.searched_samples + budget.unseen_samples == 96
    assert budget.unseen_samples == result.report.calibration.held_back
    assert np.mean(answers(Session(result.model)) != LABELS) < 0.15


def test_a_tensor_with_an_outlier_channel_takes_the_layers_on_both_sides_or_16_bits():
    model = damage.with_outlier_channel(WHOLE, "third", "fourth")
    narrow, mixed = (
        quantize(model, CALIBRATION, TEST, effort="fast", max_drop=8, activations=bits)
        for bits in ("8", "auto")
    )
    assert float_layers(narrow.model) == ["third", "fourth"]
    assert float_layers(mixed.model) == ["fourth"]  # its weights for that channel round to zero
    assert damage.node_named(model, "fourth").inputs[0].name in mixed.report.budget.wide_tensors


def test_a_model_within_its_budget_is_the_one_made_without_any():
    plain, bounded = (quantize(WHOLE, CALIBRATION, TEST, max_drop=d) for d in (None, 20))
    assert ir.to_proto(plain.model) == ir.to_proto(bounded.model)
    assert (bounded.report.budget.met, bounded.report.budget.unseen_samples) == (True, 120)


@pytest.mark.parametrize(
    ("ending", "measure"),
    [("Sigmoid", "points of IoU with the float model"), (None, "percent of relative RMS error")],
)
def test_masks_and_other_outputs_have_measures_of_their_own(ending, measure):
    b = FloatBuilder()
    x = b.layer(b.layer(b.image(), 3, 16, 3, then="Relu"), 16, 16, 3, then="Relu")
    model = b.model(b.layer(x, 16, 1, then=ending))
    layers = [node for node in model.graph if node.op_type == "Conv"]
    layers[0].name, layers[1].name = "before", "damaged"
    model = damage.with_outlier_weights(model, "damaged", feeder="before")
    test = b.samples(10, seed=1)
    result = quantize(model, b.samples(20), test, effort="fast", max_drop=6)
    budget = result.report.budget
    assert (budget.measure, budget.met, budget.float_nodes) == (measure, True, ["damaged"])
    wanted, got = (
        np.array([next(iter(runner.run(x).values())) for x in test[1::2]])
        for runner in (FloatExecutor(model), Session(result.model))
    )
    iou = np.sum((wanted > 0.5) & (got > 0.5)) / max(np.sum((wanted > 0.5) | (got > 0.5)), 1)
    lost = 1 - iou if ending else np.linalg.norm(wanted - got) / np.linalg.norm(wanted)
    assert budget.unseen_drop == pytest.approx(100 * lost, rel=1e-3)


def two_heads(join):
    """Scores beside boxes in pixels. The layer 'damaged' reaches only the second output."""
    b = FloatBuilder()
    trunk = b.layer(b.image(size=(8, 8)), 3, 16, 3, then="Relu")
    own = b.layer(trunk, 16, 16, 3, then="Relu")
    scores = b.layer(own, 16, 4, then="Sigmoid")
    boxes = b.node("Mul", b.layer(trunk, 16, 4, then="Sigmoid"), np.float32(640))
    model = b.model(*join(b, trunk, boxes, scores))
    _, before, damaged, *_ = (node for node in model.graph if node.op_type == "Conv")
    before.name, damaged.name = "before", "damaged"
    return damage.with_outlier_weights(model, "damaged", feeder="before")


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_branch_beside_a_much_larger_one_is_ranked_and_repaired(effort):
    model = two_heads(lambda b, _, boxes, scores: [b.node("Concat", boxes, scores, axis=1)])
    assert quantize(model, CALIBRATION, effort=effort).report.layers[0].name == "damaged"
    budget = quantize(model, CALIBRATION, TEST[:20], effort=effort, max_drop=5).report.budget
    assert (budget.met, budget.float_nodes) == (True, ["damaged"])


def test_a_classifiers_other_outputs_are_named_if_they_lose_more_than_the_budget():
    model = two_heads(lambda b, x, _, scores: [b.node("Softmax", b.classify(x, 16)), scores])
    report = quantize(model, CALIBRATION, TEST[:20], effort="fast", max_drop=10).report
    name = model.graph.outputs[1].name
    assert any(f"counts only the class scores, and '{name}'" in text for text in report.warnings)


def test_an_answer_that_never_varies_is_no_proof_of_a_classifier():
    model = WHOLE.clone()
    bias = damage.node_named(model, "head").successors()[0].inputs[1]
    bias.const_value = ir.tensor(np.float32([100] + [0] * 9), name=bias.name)
    result = quantize(model, CALIBRATION, TEST[:20], effort="fast", max_drop=10, task="classify")
    assert any("nearly every sample gets the same" in text for text in result.report.warnings)


@pytest.mark.parametrize("ending", [None, "Softmax"])
def test_a_vector_that_is_not_class_scores_is_bounded_by_its_error(ending):
    b = FloatBuilder()
    model = b.model(b.activate(b.classify(b.layer(b.image(), 3, 16, 3, then="Relu"), 16), ending))
    data = b.samples(20), b.samples(10, seed=1)
    report = quantize(model, *data, effort="fast", max_drop=10, task="regress").report
    assert report.budget.measure == "mean error, in the output's units"
    assert report.budget.drop == report.regression.mean_error > 0


def test_answers_counted_on_a_guess_draw_a_warning():
    report = quantize(WHOLE, CALIBRATION, TEST[:20], effort="fast", max_drop=50).report
    assert any("If the output is not class scores" in text for text in report.warnings)


def test_the_users_metric_is_what_the_budget_counts():
    def right_answers(outputs, samples):
        scores = (next(iter(found.values())) for found in outputs)
        return np.mean([y.argmax() == s.label for y, s in zip(scores, samples, strict=True)])

    labelled = zip(TEST, LABELS, strict=True)
    report = quantize(
        MODEL, CALIBRATION, labelled, effort="fast", max_drop=0.08, metric=right_answers
    ).report
    assert (report.budget.measure, report.budget.float_nodes) == (
        "loss of right_answers",
        ["fourth"],
    )
    assert report.metric.float_score == 1
    assert report.metric.drop == pytest.approx(report.accuracy.drop / 100)


@pytest.mark.parametrize("score", [None, float("nan"), "high", np.ones(3)])
def test_a_metric_must_give_one_number(score):
    with pytest.raises(DataError, match="Return one finite number"):
        quantize(WHOLE, CALIBRATION[:2], TEST[:2], effort="fast", metric=lambda *_: score)


def test_too_few_samples_to_confirm_on_are_refused():
    with pytest.raises(DataError, match="too few samples to confirm"):
        quantize(WHOLE, CALIBRATION[:10], effort="fast", max_drop=1)


def test_a_budget_out_of_reach_keeps_the_best_model_states_the_gap_and_exits_1(tmp_path, capsys):
    model = MODEL.clone()
    model.graph.outputs.append(damage.node_named(model, "fourth").outputs[0])
    save_model(model, tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", np.concatenate([next(iter(x.values())) for x in CALIBRATION]))
    arguments = [tmp_path / "net.onnx", "--calib", tmp_path / "x.npy", "--effort", "fast"]
    arguments += ["--max-drop", "0", "--report", tmp_path / "report.json"]
    assert main(["quantize", *map(str, arguments)]) == 1

    budget = json.loads((tmp_path / "report.json").read_text())["budget"]
    assert not budget["met"] and 0 < budget["drop"] < 3 and budget["trials"] <= 6
    assert f"missed by {budget['drop']:.3g}" in capsys.readouterr().out
    kept = float_layers(load_model(tmp_path / "net.int8.onnx"))
    assert "fourth" in kept and len(kept) < len(damage.LAYERS)
