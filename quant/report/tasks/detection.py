"""A detector's mAP in float and in INT8, and against the float model's own boxes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ....datasets import Sample
from ....datasets.sample import Objects
from ..pictures import Camera, Frame
from ..sides import Arrays
from ..words import counted, listed
from .average_precision import Matches, Truth, average_precision, match
from .boxes import SURE, Decoder, overlaps
from .drawing import Panels, WorstViews, for_page, with_boxes
from .numbering import Numbering, choose_numbering
from .regression import ErrorTally
from .score import Drop, Figure, Names, Paired, PairedScore, TaskScore, TaskTally

_ENOUGH_OBJECTS = 4  # to judge by. With fewer, rows that keep their order are judged too
_MOST_LEFT, _FEW_LEFT = 0.8, 1 / 3


@dataclass(frozen=True, kw_only=True)
class DetectionScore(PairedScore):
    """`float_objects` and `int8_objects` count the boxes with a score over 0.25."""

    measure, answers, counted, close = "mAP50-95", "boxes", "Objects", 75

    head: str
    float_map: float | None = None
    int8_map: float | None = None
    float_map50: float | None = None
    int8_map50: float | None = None
    float_objects: int
    int8_objects: int
    numbering: str | None = None  # how the labels' classes became the model's

    @property
    def scores(self) -> tuple[float | None, float | None]:
        return self.float_map, self.int8_map

    def verdict(self) -> Iterator[str]:
        yield from super().verdict()
        if not self.float_objects:
            yield "The float model finds no object in these samples, so they show little."
        elif not self.labels_fit or self._finds_under(_MOST_LEFT):
            found = counted(self.int8_objects, "object")
            yield f"It finds {found}, and the float model {self.float_objects:,}."

    def figures(self) -> Iterator[Figure]:
        yield from super().figures()
        if self.float_map50 is not None:
            yield Figure("mAP50", f"{self.int8_map50:.2f}%", f"float: {self.float_map50:.2f}%")
        note = f"float: {self.float_objects:,}; with a score over {SURE}, from a {self.head} head"
        yield Figure("Objects", f"{self.int8_objects:,}", note)

    def ruin(self) -> str | None:
        if self._finds_under(_FEW_LEFT):
            return f"it finds {'few of the objects' if self.int8_objects else 'no objects at all'}"
        return super().ruin()

    @property
    def is_large_loss(self) -> bool:
        return super().is_large_loss or self._finds_under(_MOST_LEFT)

    def _finds_under(self, share: float) -> bool:
        """mAP goes by the order of the scores alone, and stays high if all of them shrink."""
        is_enough = self.float_objects >= _ENOUGH_OBJECTS
        return is_enough and self.int8_objects < share * self.float_objects


class _Labelled(NamedTuple):
    objects: Objects
    corners: np.ndarray  # in pixels
    sides: tuple[np.ndarray, np.ndarray]  # the detections of float and of INT8


class DetectionTally(TaskTally):
    """If a head's further columns are `keypoints`, their error is measured too."""

    def __init__(self, decoder: Decoder, camera: Camera, names: Names, keypoints: bool) -> None:
        self._decoder, self._camera, self._names = decoder, camera, names
        self.covers = self.draws = decoder.names
        self.keeps_order = decoder.keeps_order
        self._keypoints = ErrorTally(f"{decoder.names[0]}, keypoints") if keypoints else None
        self._agreed: list[Matches] = []
        self._labelled: list[_Labelled] = []
        self._found, self._views = [0, 0], WorstViews()
        self._faults: list[str] = []

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        for index, member in enumerate(sample.members or [sample]):
            frame, objects = self._camera.frame(member), member.origin and member.origin.objects
            if objects and frame.is_turned(objects.frame):
                self._faults.append(
                    f"mAP leaves out {member.name}: {frame.turned('its boxes are')}"
                )
                objects = None
            before, after = (self._decoder.detect(side, index, frame) for side in (wanted, got))
            sure = [rows[rows[:, 4] > SURE] for rows in (before, after)]
            self._found = [n + len(rows) for n, rows in zip(self._found, sure, strict=True)]
            none = np.zeros(len(sure[0]), bool)
            self._agreed.append(match(Truth(sure[0], sure[0][:, 5].astype(int), none, none), after))
            if objects:
                self._labelled.append(
                    _Labelled(objects, objects.in_pixels(*frame.size), (before, after))
                )
            if self._keypoints and (pair := self._decoder.extras(wanted, got, index)):
                self._keypoints.add(*pair)
            if frame.picture:
                kept = self._agreed[-1].hits[:, : len(sure[1])].sum() / len(self._agreed[-1].hits)
                note = f"float finds {counted(len(sure[0]), 'object')}, and INT8 {len(sure[1])}"
                paint = partial(self._paint, frame, sure, objects)
                self._views.offer(sum(map(len, sure)) - 2 * kept, member.name, note, paint)

    @property
    def has_labels(self) -> bool:
        return bool(self._labelled)

    def drop(self) -> Drop | None:
        return self._paired.drop()

    def result(self, names: Names) -> DetectionScore:
        names = {**names, **(self._data_names if self._paired.fitting else {})}
        maps = {}
        if pair := self._paired.labelled:
            loose = [average_precision(side, overlaps=1) for side in self._matches]
            keys = ("float_map", "int8_map", "float_map50", "int8_map50")
            maps = {key: ap and ap.mean for key, ap in zip(keys, (*pair, *loose), strict=True)}
        return DetectionScore(
            head=self._decoder.head,
            covers=() if self.keeps_order and self._found[0] < _ENOUGH_OBJECTS else self.covers,
            float_objects=self._found[0],
            int8_objects=self._found[1],
            numbering=self._numbering.rule if self._labelled else None,
            views=self._views.painted(names),
            **maps,
            **self._paired.fields(names),
        )

    def results(self, names: Names) -> list[TaskScore]:
        return list(
            filter(None, [self.result(names), self._keypoints and self._keypoints.result()])
        )

    def warnings(self) -> Iterator[str]:
        yield from self._paired.warnings()
        if strays := sorted(self._used - self._numbering.classes.keys()):
            names = [self._labelled[0].objects.names.get(n, str(n)) for n in strays]
            yield f"the model has no class called {listed(names)}, so mAP leaves those out."
        yield from self._faults

    @cached_property
    def _paired(self) -> Paired:
        before, after = map(average_precision, self._matches)
        labelled = (before, after) if before and after else None
        return Paired(DetectionScore.measure, labelled, average_precision(self._agreed))

    @cached_property
    def _matches(self) -> list[list[Matches]]:
        truths = [(self._truth(x.objects, x.corners), x.sides) for x in self._labelled]
        return [[match(truth, sides[side]) for truth, sides in truths] for side in (0, 1)]

    @cached_property
    def _used(self) -> set[int]:
        return {n for image in self._labelled for n in image.objects.classes.tolist()}

    @cached_property
    def _numbering(self) -> Numbering:
        coinciding = Counter[tuple[int, int]]()
        for objects, corners, (rows, _) in self._labelled:
            rows = rows[rows[:, 4] > SURE]
            labels, found = np.nonzero(overlaps(corners, rows) > 0.5)
            kinds = objects.classes[labels].tolist(), rows[found, 5].astype(int).tolist()
            coinciding.update(zip(*kinds, strict=True))
        data_names = self._labelled[0].objects.names if self._labelled else {}
        rule, classes = choose_numbering(self._used, data_names, self._names, coinciding)
        # A class that it cannot give scores 0 on both sides, and would only shrink the drop.
        return Numbering(
            rule, {n: own for n, own in classes.items() if self._decoder.can_give(own)}
        )

    @property
    def _data_names(self) -> dict[int, str]:
        """By the model's numbers."""
        names, classes = self._labelled[0].objects.names if self._labelled else {}, self._numbering
        return {classes.classes[n]: name for n, name in names.items() if n in classes.classes}

    def _truth(self, objects: Objects, corners: np.ndarray) -> Truth:
        numbers, none = self._numbering.classes, np.zeros(len(corners), bool)
        classes = np.array([numbers.get(n, -1) for n in objects.classes.tolist()], int)
        is_crowd = none if objects.is_crowd is None else objects.is_crowd
        is_difficult = none if objects.is_difficult is None else objects.is_difficult
        return Truth(corners, classes, is_crowd, is_crowd | is_difficult | (classes < 0))

    def _paint(
        self, frame: Frame, sure: list[np.ndarray], objects: Objects | None, names: Names
    ) -> Panels:
        assert frame.picture
        small = for_page(frame.picture)
        scale = np.r_[np.tile(np.divide(small.size, frame.size), 2), 1, 1]
        pairs = zip(("float", "INT8"), sure, strict=True)
        panels = {title: with_boxes(small, rows * scale, names) for title, rows in pairs}
        if objects:
            truth = self._truth(objects, objects.in_pixels(*small.size))
            rows = np.c_[truth.corners, truth.classes, truth.classes][~truth.is_ignored]
            panels["labels"] = with_boxes(small, rows, names, has_scores=False)
        return panels
