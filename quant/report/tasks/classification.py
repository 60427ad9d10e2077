"""A classifier's accuracy in float and in INT8, and how sure the difference is."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

_Z_95 = 1.959964
_TOP = 5


@dataclass(frozen=True)
class Accuracy:
    """In percent. `drop` is positive where INT8 is worse. Top-5 needs more than five classes."""

    labelled: int
    float_top1: float
    int8_top1: float
    drop: float
    drop_ci95: tuple[float, float]
    distinguishable: bool  # from no drop: the interval leaves out zero
    float_top5: float | None
    int8_top5: float | None


class AccuracyTally:
    def __init__(self) -> None:
        self.shifts = Counter[int]()  # the float model's answer minus the label
        self._count = self._both_right = self._lost = self._gained = 0
        self._in_top, self._has_top = [0, 0], False

    def add(self, label: int | None, wanted: np.ndarray, got: np.ndarray) -> None:
        if label is None:
            return
        ranks = [_rank(label, scores.ravel()) for scores in (wanted, got)]
        float_right, int8_right = (rank == 0 for rank in ranks)
        self._count += 1
        self._both_right += float_right and int8_right
        self._lost += float_right and not int8_right
        self._gained += int8_right and not float_right
        self._in_top = [n + (rank < _TOP) for n, rank in zip(self._in_top, ranks, strict=True)]
        self._has_top = wanted.size > _TOP
        self.shifts[int(wanted.argmax()) - label] += 1

    def result(self) -> Accuracy | None:
        if not self._count:
            return None
        low, high = paired_interval(self._lost, self._gained, self._count)
        float_top5, int8_top5 = (
            100 * right / self._count if self._has_top else None for right in self._in_top
        )
        return Accuracy(
            self._count,
            float_top1=100 * (self._both_right + self._lost) / self._count,
            int8_top1=100 * (self._both_right + self._gained) / self._count,
            drop=100 * (self._lost - self._gained) / self._count,
            drop_ci95=(low, high),
            distinguishable=not low <= 0 <= high,
            float_top5=float_top5,
            int8_top5=int8_top5,
        )


def _rank(label: int, scores: np.ndarray) -> int:
    """Of equal scores, which 8-bit outputs often have, the first counts as higher."""
    return int((scores > scores[label]).sum() + (scores[:label] == scores[label]).sum())


def paired_interval(lost: int, gained: int, count: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for a difference of paired proportions, in points.

    It adds one to each count of changed answers, so it has width even when none changed.
    """
    worse, better = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    centre = worse - better
    margin = _Z_95 * math.sqrt((worse + better - centre**2) / (count + 2))
    return 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)
