"""What every task but classification gives the report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ....datasets import Sample
from ..sides import Arrays
from .drawing import SideBySide

Names = Mapping[int, str]
RUINED_POINTS, RUINED_PERCENT = 5, 50
_MOST_GROUPS, _CLASSES_SHOWN = 200, 10
_NO_FIT = 1  # a float model that scores less does not answer what the labels ask


@dataclass(frozen=True)
class Drop:
    """`measure` names the unit of `points`. `step` is the least by which they can change."""

    points: float
    measure: str
    step: float = 0


class Figure(NamedTuple):
    title: str
    value: str
    note: str


@dataclass(frozen=True)
class ClassDrop:
    """Without labels the float model's answers stand for them, so it scores 100."""

    index: int
    name: str | None
    count: int  # of objects, or of the images that show it
    float_score: float
    int8_score: float


@dataclass(frozen=True, kw_only=True)
class TaskScore(ABC):
    """`covers` are the outputs whose loss it tells."""

    covers: Sequence[str] = field(default=(), repr=False, metadata={"json": False})

    @abstractmethod
    def verdict(self) -> Iterator[str]: ...

    @abstractmethod
    def figures(self) -> Iterator[Figure]: ...

    def ruin(self) -> str | None:
        """The figure that shows the model to be of no use, if there is one."""
        return None

    def doubt(self) -> str | None:
        """What the samples do not rule out."""
        return None

    @property
    def is_large_loss(self) -> bool:
        return False

    @classmethod
    def as_json(cls, score: "TaskScore | None") -> dict[str, Any]:
        """With every key, even where the task is another."""
        names = [f.name for f in fields(cls) if f.metadata.get("json", True)]
        return {name: getattr(score, name, None) for name in names}


class TaskTally(ABC):
    covers: Sequence[str] = ()  # the outputs that `drop` bounds
    draws: Sequence[str] = ()  # those that it shows on the pictures
    keeps_order = True  # whether they can be compared value by value

    @abstractmethod
    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None: ...

    @abstractmethod
    def drop(self) -> Drop | None:
        """In the task's points. Like what follows, it is to be read once all samples are in."""

    @abstractmethod
    def result(self, names: Names) -> TaskScore | None: ...

    def results(self, names: Names) -> list[TaskScore]:
        """The task's own score, and any for what else its outputs hold."""
        return list(filter(None, [self.result(names)]))

    @property
    def has_labels(self) -> bool:
        return False

    def warnings(self) -> Iterator[str]:
        yield from ()


@dataclass(frozen=True)
class ByClass:
    """A score that is a mean over classes. `of` gives [resample, class] in percent, or NaN where a
    class is absent, from how often each resample holds each image."""

    classes: Sequence[int]
    counts: Sequence[int]
    images: int
    of: Callable[[np.ndarray], np.ndarray]

    @property
    def each(self) -> np.ndarray:
        return self.of(np.ones((1, self.images)))[0]

    @property
    def mean(self) -> float:
        return float(self.each.mean())

    def resampled(self) -> np.ndarray:
        """The mean without each image in turn, or without each group if there are many."""
        groups = min(self.images, _MOST_GROUPS)
        scores = self.of(1 * (np.arange(self.images) % groups != np.c_[:groups]))
        return np.nanmean(scores[~np.isnan(scores).all(axis=1)], axis=1)


def _margin(resampled: np.ndarray, images: int, whole: float) -> float:
    """Half of Student's 95% interval, with the jackknife's standard error. A bootstrap's is too
    small where classes are rare. It is at least one image's share of the `whole` score, since the
    next image may change where none of these did."""
    if (freedom := len(resampled) - 1) < 1:
        return math.inf
    error = resampled.std() * math.sqrt(freedom)
    return max(float(stdtrit(freedom, 0.975) * error), whole / images)


@dataclass(frozen=True)
class Paired:
    """Both models against the labels, if there are any, and INT8 against the float model."""

    measure: str
    labelled: tuple[ByClass, ByClass] | None
    agreed: ByClass | None

    @property
    def fitting(self) -> tuple[ByClass, ByClass] | None:
        """Labels that the float model fails on would hide any loss."""
        return self.labelled if self.labelled and self.labelled[0].mean >= _NO_FIT else None

    def drop(self) -> Drop | None:
        if pair := self.fitting:
            return Drop(pair[0].mean - pair[1].mean, f"points of {self.measure}")
        measure = f"points of {self.measure} against the float model"
        return self.agreed and Drop(100 - self.agreed.mean, measure)

    def fields(self, names: Names) -> dict[str, Any]:
        """Those of a `PairedScore`."""
        found: dict[str, Any] = {"labels_fit": self.fitting is not None}
        if agreed := self.agreed:
            mean, margin = agreed.mean, _margin(agreed.resampled(), agreed.images, 100)
            span = max(mean - margin, 0), min(mean + margin, 100)
            found |= {"agreement": mean, "agreement_ci95": span}
        if self.labelled:
            before, after = self.labelled
            drop, drops = before.mean - after.mean, before.resampled() - after.resampled()
            margin = _margin(drops, before.images, before.mean)
            low, high = max(drop - margin, -100), min(drop + margin, 100)
            found |= {"labelled": before.images, "drop": drop, "drop_ci95": (low, high)}
            found["distinguishable"] = not low <= 0 <= high
        if pair := self.fitting:
            found["classes"] = _worst_classes(pair[0].each, pair[1], names)
        elif agreed:
            found["classes"] = _worst_classes(np.full(len(agreed.classes), 100), agreed, names)
        return found

    def warnings(self) -> Iterator[str]:
        if self.labelled and not self.fitting:
            yield (
                f"the float model's {self.measure} is only {self.labelled[0].mean:.2f}, so the "
                "verdict does not go by the labels. Check the preprocessing, and that they are of "
                "the model's classes (--classes)."
            )


def _worst_classes(before: np.ndarray, after: ByClass, names: Names) -> list[ClassDrop]:
    """By the loss times the count, since one object in a rare class is worth up to 100 points."""
    rows = zip(after.classes, after.counts, before.tolist(), after.each.tolist(), strict=True)
    lost = [ClassDrop(n, names.get(n), count, a, b) for n, count, a, b in rows if a - b > 0.005]
    return sorted(lost, key=lambda c: (c.int8_score - c.float_score) * c.count)[:_CLASSES_SHOWN]


@dataclass(frozen=True, kw_only=True)
class PairedScore(TaskScore):
    """In percent. `drop` is positive where INT8 is worse, and None without labels. `agreement` is
    INT8's score with the float model's answers as the labels."""

    measure: ClassVar[str]
    answers: ClassVar[str]  # what the float model gives
    counted: ClassVar[str]  # what a class's count is of
    close: ClassVar[float]  # an agreement above this needs no next step

    labelled: int | None = None
    labels_fit: bool = False
    drop: float | None = None
    drop_ci95: tuple[float, float] | None = None
    distinguishable: bool | None = None
    agreement: float | None = None
    agreement_ci95: tuple[float, float] | None = None
    classes: Sequence[ClassDrop] = ()
    views: Sequence[SideBySide] = field(default=(), repr=False, metadata={"json": False})

    @property
    @abstractmethod
    def scores(self) -> tuple[float | None, float | None]:
        """Of float and of INT8, against the labels."""

    def verdict(self) -> Iterator[str]:
        if self.labels_fit and self.drop is not None:
            change = f"{'gains' if self.drop < 0 else 'loses'} {abs(self.drop):.2f} points"
            span = "from {:.2f} to {:.2f}".format(*self.scores)
            certainty = "distinguishable" if self.distinguishable else "not distinguishable"
            yield f"INT8 {change} of {self.measure}, {span}, which is {certainty} from zero."
        elif self.agreement is not None:
            yield (
                f"INT8 scores {self.agreement:.1f} of 100 in {self.measure}, with the float "
                f"model's {self.answers} as the labels."
            )

    def figures(self) -> Iterator[Figure]:
        (before, after), span = self.scores, "95% interval {:.2f} to {:.2f}".format
        if self.drop_ci95:
            yield Figure(self.measure, f"{after:.2f}%", f"float: {before:.2f}%")
            yield Figure("Drop", f"{self.drop:.2f} points", f"paired {span(*self.drop_ci95)}")
        if self.agreement_ci95:
            note = f"{self.measure} against float's {self.answers}; {span(*self.agreement_ci95)}"
            yield Figure("Agreement", f"{self.agreement:.2f}%", note)

    def ruin(self) -> str | None:
        if self.labels_fit and self.drop is not None and self.drop_ci95:
            too_much = min(RUINED_POINTS, (self.scores[0] or 0) / 4)
            if self.distinguishable and self.drop > too_much:
                return f"it loses {self.drop:.1f} points of {self.measure}"
            if self.drop_ci95[1] < too_much:
                return None
        if self.agreement is not None and self.agreement < RUINED_PERCENT:
            against = f"against the float model's {self.answers}"
            return f"its {self.measure} {against} is {self.agreement:.0f} of 100"
        return None

    def doubt(self) -> str | None:
        if self.labels_fit and self.drop_ci95:
            return "the drop may be anywhere from {:.1f} to {:.1f} points".format(*self.drop_ci95)
        span = self.agreement_ci95
        return span and "the score may be anywhere from {:.0f} to {:.0f}".format(*span)

    @property
    def is_large_loss(self) -> bool:
        if self.labels_fit:
            return bool(self.distinguishable and (self.drop or 0) > 0)
        return self.agreement is not None and self.agreement < self.close
