"""COCO's average precision. pycocotools matches the boxes of each image. The matches are added up
here, so that images can be left out for an interval."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .boxes import MOST_BOXES, with_sizes
from .score import ByClass

OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_VALUES = 2**22  # in one array


@dataclass(frozen=True)
class Truth:
    """The objects of one image."""

    corners: np.ndarray
    classes: np.ndarray
    is_crowd: np.ndarray
    is_ignored: np.ndarray  # as every crowd is


@dataclass(frozen=True)
class Matches:
    """One image's detections. `hits` and `ignored` are [overlap, detection]."""

    objects: np.ndarray  # the class of each one that counts
    scores: np.ndarray
    classes: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray


def match(truth: Truth, rows: np.ndarray) -> Matches:
    hits, ignored = np.zeros((2, len(OVERLAPS), len(rows)), bool)
    classes = rows[:, 5].astype(int)
    if shared := np.intersect1d(truth.classes, classes).tolist():
        for found in _evaluated(truth, rows, shared):
            places = np.array(found["dtIds"], int) - 1
            ignored[:, places] = found["dtIgnore"]
            hits[:, places] = (found["dtMatches"] > 0) & ~ignored[:, places]
    return Matches(truth.classes[~truth.is_ignored], rows[:, 4], classes, hits, ignored)


def _evaluated(truth: Truth, rows: np.ndarray, classes: list[int]) -> list[Any]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def coco(corners: np.ndarray, kinds: np.ndarray, **more: np.ndarray) -> COCO:
        columns = {"bbox": with_sizes(corners), "category_id": kinds, **more}
        columns = {key: column.tolist() for key, column in columns.items()}
        made = COCO()
        made.dataset = {  # pyright: ignore[reportAttributeAccessIssue]
            "images": [{"id": 0}],
            "categories": [{"id": kind} for kind in classes],
            "annotations": [
                {"id": n + 1, "image_id": 0} | {key: columns[key][n] for key in columns}
                for n in range(len(kinds))
            ],
        }
        made.createIndex()
        return made

    with contextlib.redirect_stdout(io.StringIO()):
        # It ignores an object whose area is out of range.
        areas = np.where(truth.is_ignored, -1, 1)
        labels = coco(truth.corners, truth.classes, iscrowd=truth.is_crowd, area=areas)
        found = coco(rows, rows[:, 5].astype(int), score=rows[:, 4], area=np.ones(len(rows)))
        judge = COCOeval(labels, found, "bbox")
        judge.params.areaRng, judge.params.maxDets = [[0, 2]], [MOST_BOXES]
        judge.evaluate()
    return list(filter(None, judge.evalImgs))


def average_precision(images: Sequence[Matches], overlaps: int = len(OVERLAPS)) -> ByClass | None:
    """The mean over the first so many overlaps, for each class that has an object."""
    if not any(len(image.objects) for image in images):
        return None

    def joined(field: str) -> tuple[np.ndarray, np.ndarray]:
        parts = [getattr(image, field) for image in images]
        owners = np.repeat(np.arange(len(images)), [part.shape[-1] for part in parts])
        return np.concatenate(parts, axis=-1), owners

    (objects, holders), (scores, owners) = joined("objects"), joined("scores")
    kinds, hits, ignored = (joined(field)[0] for field in ("classes", "hits", "ignored"))
    classes, counts = np.unique(objects, return_counts=True)
    order = np.argsort(-scores, kind="stable")

    def of_class(kind: int, weights: np.ndarray) -> np.ndarray:
        own, held = order[kinds[order] == kind], holders[objects == kind]
        chunks = np.array_split(weights, 1 + len(weights) * len(own) // _MOST_VALUES)
        matches = hits[:overlaps, own], ignored[:overlaps, own]
        parts = (_precision(w[:, owners[own]], w[:, held].sum(axis=1), *matches) for w in chunks)
        return np.concatenate(list(parts))

    def of(weights: np.ndarray) -> np.ndarray:
        return np.stack([of_class(kind, weights) for kind in classes], axis=1)

    return ByClass(classes.tolist(), counts.tolist(), len(images), of)


def _precision(
    weights: np.ndarray, objects: np.ndarray, hits: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """For each resample, from the `weights` of one class's detections, the surest first.

    Each level of recall takes the best precision at or beyond it, which is always at a hit.
    """
    total, ranks = np.zeros(len(weights)), weights.cumsum(axis=1)
    for is_hit, is_ignored in zip(hits, ignored, strict=True):
        right, counted = weights[:, is_hit].cumsum(axis=1), ranks[:, is_hit]
        if is_ignored.any():
            counted = counted - (weights * is_ignored).cumsum(axis=1)[:, is_hit]
        best = np.maximum.accumulate((right / np.maximum(counted, 1))[:, ::-1], axis=1)[:, ::-1]
        reached = np.searchsorted(_RECALLS, right / np.maximum(objects, 1)[:, None], side="right")
        total += (best * np.diff(reached, axis=1, prepend=0)).sum(axis=1)
    return np.where(objects > 0, 100 * total / (len(hits) * len(_RECALLS)), np.nan)
