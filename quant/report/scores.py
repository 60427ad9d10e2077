"""Running totals that compare a quantized model's outputs with the float model's."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from scipy.special import log_softmax, softmax

from ...calib.outputs import as_planes
from ...runtime.graph.nodes import name_of
from ...runtime.graph.walks import final_operator

PROBABILITY_FLOOR = 1 / 512  # half a step of an 8-bit probability, which may have rounded to 0
_VALUES_AT_ONCE = 2**20  # each is copied several times, in float64
_TINY = 1e-30
LIMIT_DB = 150.0  # about float32's own. Equal outputs get it, and an error on zeros its negative


@dataclass(frozen=True)
class Fidelity:
    """One output. `agreement` and `iou` are in percent. What means nothing for its kind is None."""

    name: str
    kind: str
    kl: float | None
    agreement: float | None
    sqnr_db: float | None
    iou: float | None = None


class FidelityTally:
    """One output's totals. Its kind is settled by the first float result:

    logits         a classifier's scores, which a softmax turns into probabilities
    probabilities  values that sum to 1 along an axis
    mask           a Sigmoid's map, each element its own probability
    integers       class numbers and the like, which are right or wrong
    values         anything else
    """

    def __init__(self, name: str, last_op: str, classes: int | None) -> None:
        self.name = name
        self.unlike_shapes = 0
        self._final_operator, self._classes = last_op, classes
        self._kind, self._axis = "", -1
        self._signal = self._noise = self._kl = 0.0
        self._answers = self._agreed = 0
        self._shared, self._covered = Counter[int](), Counter[int]()  # pixels by class

    def add(self, wanted: np.ndarray, got: np.ndarray) -> None:
        if wanted.shape != got.shape:  # as after non-maximum suppression
            self.unlike_shapes += 1
            return
        if not wanted.size:
            return
        if self._classes:
            wanted, got = wanted.reshape(-1, self._classes), got.reshape(-1, self._classes)
        self._kind = self._kind or self._settle_kind(wanted)
        is_map = as_planes(wanted) is not None
        whole = self._axis % wanted.ndim if self._kind in ("probabilities", "logits") else None
        axis = max(range(wanted.ndim), key=lambda a: (a != whole) * wanted.shape[a], default=0)
        if (pieces := wanted.size // _VALUES_AT_ONCE) < 2 or axis == whole:
            self._add(wanted, got, is_map)
            return
        splits = (
            np.array_split(side, min(pieces, side.shape[axis]), axis) for side in (wanted, got)
        )
        for exact, rounded in zip(*splits, strict=True):
            self._add(exact, rounded, is_map)

    def _add(self, wanted: np.ndarray, got: np.ndarray, is_map: bool) -> None:
        if self._kind == "integers":
            self._count(wanted, got, is_map)
            return
        wanted, got = wanted.astype(np.float64), got.astype(np.float64)
        self._signal += float(np.square(wanted).sum())
        self._noise += float(np.square(wanted - got).sum())
        if self._kind == "mask":
            wanted, got = np.stack([1 - wanted, wanted], -1), np.stack([1 - got, got], -1)
        if self._kind != "values":
            is_map = self._kind == "mask" or (is_map and wanted.ndim == 4)
            self._count(wanted.argmax(self._axis), got.argmax(self._axis), is_map)
            p, q = self._log_probabilities(wanted), self._log_probabilities(got)
            self._kl += float((np.exp(p) * (p - q)).sum())

    def result(self) -> Fidelity:
        kind, answers = self._kind or "values", self._answers
        ratio = (self._signal + _TINY) / (self._noise + _TINY)
        decibels = max(min(10 * math.log10(ratio), LIMIT_DB), -LIMIT_DB)
        return Fidelity(
            self.name,
            kind,
            kl=max(self._kl / answers, 0.0) if answers and kind != "integers" else None,
            agreement=100 * self._agreed / answers if answers else None,
            sqnr_db=decibels if self._signal or self._noise else None,
            iou=self._iou(),
        )

    def _iou(self) -> float | None:
        """Of a mask's foreground, or the mean over the classes that either model found."""
        if not self._covered:
            return None
        found = [n for n in self._covered if n or self._kind != "mask"]
        each = [self._shared[n] / (self._covered[n] - self._shared[n]) for n in found]
        return 100 * float(np.mean(each)) if each else None

    def _settle_kind(self, wanted: np.ndarray) -> str:
        if wanted.dtype.kind in "biu":
            return "integers"
        for axis in (-1, 1)[: wanted.ndim]:
            if wanted.shape[axis] > 1 and are_probabilities(wanted, axis):
                self._axis = axis
                return "probabilities"
        if self._classes:
            return "logits"
        is_map = sum(size > 1 for size in wanted.shape[1:]) > 1
        return "mask" if self._final_operator == "Sigmoid" and is_map else "values"

    def _log_probabilities(self, values: np.ndarray) -> np.ndarray:
        if self._kind != "logits":
            values = np.log(np.maximum(values, PROBABILITY_FLOOR))
        return log_softmax(values, self._axis)

    def _count(self, wanted: np.ndarray, got: np.ndarray, is_map: bool) -> None:
        same = wanted == got
        self._answers += same.size
        self._agreed += int(same.sum())
        if is_map:
            for total, part in ((self._shared, got[same]), (self._covered, [wanted, got])):
                values, counts = np.unique(part, return_counts=True)
                total.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def output_tallies(
    model: ir.Model, classes: int | None, has_masks: bool = True
) -> list[FidelityTally]:
    """One for each output. Only the first can hold a classifier's scores. Unless a model
    `has_masks`, what a Sigmoid gives is values, such as a detector's boxes."""
    return [
        FidelityTally(name_of(y), final_operator(y) if has_masks else "", None if n else classes)
        for n, y in enumerate(model.graph.outputs)
    ]


def class_shares(scores: np.ndarray, last_op: str) -> np.ndarray:
    """Scores as probabilities. A Softmax's are kept, though in 8 bits they may not sum to 1."""
    scores = scores.astype(np.float64).ravel()
    as_they_are = last_op == "Softmax" or are_probabilities(scores, 0)
    return scores if as_they_are else softmax(scores)


def are_probabilities(values: np.ndarray, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis, np.float64), 1, atol=0.01))
