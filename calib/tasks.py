"""Finds what a model is for, from its graph, the values of its outputs and the data's labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from ..runtime import FloatExecutor
from ..runtime.graph.nodes import attribute, is_op, name_of
from ..runtime.graph.operators import Trait
from ..runtime.graph.shapes import shape_of, size_of
from ..runtime.graph.walks import final_operator, producer_before, sized_by_a_selection
from .budget import first_few
from .heads import head_of
from .losses import Branch, ClassScores, Detections, Loss, Objective, SquaredError
from .outputs import first_planes, float_outputs, joined_tensors
from .tensors import Tensors

SAMPLES_TO_LOOK_AT = 4
_DOUBT = 0.5
_WIDEST_LOGITS = 60  # odds of e^60 are no classifier's
_LOWEST_FEATURE = -0.4  # hard-swish, SiLU, GELU and Mish stay above it
_FEWEST_ROWS, _SHORTEST_EMBEDDING = 16, 64
_EMBEDDING_NAME = re.compile(r"embed|hidden_state|pooler|descriptor", re.I)
_NORMS = ("LayerNormalization", "RMSNormalization", "LpNormalization")
_MOST_CLASSES, _MOST_ROWS, _SAME_AS_NEIGHBOUR = 256, 256, 0.9  # in a segmenter's map


def stated_task(model: ir.Model, task: str | None, boxes: str | None) -> str | None:
    """What the flags say, or else the model before it has run."""
    return task or ("detect" if boxes or head_of(model) else None)


def objective_of(model: ir.Model, samples: Sequence[Sample], task: str | None = None) -> Objective:
    """Runs the float `model` on the first few `samples`. `task` overrides what they show."""
    runner = FloatExecutor(model, lean=True) if samples else None
    runs = (runner.run(sample.inputs) for sample in samples if runner)
    seen = first_few(runs, SAMPLES_TO_LOOK_AT, dict.values)
    return find_objective(model, seen, task)


def find_objective(model: ir.Model, seen: Sequence[Tensors], task: str | None = None) -> Objective:
    """`seen` are its outputs on some samples. In doubt, the loss includes plain squared error."""
    outputs, lists = float_outputs(model), sized_by_a_selection(model.graph)
    seen = [y for y in seen if all(np.isfinite(y[name_of(value)]).all() for value in outputs)]
    tables = [value for value in outputs if value not in lists]
    task = task or ("detect" if seen and _listed_head(model, seen) else None)
    detections = _detections(tables, seen) if seen and task in (None, "detect") else None
    found: list[tuple[str, bool, Loss]] = [("detect", True, detections)] if detections else []
    for value in outputs:
        if not (detections and name_of(value) in detections.names):
            arrays = [y[name_of(value)] for y in seen]
            own_task = None if found and task == "classify" else task  # only the first has classes
            found.append(_of_output(value, arrays, own_task, value in lists))
    guess, is_sure, _ = found[0] if found else ("regress", False, None)
    first = model.graph.outputs[0]
    if seen and first not in outputs and _is_class_map(seen[0][name_of(first)]):
        guess, is_sure = "segment", final_operator(first) == "ArgMax"
    return Objective(task or guess, bool(task) or is_sure, tuple(loss for _, _, loss in found))


def find_head(model: ir.Model, seen: Sequence[Tensors]) -> str | None:
    """As `head_of`, but where the shapes do not tell, the values in `seen` may."""
    if head := _listed_head(model, seen):
        return head
    floats = [y for y in model.graph.outputs if _is_real(seen[0].get(name_of(y)))]
    if found := _detections(floats, seen):
        return "ssd" if len(found.names) > 1 else "yolov5" if found.has_objectness else "yolov8"
    return None


def with_labels(
    objective: Objective, samples: Sequence[Sample], outputs: Sequence[np.ndarray], has_names: bool
) -> Objective:
    """For a model whose first output is a score for each class, or may be. `outputs` are that.

    Labels show a classifier, unless it looks like an embedding and gets none of them right: the
    images for such a model are often in folders too.
    """
    pairs = (pair for sample, y in zip(samples, outputs, strict=True) for pair in sample.rows_of(y))
    hits = [member.label == row.argmax() for member, row in pairs if member.label is not None]
    if has_names or (any(hits) if objective.task == "embed" else hits):
        return replace(objective, task="classify", is_sure=True)
    return objective


def with_masks(objective: Objective, samples: Sequence[Sample], output: np.ndarray) -> Objective:
    """Masks show that a map is a segmenter's, unless it is a single plane with no negative values,
    as depth is."""
    members = (member for sample in samples for member in sample.members or [sample])
    has_masks = any(member.origin and member.origin.mask for member in members)
    planes = first_planes(output)
    if objective.is_sure or not has_masks or planes is None:
        return objective
    is_class_map = objective.task == "segment" or len(planes) > 1 or planes.min() < 0
    return replace(objective, task="segment", is_sure=True) if is_class_map else objective


def _is_real(array: np.ndarray | None) -> bool:
    return array is not None and array.dtype.kind == "f" and bool(np.isfinite(array).all())


def _listed_head(model: ir.Model, seen: Sequence[Tensors]) -> str | None:
    if _are_finished_rows([y[name_of(model.graph.outputs[0])] for y in seen]):
        return "rows"
    return head_of(model, {name: array.shape for name, array in seen[0].items()})


def _are_finished_rows(tables: list[np.ndarray]) -> bool:
    """Two corners, a score and a whole number."""
    if not all(_is_real(y) and y.ndim in (2, 3) and y.shape[-1] == 6 for y in tables):
        return False
    left, top, right, bottom, score, kind = np.concatenate([t.reshape(-1, 6) for t in tables]).T
    is_box = (right >= left) & (bottom >= top) & (score >= 0) & (score <= 1) & (kind % 1 == 0)
    return bool(is_box.all() and (score % 1).any())


def _of_output(
    value: ir.Value, arrays: list[np.ndarray], task: str | None, is_list: bool
) -> tuple[str, bool, Loss]:
    """`is_list` if the data decide its size, as after non-maximum suppression."""
    name, last = name_of(value), producer_before(value, Trait.KEEPING_VALUES)
    shape = arrays[0].shape if arrays else tuple(size or 1 for size in shape_of(value) or ())
    long_axes = sum(size > 1 for size in shape[1:])
    if long_axes != 1 or is_list or is_op(last, "Sigmoid") or task not in (None, "classify"):
        if long_axes > 1 and len(shape) == 4 and is_op(last, "Sigmoid", "Softmax"):
            return "segment", True, _values(value)
        if len(shape) == 3 and shape[-1] >= _SHORTEST_EMBEDDING and _EMBEDDING_NAME.search(name):
            return "embed", True, _values(value)
        is_class_map = len(shape) == 4 and bool(arrays) and _is_class_map(arrays[0])
        return "segment" if is_class_map else "regress", False, _values(value)
    if last is not None and is_op(last, "Softmax"):
        return "classify", True, ClassScores(name, name_of(last.inputs[0]))
    rows = [row for y in arrays for row in y.reshape(len(y), -1).astype(np.float64)]
    guess, is_sure = ("classify", True) if task or is_op(last, "LogSoftmax") else _of_vectors(rows)
    if rows and not task and len(rows[0]) >= _SHORTEST_EMBEDDING and not is_op(last, "LogSoftmax"):
        guess, is_sure = _of_long_vectors(value, rows) or (guess, is_sure)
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
    lowest = float(min(row.min() for row in rows))
    if all(abs(np.linalg.norm(row) - 1) < 1e-3 for row in rows) and length >= _SHORTEST_EMBEDDING:
        return "embed", True
    if spread > _WIDEST_LOGITS:
        return "regress", not stands_out
    if not (lowest < 0 or stands_out or all(abs(row.sum() - 1) < 0.01 for row in rows)):
        return "embed" if length >= _SHORTEST_EMBEDDING else "regress", False
    return "classify", stands_out and lowest < _LOWEST_FEATURE


def _of_long_vectors(value: ir.Value, rows: list[np.ndarray]) -> tuple[str, bool] | None:
    """Embeddings are named so, or come from a norm. Their lengths are round, as few counts of
    classes are."""
    last = producer_before(value, Trait.KEEPING_VALUES)
    while last is not None and is_op(last, "Gather", "Slice", "ReduceMean") and last.inputs[0]:
        last = producer_before(last.inputs[0], Trait.KEEPING_VALUES)  # one token, or their mean
    if _EMBEDDING_NAME.search(name_of(value)) or is_op(last, *_NORMS):
        return "embed", True
    if len(rows[0]) % _SHORTEST_EMBEDDING or re.search("logit|class|prob", name_of(value), re.I):
        return None
    guess, is_sure = _of_vectors(rows)
    has_one_answer = len({row.argmax() for row in rows}) == 1 < len(rows)
    return ("embed", False) if guess == "classify" and (has_one_answer or not is_sure) else None


def _is_class_map(output: np.ndarray) -> bool:
    """Class numbers, or logits with a clear winner that holds over whole regions."""
    planes = first_planes(output)
    if planes is not None and planes.dtype.kind != "f":
        return len(planes) == 1
    if planes is None or len(planes) > _MOST_CLASSES or planes.min() >= 0:
        return False
    planes = planes if len(planes) > 1 else np.concatenate([np.zeros_like(planes), planes])
    planes = planes[:, :: len(planes[0]) // _MOST_ROWS + 1]
    winners, (second, best) = planes.argmax(axis=0), np.sort(planes, axis=0)[-2:]
    is_smooth = (winners[:, 1:] == winners[:, :-1]).mean() > _SAME_AS_NEIGHBOUR
    return bool(is_smooth and 1 < np.median(best - second) < _WIDEST_LOGITS)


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
