"""Finds what a model is for, from its graph and from the values of its outputs."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from ..runtime import FloatExecutor
from ..runtime.graph.nodes import attribute, is_op, name_of
from ..runtime.graph.operators import Trait
from ..runtime.graph.shapes import shape_of, size_of
from ..runtime.graph.walks import producer_before, sized_by_a_selection
from .losses import Branch, ClassScores, Detections, Loss, Objective, SquaredError
from .outputs import float_outputs, joined_tensors
from .tensors import Tensors

SAMPLES_TO_LOOK_AT = 4
_DOUBT = 0.5
_WIDEST_LOGITS = 60  # odds of e^60 are no classifier's
_FEWEST_ROWS, _SHORTEST_EMBEDDING = 16, 64


def objective_of(model: ir.Model, samples: Sequence[Sample], task: str | None = None) -> Objective:
    """Runs the float `model` on the first few `samples`. `task` overrides what they show."""
    runner = FloatExecutor(model) if samples else None
    seen = [runner.run(sample.inputs) for sample in samples[:SAMPLES_TO_LOOK_AT]] if runner else []
    return find_objective(model, seen, task)


def find_objective(model: ir.Model, seen: Sequence[Tensors], task: str | None = None) -> Objective:
    """`seen` are its outputs on some samples. In doubt, the loss includes plain squared error."""
    outputs, lists = float_outputs(model), sized_by_a_selection(model.graph)
    seen = [y for y in seen if all(np.isfinite(y[name_of(value)]).all() for value in outputs)]
    tables = [value for value in outputs if value not in lists]
    detections = _detections(tables, seen) if seen and task in (None, "detect") else None
    found: list[tuple[str, bool, Loss]] = [("detect", True, detections)] if detections else []
    for value in outputs:
        if not (detections and name_of(value) in detections.names):
            arrays = [y[name_of(value)] for y in seen]
            own_task = None if found and task == "classify" else task  # only the first has classes
            found.append(_of_output(value, arrays, own_task, value in lists))
    guess, is_sure, _ = found[0] if found else ("regress", False, None)
    return Objective(task or guess, bool(task) or is_sure, tuple(loss for _, _, loss in found))


def _of_output(
    value: ir.Value, arrays: list[np.ndarray], task: str | None, is_list: bool
) -> tuple[str, bool, Loss]:
    """`is_list` if the data decide its size, as after non-maximum suppression."""
    name, last = name_of(value), producer_before(value, Trait.KEEPING_VALUES)
    shape = arrays[0].shape if arrays else tuple(size or 1 for size in shape_of(value) or ())
    long_axes = sum(size > 1 for size in shape[1:])
    if long_axes != 1 or is_list or is_op(last, "Sigmoid") or task not in (None, "classify"):
        is_mask = long_axes > 1 and len(shape) == 4 and is_op(last, "Sigmoid", "Softmax")
        return "segment" if is_mask else "regress", is_mask, _values(value)
    if last is not None and is_op(last, "Softmax"):
        return "classify", True, ClassScores(name, name_of(last.inputs[0]))
    rows = [row for y in arrays for row in y.reshape(len(y), -1).astype(np.float64)]
    guess, is_sure = ("classify", True) if task or is_op(last, "LogSoftmax") else _of_vectors(rows)
    if guess != "classify" or (joined_tensors(value) and not is_sure):
        return "regress" if guess == "classify" else guess, is_sure, _values(value)
    return guess, is_sure, ClassScores(name, name, 0 if is_sure else _DOUBT)


def _of_vectors(rows: list[np.ndarray]) -> tuple[str, bool]:
    """A trained classifier's best logit stands out further than the largest of random numbers."""
    if not rows:
        return "classify", False
    length, spread = len(rows[0]), np.median([np.ptp(row) for row in rows])
    peak = np.median([(row.max() - row.mean()) / (row.std() + 1e-30) for row in rows])
    stands_out = bool(peak > 1.1 * math.sqrt(2 * math.log(length)) and spread > 4)
    is_signed = min(row.min() for row in rows) < 0
    if all(abs(np.linalg.norm(row) - 1) < 1e-3 for row in rows) and length >= _SHORTEST_EMBEDDING:
        return "embed", True
    if spread > _WIDEST_LOGITS:
        return "regress", not stands_out
    if not (is_signed or stands_out or all(abs(row.sum() - 1) < 0.01 for row in rows)):
        return "embed" if length >= _SHORTEST_EMBEDDING else "regress", False
    return "classify", stands_out and bool(is_signed)


def _values(value: ir.Value) -> SquaredError:
    def is_probability(part: ir.Value) -> bool:
        return is_op(producer_before(part, Trait.KEEPING_VALUES), "Sigmoid", "Softmax")

    parts, concat = joined_tensors(value), value.producer()
    axis = attribute(concat, "axis", 0) if parts and concat else 0
    branches = tuple(Branch(size_of(part, axis), is_probability(part)) for part in parts)
    return SquaredError(name_of(value), branches or (Branch(None, is_probability(value)),), axis)


def _detections(outputs: list[ir.Value], seen: Sequence[Tensors]) -> Detections | None:
    """One output of rows, or an output of boxes beside one of scores. Either may be transposed."""
    shapes = {name: seen[0][name].shape for name in map(name_of, outputs)}
    for axis, along in ((2, 1), (1, 2)):
        tables = {
            name: (shape[along], shape[axis])
            for name, shape in shapes.items()
            if len(shape) == 3
            and all(y[name].shape[axis] == shape[axis] for y in seen)
            and shape[along] >= max(_FEWEST_ROWS, shape[axis])
        }
        pairs = [(a, b) for a, b in permutations(tables, 2) if tables[a] == (tables[b][0], 4)]
        for names in [*pairs, *((name,) for name in tables if tables[name][1] > 4)]:
            joined = (np.concatenate([y[name] for name in names], axis) for y in seen)
            rows = np.concatenate([row for y in joined for row in np.moveaxis(y, axis, -1)])
            if found := _of_rows(names, axis, rows):
                return found
    return None


def _of_rows(names: tuple[str, ...], axis: int, rows: np.ndarray) -> Detections | None:
    is_bounded = (rows.min(axis=0) >= 0) & (rows.max(axis=0) <= 1)
    scores, typical = np.flatnonzero(is_bounded[4:]) + 4, np.median(rows, axis=0)
    if len(scores) > 1 and np.allclose(rows[:, scores].sum(axis=1), 1, atol=0.01):
        scores = np.delete(scores, typical[scores].argmax())  # a Softmax, with a background class
    # Nearly all rows are background. Four more probabilities in front would be classes, not a box.
    has_no_box = is_bounded[:4].all() and typical[:2].min() < 0.1
    if has_no_box or not len(scores) or typical[scores[0]] > 0.1:
        return None
    # Classes that are only scored given an object are high on background rows too.
    best_class = np.median(rows[:, scores[1:]].max(axis=1, initial=0))
    has_objectness = bool(best_class > max(0.02, 4 * typical[scores[0]]))
    return Detections(
        names,
        axis,
        _box_form(rows[:, :4]),
        tuple(scores.tolist()),
        has_objectness,
        tuple(np.square(rows[:, 4:]).mean(axis=0).tolist()),
    )


def _box_form(boxes: np.ndarray) -> str:
    """Positions in the image vary from row to row by more than a box's size. Offsets do not."""
    (first, _, third, _), spread = np.median(boxes, axis=0), boxes[:, 0].std()
    if (boxes[:, 2:] >= boxes[:, :2]).all(axis=1).mean() > 0.95 and spread > third - first:
        return "corners"
    return "centre" if boxes[:, 2:].min() >= 0 and spread > first / 4 > third / 20 else "offsets"
