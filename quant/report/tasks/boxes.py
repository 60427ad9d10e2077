"""Candidate boxes to detections. A row is left, top, right, bottom, score and class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ....runtime import ModelError
from ..pictures import Frame
from ..sides import Arrays

SURE = 0.25  # the score from which a box counts as an object that was found
LEAST_SCORE, MOST_BOXES = 0.005, 100
_MOST_CANDIDATES = 1000
_LARGEST_SHARE = 2  # boxes whose numbers stay under this are in shares of the input, not in pixels


class UndecodableError(ModelError):
    """A model's outputs cannot be read as boxes. The message says why."""


@dataclass(frozen=True)
class Suppression:
    """A box that overlaps a surer one of its class by more than `overlap` is dropped."""

    overlap: float = 0.6
    least_score: float = LEAST_SCORE
    most_boxes: int = MOST_BOXES
    across_classes: bool = False


@dataclass(frozen=True, kw_only=True)
class Decoder(ABC):
    keeps_order: ClassVar[bool] = True  # whether a row is the same box in float and in INT8

    head: str  # as --boxes names it
    names: tuple[str, ...]  # of the outputs that it reads
    suppression: Suppression | None = None

    @abstractmethod
    def candidates(self, outputs: Arrays, index: int, canvas: tuple[int, int]) -> np.ndarray:
        """Rows for one image of the batch, in pixels or in shares of the input."""

    def can_give(self, kind: int) -> bool:
        """Whether it has a class of this number, as far as its outputs show."""
        return True

    def extras(self, wanted: Arrays, got: Arrays, index: int) -> list[np.ndarray]:
        """Both models' further columns, such as keypoints, where the first is sure of an object."""
        return []

    def detect(self, outputs: Arrays, index: int, frame: Frame) -> np.ndarray:
        """The surest first, in the pixels of the picture."""
        rule = self.suppression or Suppression()
        rows = self.candidates(outputs, index, frame.canvas).astype(np.float64)
        rows = rows[(rows[:, 4] > max(rule.least_score, LEAST_SCORE)) & np.isfinite(rows).all(1)]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_CANDIDATES]]
        rows[:, 5] = np.rint(rows[:, 5])  # a quantized output holds no exact whole numbers
        if len(rows) and np.median(np.abs(rows[:, :4]).max(axis=1)) <= _LARGEST_SHARE:
            rows[:, :4] *= np.tile(frame.canvas, 2)
        rows = _suppressed(rows, rule) if self.suppression else rows[:MOST_BOXES]
        rows[:, :4] = (rows[:, :4] - np.tile(frame.offset, 2)) / np.tile(frame.scale, 2)
        return rows


def scored(corners: np.ndarray, scores: np.ndarray, every_class: bool = False) -> np.ndarray:
    """Rows from [box, 4] and [box, class]: each box with its best class, or with all it may be."""
    boxes, classes = np.arange(len(scores)), scores.argmax(axis=1)
    if every_class:
        boxes, classes = np.nonzero(scores > LEAST_SCORE)
    return np.c_[corners[boxes], scores[boxes, classes], classes]


def from_centres(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.c_[centres - sizes / 2, centres + sizes / 2]


def from_logarithms(values: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(values, 20))  # a ruined model's would overflow


def with_sizes(corners: np.ndarray) -> np.ndarray:
    """As COCO has boxes: left, top, width and height."""
    return np.c_[corners[:, :2], corners[:, 2:4] - corners[:, :2]]


def overlaps(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The intersection over the union, of each pair."""
    from pycocotools import mask  # here, since most models have no boxes

    pairs = mask.iou(with_sizes(some), with_sizes(others), [0] * len(others))  # pyright: ignore
    return np.reshape(pairs, (len(some), len(others)))


def _suppressed(rows: np.ndarray, rule: Suppression) -> np.ndarray:
    is_rival = rule.across_classes | (rows[:, 5:] == rows[:, 5])
    hides = is_rival & (overlaps(rows, rows) > rule.overlap)
    is_hidden, kept = np.zeros(len(rows), bool), []
    for place in range(len(rows)):
        if not is_hidden[place] and len(kept) < min(rule.most_boxes, MOST_BOXES):
            kept.append(place)
            is_hidden |= hides[place]
    return rows[kept]
