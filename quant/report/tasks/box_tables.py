"""Heads with a row for every place that could hold an object: YOLO's, SSD's and DETR's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from ....calib.heads import boxes_and_scores, strides_for
from ..sides import Arrays
from .boxes import (
    SURE,
    Decoder,
    Suppression,
    UndecodableError,
    from_centres,
    from_logarithms,
    scored,
)

_SLACK = 0.01  # by which a rounded probability may leave 0 to 1
_LARGEST_LOGARITHM = 8  # of a box's size in cells


@dataclass(frozen=True, kw_only=True)
class TableDecoder(Decoder):
    """The outputs' columns lie along `axis`: a box, objectness if there is any, and `classes`."""

    axis: int
    box_form: str = "centre"  # or "corners", or "cells": YOLOX's, from a cell and in its size
    has_objectness: bool = False
    classes: int = 0
    are_logits: bool = False
    background: int | None = None  # the class that means no object, where classes share a softmax

    def table(self, outputs: Arrays, index: int) -> np.ndarray:
        parts = [np.moveaxis(outputs[name], self.axis, -1)[index] for name in self.names]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def candidates(self, outputs: Arrays, index: int, canvas: tuple[int, int]) -> np.ndarray:
        table = self.table(outputs, index)
        first, second = table[:, :2], table[:, 2:4]
        if self.box_form == "cells":
            cells, strides = _cells(len(table), canvas)
            first, second = (first + cells) * strides, from_logarithms(second) * strides
        corners = table[:, :4] if self.box_form == "corners" else from_centres(first, second)
        every_class = self.head == "detr" and self.background is None
        return scored(corners, self._scores(table), every_class)

    def can_give(self, kind: int) -> bool:
        return kind < self.classes

    def extras(self, wanted: Arrays, got: Arrays, index: int) -> list[np.ndarray]:
        tables, start = [self.table(y, index) for y in (wanted, got)], self._end
        if tables[0].shape[1] == start or tables[0].shape != tables[1].shape:
            return []
        return [table[self._scores(tables[0]).max(axis=1) > SURE, start:] for table in tables]

    @property
    def _end(self) -> int:
        return 4 + self.has_objectness + self.classes

    def _scores(self, table: np.ndarray) -> np.ndarray:
        scores = table[:, 4 : self._end].copy()
        if self.are_logits:
            scores = expit(scores) if self.background is None else softmax(scores, axis=1)
        if self.background is not None:
            scores[:, self.background] = 0
        return scores[:, :1] * scores[:, 1:] if self.has_objectness else scores


def table_decoder(
    head: str, is_given: bool, seen: Sequence[Arrays], canvas: tuple[int, int], named: int
) -> TableDecoder:
    """`named` is how many classes the model names, or 0. A head that `is_given` is not doubted."""
    shapes = {name: array.shape for name, array in seen[0].items() if array.ndim == 3}
    if pair := boxes_and_scores(shapes):
        decoder = TableDecoder(head=head, names=pair[:2], axis=pair[2])
    elif name := next((name for name, shape in shapes.items() if min(shape[1:]) > 4), None):
        decoder = TableDecoder(head=head, names=(name,), axis=_column_axis(shapes[name], canvas))
    else:
        raise UndecodableError("no output has rows of a box and scores")
    rows = np.concatenate([decoder.table(outputs, 0) for outputs in seen])
    if not is_given and not pair and head != "detr":
        decoder = replace(decoder, head=_by_values(head, rows))
    decoder = replace(
        decoder,
        box_form=_box_form(decoder, decoder.table(seen[0], 0), canvas),
        has_objectness=decoder.head in ("yolov5", "yolox") and rows.shape[1] > 5,
        suppression=None if head == "detr" else Suppression(),
    )
    prototypes = sum(min(y.shape[1], y.shape[3]) for y in seen[0].values() if y.ndim == 4)
    return _with_scores(decoder, rows[:, 4 + decoder.has_objectness :], named, prototypes)


def _column_axis(shape: tuple[int, ...], canvas: tuple[int, int]) -> int:
    for along, axis in ((1, 2), (2, 1)):
        if strides_for(shape[along], canvas) or strides_for(shape[along] / 3, canvas):
            return axis
    return 1 if shape[1] < shape[2] else 2


def _by_values(head: str, rows: np.ndarray) -> str:
    """YOLOX and YOLOv6 have as many rows as YOLOv8. Only YOLOX has negative sizes, and YOLOv6 has
    an objectness of 1 throughout."""
    if head == "yolov8" and (rows[:, 2:4] < 0).mean() > 0.05:
        return "yolox"
    return "yolov5" if head == "yolov8" and rows.shape[1] > 5 and rows[:, 4].min() > 0.99 else head


def _box_form(decoder: TableDecoder, rows: np.ndarray, canvas: tuple[int, int]) -> str:
    boxes = rows[rows[:, :4].any(axis=1), :4]
    if decoder.head == "yolox" and rows[:, 2:4].max() < _LARGEST_LOGARITHM:
        cells, strides = _cells(len(rows), canvas)
        shares = (cells + 0.5) * strides / canvas  # about where decoded boxes would be
        return "centre" if np.median(np.abs(rows[:, :2] - shares)) < 0.1 else "cells"
    if decoder.head == "detr" or not len(boxes):
        return "centre"
    is_ordered = (boxes[:, 2:] > boxes[:, :2]).all(axis=1).mean() > 0.95
    is_varied = len(np.unique(boxes[:, 0])) > 20
    if is_ordered and (decoder.head == "ssd" or is_varied):
        return "corners"
    if (boxes[:, 2:] < 0).mean() > 0.05:
        raise UndecodableError("its boxes are offsets from anchors, which the model does not hold")
    return "centre"


def _with_scores(
    decoder: TableDecoder, columns: np.ndarray, named: int, prototypes: int
) -> TableDecoder:
    """The classes may be followed by a mask's coefficients, one for each of its `prototypes`, or by
    keypoints. Neither stay between 0 and 1."""
    is_bounded = (columns.min(axis=0) >= -_SLACK) & (columns.max(axis=0) <= 1 + _SLACK)
    width = count = columns.shape[1]
    if len(decoder.names) == 1:
        if 0 < named <= width and decoder.head != "ssd":
            count = named
        elif 0 < prototypes < width:
            count = width - prototypes
        else:
            count = int(np.cumprod(is_bounded).sum()) or width
    scores, are_logits = columns[:, :count], not is_bounded[:count].all()
    commonest = int(np.median(scores, axis=0).argmax())
    if are_logits:  # with a sigmoid for each class, all of a background row are far below zero
        is_shared = np.median(scores[:, commonest]) > 0
    else:
        is_shared = np.median(np.abs(scores.sum(axis=1) - 1)) < 5 * _SLACK
    has_background = decoder.head in ("ssd", "detr") and is_shared and count > 1
    background = commonest if has_background and commonest in (0, count - 1) else None
    return replace(decoder, classes=count, are_logits=are_logits, background=background)


def _cells(rows: int, canvas: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell and its stride: the finest map first, line by line."""
    if (strides := strides_for(rows, canvas)) is None:
        raise UndecodableError(
            f"{rows:,} rows are not the cells of a {canvas[0]}x{canvas[1]} input"
        )
    maps = [np.indices((canvas[1] // n, canvas[0] // n)).reshape(2, -1)[::-1].T for n in strides]
    return np.concatenate(maps), np.repeat(strides, list(map(len, maps)))[:, None]
