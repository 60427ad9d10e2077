"""Finding a model's task from its outputs, and the loss that goes with it."""

import numpy as np
import onnx_ir as ir
import pytest
from scipy.special import expit

from eightfold.calib.losses import Branch, ClassScores, Detections, SquaredError
from eightfold.calib.tasks import find_objective
from eightfold.runtime import FloatExecutor
from support.float_networks import FloatBuilder

f32 = np.float32
ROWS = 200


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(f32)


def objective_for(*arrays, ending="Identity", task=None):
    """That of a model which gives these arrays, through `ending`."""
    b = FloatBuilder()
    model = b.model(*(b.node(ending, b.float_input(f32(array))) for array in arrays))
    return find_objective(model, [FloatExecutor(model).run(b.feeds)], task)


def logits():
    return normal(1, 100) + f32(12) * (np.arange(100) == 7)


def keypoints():
    return f32(np.random.default_rng(0).uniform([60, 60, -40], [180, 180, 0], (21, 3))).ravel()[
        None
    ]


def detections(box_form="centre", has_objectness=False):
    """Rows of a box and five scores. The first three rows are objects."""
    rng = np.random.default_rng(0)
    centres, sides = rng.uniform(50, 600, (ROWS, 2)), rng.uniform(10, 90, (ROWS, 2))
    boxes = {
        "centre": [centres, sides],
        "corners": [centres - sides / 2, centres + sides / 2],
        "offsets": [rng.normal(size=(ROWS, 4))],
    }[box_form]
    scores = expit(rng.normal(-7, 1, (ROWS, 5)))
    if has_objectness:
        scores[:, 1:] = expit(rng.normal(-1, 1, (ROWS, 4)))
    scores[:3, :2] = 0.8
    return f32(np.concatenate([*boxes, scores], axis=1))[None]


@pytest.mark.parametrize(
    ("array", "ending", "task", "is_sure", "kind"),
    [
        (logits(), "Identity", "classify", True, "classes"),
        (normal(1, 10), "Softmax", "classify", True, "classes"),
        (normal(1, 10), "LogSoftmax", "classify", True, "classes"),
        (normal(1, 10), "Identity", "classify", False, "classes?"),
        (logits(), "Sigmoid", "regress", False, "values"),
        (keypoints(), "Identity", "regress", True, "values"),
        (normal(1, 128), "LpNormalization", "embed", True, "values"),
        (normal(1, 128), "Relu", "embed", False, "values"),
        (np.pad(logits(), [(0, 0), (0, 28)]), "HardSwish", "embed", False, "values"),
        (normal(1, 1, 8, 8), "Sigmoid", "segment", True, "values"),
        (normal(1, ROWS, 32), "Identity", "regress", False, "values"),
        (normal(1, ROWS, 9) - 5, "Sigmoid", "regress", False, "values"),
    ],
)
def test_the_task_is_found(array, ending, task, is_sure, kind):
    found = objective_for(array, ending=ending)
    assert (found.task, found.is_sure, found.kinds) == (task, is_sure, kind)


@pytest.mark.parametrize("has_objectness", [False, True])
@pytest.mark.parametrize("box_form", ["centre", "corners", "offsets"])
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_detector_is_found_in_each_layout(axis, is_split, box_form, has_objectness):
    rows = detections(box_form, has_objectness)
    tables = [rows[..., 4:], rows[..., :4]] if is_split else [rows]
    found = objective_for(*(np.moveaxis(table, 2, axis) for table in tables))
    names = ("Identity1", "Identity0") if is_split else ("Identity0",)
    assert (found.task, found.is_sure) == ("detect", True)
    assert found.losses == (Detections(names, axis, box_form, (4, 5, 6, 7, 8), has_objectness),)


def test_a_softmax_s_background_class_is_not_a_score():
    rows = detections()
    rows[..., 5] = rows[..., 5].clip(max=0.1)
    background = 1 - rows[..., 4:].sum(axis=-1, keepdims=True)
    (loss,) = objective_for(rows[..., :4], np.concatenate([background, rows[..., 4:]], -1)).losses
    assert loss.scores == (5, 6, 7, 8, 9)


@pytest.mark.parametrize(
    ("array", "task", "kind"),
    [
        (logits(), "regress", "values"),
        (logits(), "embed", "values"),
        (keypoints(), "classify", "classes"),
        (detections(), "regress", "values"),
        (detections(), "detect", "detections"),
        (logits(), "detect", "values"),
    ],
)
def test_a_given_task_overrides_the_outputs(array, task, kind):
    found = objective_for(array, task=task)
    assert (found.task, found.is_sure, found.kinds) == (task, True, kind)


def test_only_a_sure_classifier_may_shift_its_outputs_for_free():
    y = normal(1, 10)
    guessed, sure = (
        objective_for(y, task=task).error({"Identity0": y}, {"Identity0": y + 1})
        for task in (None, "classify")
    )
    assert sure < 1e-9 and guessed > 0.1


def test_class_scores_are_judged_alike_with_and_without_a_softmax():
    figures = []
    for ending in ("Identity", "Softmax"):
        b = FloatBuilder()
        model = b.model(b.node(ending, b.float_input(np.zeros((1, 2), f32))))
        wanted, got = (FloatExecutor(model).run({"x0": f32([z])}) for z in ([0, 0], [5, 7]))
        figures.append(find_objective(model, [wanted], "classify").error(wanted, got))
    assert figures == pytest.approx([2, 2], rel=1e-5)  # each logit is off by 1, once centred


def test_a_lost_object_counts_more_than_a_pixel_on_every_box():
    rows = detections()
    lost, moved = rows.copy(), rows.copy()
    lost[0, 0, 4:] = 0
    moved[..., :4] += 1
    error, wanted = objective_for(rows).error, {"Identity0": rows}
    assert error(wanted, {"Identity0": lost}) > 10 * error(wanted, {"Identity0": moved}) > 0


def test_each_branch_of_a_concat_counts_the_same():
    loss = SquaredError("y", (Branch(2, False), Branch(3, False)), axis=1)
    y = normal(1, 5, 8) * f32([500, 500, 1, 1, 1])[:, None]
    for gains in ([1.1, 1.1, 1, 1, 1], [1, 1, 1.1, 1.1, 1.1]):
        assert loss.error({"y": y}, {"y": y * f32(gains)[:, None]}) == pytest.approx(0.005, 1e-3)


SPLIT = {"boxes": detections()[..., :4].swapaxes(1, 2), "y": detections()[..., 4:].swapaxes(1, 2)}
PROBED = {
    "map": (SquaredError("y", (Branch(None, False),)), {"y": normal(1, 3, 8, 8)}),
    "branches": (SquaredError("y", (Branch(4, False), Branch(5, True)), 2), {"y": detections()}),
    "classes": (ClassScores("y", "y"), {"y": normal(1, 100)}),
    "two classes": (ClassScores("y", "y"), {"y": f32([[6, -2]])}),
    "classes in doubt": (ClassScores("y", "y", doubt=0.5), {"y": normal(1, 100)}),
    "objectness": (
        Detections(("y",), 2, "corners", (4, 5, 6, 7, 8), True),
        {"y": detections("corners", True)},
    ),
    "two outputs": (Detections(("boxes", "y"), 1, "centre", (4, 5, 6, 7, 8), False), SPLIT),
}


@pytest.mark.parametrize("name", PROBED)
def test_a_probe_measures_the_error_of_its_loss(name):
    (loss, wanted), random = PROBED[name], np.random.default_rng(0)
    errors = {n: 0.05 + normal(*y.shape, seed=1) / 10 for n, y in wanted.items()}
    probes = (loss.probe(wanted, random) for _ in range(2000))
    probed = [sum(np.vdot(probe[n], errors[n]) for n in wanted) for probe in probes]
    got = {n: y + errors[n] for n, y in wanted.items()}
    assert np.mean(np.square(probed)) == pytest.approx(loss.error(wanted, got), rel=0.1)


def test_a_list_that_may_be_empty_is_not_class_scores():
    model = ir.from_onnx_text("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[4, 6] x, bool[4] keep) => (float[n, 6] y) { y = Compress<axis = 0>(x, keep) }""")
    objective = find_objective(model, [{"y": normal(2, 6)}, {"y": normal(0, 6)}])
    assert objective.kinds == "values"
    assert objective.error({"y": normal(0, 6)}, {"y": normal(0, 6)}) == 0


def test_a_column_that_is_zero_in_one_image_does_not_swamp_the_loss():
    rows = np.concatenate([detections(), f32(np.arange(ROWS) % 5).reshape(1, -1, 1)], axis=2)
    objective = objective_for(rows)
    rows[..., -1] = 0
    changed = rows.copy()
    changed[0, 0, -1] = 1
    (name,) = objective.losses[0].names
    assert 0 < objective.error({name: rows}, {name: changed}) < 1


def test_settling_a_doubt_changes_the_kinds_that_saved_statistics_record():
    vector = normal(1, 10)
    assert objective_for(vector).kinds != objective_for(vector, task="classify").kinds
