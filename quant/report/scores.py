"""Running totals that compare a quantized model's outputs with the float model's."""

import math
from dataclasses import dataclass

import numpy as np

PROBABILITY_FLOOR = 1 / 512  # half a step of an 8-bit probability, which may have rounded to 0
_Z_95 = 1.959964
_TINY = 1e-30


@dataclass(frozen=True)
class Fidelity:
    """One output. `agreement` is in percent; a figure that means nothing for its kind is None."""

    name: str
    kind: str
    kl: float | None
    agreement: float | None
    sqnr_db: float | None


@dataclass(frozen=True)
class Accuracy:
    """In percent. `drop` is positive where INT8 is worse."""

    labelled: int
    float_top1: float
    int8_top1: float
    drop: float
    drop_ci95: tuple[float, float]


class FidelityTally:
    """One output's totals. Its kind is settled by the first float result:

    logits         a classifier's scores, which a softmax turns into probabilities
    probabilities  values that sum to 1 along an axis
    mask           a Sigmoid's map, each element its own probability
    integers       class numbers and the like, which are right or wrong
    values         anything else
    """

    def __init__(self, name: str, final_operator: str, classes: int | None) -> None:
        self.name = name
        self.unlike_shapes = 0
        self._final_operator, self._classes = final_operator, classes
        self._kind, self._axis = "", -1
        self._signal = self._noise = self._kl = 0.0
        self._answers = self._agreed = 0

    def add(self, wanted: np.ndarray, got: np.ndarray) -> None:
        if wanted.shape != got.shape:  # as after non-maximum suppression
            self.unlike_shapes += 1
            return
        if not wanted.size:
            return
        if self._classes:
            wanted, got = wanted.reshape(-1, self._classes), got.reshape(-1, self._classes)
        self._kind = self._kind or self._settle_kind(wanted)
        if self._kind == "integers":
            self._count(wanted == got)
            return
        wanted, got = wanted.astype(np.float64), got.astype(np.float64)
        self._signal += float(np.square(wanted).sum())
        self._noise += float(np.square(wanted - got).sum())
        if self._kind == "mask":
            wanted, got = np.stack([1 - wanted, wanted], -1), np.stack([1 - got, got], -1)
        if self._kind != "values":
            self._count(wanted.argmax(self._axis) == got.argmax(self._axis))
            p, q = self._log_probabilities(wanted), self._log_probabilities(got)
            self._kl += float((np.exp(p) * (p - q)).sum())

    def result(self) -> Fidelity:
        kind, answers = self._kind or "values", self._answers
        ratio = (self._signal + _TINY) / (self._noise + _TINY)
        return Fidelity(
            self.name,
            kind,
            kl=max(self._kl / answers, 0.0) if answers and kind != "integers" else None,
            agreement=100 * self._agreed / answers if answers else None,
            sqnr_db=10 * math.log10(ratio) if self._signal or self._noise else None,
        )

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

    def _count(self, same: np.ndarray) -> None:
        self._answers += same.size
        self._agreed += int(same.sum())


class AccuracyTally:
    def __init__(self) -> None:
        self._count = self._both_right = self._lost = self._gained = 0

    def add(self, label: int, wanted: np.ndarray, got: np.ndarray) -> None:
        float_right, int8_right = int(wanted.argmax()) == label, int(got.argmax()) == label
        self._count += 1
        self._both_right += float_right and int8_right
        self._lost += float_right and not int8_right
        self._gained += int8_right and not float_right

    def result(self) -> Accuracy | None:
        if not self._count:
            return None
        return Accuracy(
            self._count,
            float_top1=100 * (self._both_right + self._lost) / self._count,
            int8_top1=100 * (self._both_right + self._gained) / self._count,
            drop=100 * (self._lost - self._gained) / self._count,
            drop_ci95=paired_interval(self._lost, self._gained, self._count),
        )


def paired_interval(lost: int, gained: int, count: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for a difference of paired proportions, in points.

    It adds one to each count of changed answers, so it has width even when none changed.
    """
    worse, better = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    centre = worse - better
    margin = _Z_95 * math.sqrt((worse + better - centre**2) / (count + 2))
    return 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)


def are_probabilities(values: np.ndarray, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis, np.float64), 1, atol=0.01))


def log_softmax(values: np.ndarray, axis: int) -> np.ndarray:
    shifted = values - values.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
