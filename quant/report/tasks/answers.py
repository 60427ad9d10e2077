"""Which of a classifier's answers changed, and which classes lost by it."""

import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ....datasets import Sample
from ..pictures import Camera
from ..scores import class_shares

_CLASSES_SHOWN, _CHANGES_SHOWN, _THUMBNAIL = 10, 24, 128


@dataclass(frozen=True)
class ClassLoss:
    """A sample belongs to its label, or without one, to the float model's answer."""

    index: int
    name: str | None
    samples: int
    float_right: int
    int8_right: int


@dataclass(frozen=True)
class Change:
    """Each confidence is the model's own in its own answer, in percent."""

    sample: str
    label: int | None
    float_answer: int
    float_confidence: float
    int8_answer: int
    int8_confidence: float
    picture: str | None


class Answers:
    """`changes` are the changed answers whose float class lost most confidence, worst first."""

    def __init__(self, camera: Camera, final_operator: str) -> None:
        self._camera, self._final_operator = camera, final_operator
        self._samples, self._float_right, self._int8_right = (Counter[int]() for _ in range(3))
        self.changed = 0
        self.changes: list[Change] = []
        self._gains: list[float] = []

    def add(self, sample: Sample, wanted: np.ndarray, got: np.ndarray) -> None:
        before, after = int(wanted.argmax()), int(got.argmax())
        right = before if sample.label is None else sample.label
        self._samples[right] += 1
        self._float_right[right] += before == right
        self._int8_right[right] += after == right
        if before == after:
            return
        self.changed += 1
        p, q = (100 * class_shares(scores, self._final_operator) for scores in (wanted, got))
        gain = float(q[before] - p[before])
        if (place := bisect.bisect(self._gains, gain)) < _CHANGES_SHOWN:
            picture = self._camera.picture(sample, _THUMBNAIL)
            answers = (before, float(p[before]), after, float(q[after]))
            self._gains.insert(place, gain)
            self.changes.insert(place, Change(sample.name, sample.label, *answers, picture))
            del self._gains[_CHANGES_SHOWN:], self.changes[_CHANGES_SHOWN:]

    @property
    def commonest_share(self) -> float:
        """The share of the samples that belong to the largest class."""
        return max(self._samples.values(), default=0) / max(self._samples.total(), 1)

    def worst_classes(self, names: Mapping[int, str]) -> list[ClassLoss]:
        lost = self._float_right - self._int8_right
        order = sorted(lost, key=lambda index: (-lost[index], self._samples[index], index))
        tallies = (self._samples, self._float_right, self._int8_right)
        return [
            ClassLoss(index, names.get(index), *(tally[index] for tally in tallies))
            for index in order[:_CLASSES_SHOWN]
        ]
