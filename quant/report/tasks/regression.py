"""The error of keypoints and other values, in their own units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....datasets import Sample
from ..sides import Arrays
from .score import Drop, Figure, Names, TaskScore, TaskTally


@dataclass(frozen=True, kw_only=True)
class RegressionScore(TaskScore):
    """Absolute differences from the float model, in the output whose mean is largest."""

    output: str
    mean_error: float
    max_error: float

    def verdict(self) -> Iterator[str]:
        yield (
            f"'{self.output}' is off by {self.mean_error:.3g} on average and {self.max_error:.3g} "
            "at most, in its own units."
        )

    def figures(self) -> Iterator[Figure]:
        note = f"largest: {self.max_error:.3g}; in the units of '{self.output}'"
        yield Figure("Mean error", f"{self.mean_error:.3g}", note)


class ErrorTally:
    def __init__(self, name: str) -> None:
        self.name = name
        self._count, self._sum, self._largest = 0, 0.0, 0.0

    def add(self, wanted: np.ndarray, got: np.ndarray) -> None:
        if wanted.shape == got.shape:
            errors = np.abs(wanted.astype(np.float64) - got)
            self._count += errors.size
            self._sum += float(errors.sum())
            self._largest = max(self._largest, float(errors.max(initial=0)))

    def result(self) -> RegressionScore | None:
        if not self._count:
            return None
        mean = self._sum / self._count
        return RegressionScore(output=self.name, mean_error=mean, max_error=self._largest)


class RegressionTally(TaskTally):
    def __init__(self, outputs: Sequence[str]) -> None:
        self.covers, self._tallies = outputs, list(map(ErrorTally, outputs))

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        for tally in self._tallies:
            sides = (sample.rows_of(outputs[tally.name]) for outputs in (wanted, got))
            for (_, exact), (_, rounded) in zip(*sides, strict=False):
                tally.add(exact, rounded)

    def drop(self) -> Drop | None:
        score = self.result({})
        return score and Drop(score.mean_error, "mean error, in the output's units")

    def result(self, names: Names) -> RegressionScore | None:
        scores = filter(None, (tally.result() for tally in self._tallies))
        return max(scores, key=lambda score: score.mean_error, default=None)
