"""Scores both models with a function of the user's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...datasets import DataError, Sample
from .sides import Arrays

MetricFunction = Callable[[Sequence[Arrays], Sequence[Sample]], float]


@dataclass(frozen=True)
class Metric:
    name: str
    float_score: float
    int8_score: float
    drop: float


class MetricTally:
    """Holds every output, since a figure such as mean average precision is not a sum."""

    def __init__(self, function: MetricFunction) -> None:
        self._function, self._name = function, getattr(function, "__name__", "metric")
        self._samples: list[Sample] = []
        self._sides: tuple[list[Arrays], list[Arrays]] = ([], [])

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        members = sample.members or (sample,)
        self._samples += (replace(member, inputs={}) for member in members)
        for side, outputs in zip(self._sides, (wanted, got), strict=True):
            rows = {name: sample.rows_of(array) for name, array in outputs.items()}
            side.extend(
                {name: found[index % len(found)][1] for name, found in rows.items()}
                for index in range(len(members))
            )

    @cached_property
    def result(self) -> Metric | None:
        """To be read once all samples are in."""
        if not self._samples:
            return None
        before, after = map(self._score, self._sides)
        return Metric(self._name, before, after, before - after)

    def _score(self, outputs: Sequence[Arrays]) -> float:
        # Copies, because the float outputs are used again and the function may write to its own.
        copies = [{name: array.copy() for name, array in found.items()} for found in outputs]
        score = self._function(copies, list(self._samples))
        try:
            if math.isfinite(score):
                return float(score)
        except TypeError:
            pass
        raise DataError(
            f"the metric '{self._name}' returned {score!r:.60}. Return one finite number, higher "
            "for a better model."
        )
