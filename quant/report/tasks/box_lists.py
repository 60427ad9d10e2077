"""Heads that give finished detections, in one output or in several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..sides import Arrays
from .boxes import Decoder, UndecodableError, from_centres

_PLAIN = (0, 1, 2, 3, 4, 5)
_DETECTION_OUTPUT = (3, 4, 5, 6, 2, 1)  # image, class, score and box
_YOLOV7 = (1, 2, 3, 4, 6, 5)  # image, box, class and score
_TENSORFLOW = (1, 0, 3, 2, 4, 5)  # y comes before x


@dataclass(frozen=True, kw_only=True)
class ListDecoder(Decoder):
    """The outputs side by side are a table, in which `columns` are those of a plain row."""

    keeps_order: ClassVar[bool] = False

    columns: tuple[int, ...] = _PLAIN
    is_transposed: bool = False
    has_centres: bool = False  # and sizes, in place of corners
    count: str | None = None  # the output that says how many rows are filled

    def candidates(self, outputs: Arrays, index: int, canvas: tuple[int, int]) -> np.ndarray:
        first, *others = (outputs[name] for name in self.names if name != self.count)
        if self.columns in (_DETECTION_OUTPUT, _YOLOV7):
            table = first.reshape(-1, 7)
            table = table[np.cumprod(table[:, 0] >= 0) > 0]  # an image of -1 ends the list
            return table[np.rint(table[:, 0]) == index][:, self.columns]
        parts = [part[index] if first.ndim == 3 else part for part in (first, *others)]
        table = np.column_stack([parts[0].T if self.is_transposed else parts[0], *parts[1:]])
        filled = int(outputs[self.count].flat[index]) if self.count else len(table)
        rows = table[:filled, self.columns]
        if self.has_centres:
            return np.c_[from_centres(rows[:, :2], rows[:, 2:4]), rows[:, 4:]]
        return rows


def is_detection_output(outputs: Arrays) -> bool:
    first = next(iter(outputs.values()))
    return first.shape[-1:] == (7,) and first.ndim > 1 and _are_whole(first[..., :2])


def has_class_column(outputs: Arrays) -> bool:
    first = next(iter(outputs.values()))
    return first.shape[-1:] == (6,) and _are_whole(first[..., 5])


def list_decoder(head: str, is_given: bool, seen: Sequence[Arrays]) -> ListDecoder:
    decoder = _in_several(head, seen) or _in_one(head, seen)
    rows = np.concatenate([decoder.candidates(outputs, 0, (1, 1)) for outputs in seen])
    if (rows[:, 4] > 1.01).any():
        raise UndecodableError("what would be its scores are over 1")
    if not is_given and not _are_whole(rows[:, 5]):
        raise UndecodableError("what would be its classes are not whole numbers")
    if head == "detr" or (not is_given and _are_centres(rows[:, :4])):
        return replace(decoder, head="detr", has_centres=True)
    return decoder


def _are_centres(boxes: np.ndarray) -> bool:
    """RT-DETR's are shares of the input. Read as corners, many would be inside out."""
    is_inside_out = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    return bool(((boxes >= 0) & (boxes <= 1)).all() and 4 * is_inside_out.sum() > len(boxes))


def _in_one(head: str, seen: Sequence[Arrays]) -> ListDecoder:
    if head == "ssd":
        return ListDecoder(head=head, names=tuple(seen[0])[:1], columns=_DETECTION_OUTPUT)
    for name, array in seen[0].items():
        if array.ndim == 3 and array.shape[1] == 6 != array.shape[2] and _are_whole(array[:, 5]):
            return ListDecoder(head=head, names=(name,), is_transposed=True)
        if array.ndim == 2 and array.shape[1] == 7 and not any(y[name][:1, 0].any() for y in seen):
            return ListDecoder(head=head, names=(name,), columns=_YOLOV7)
        if array.ndim in (2, 3) and array.shape[-1] >= 6:
            return ListDecoder(head=head, names=(name,))
    raise UndecodableError("no output has rows of x1, y1, x2, y2, score and class")


def _in_several(head: str, seen: Sequence[Arrays]) -> ListDecoder | None:
    """Boxes, with or without their scores, and a list for each thing that they lack."""
    outputs = seen[0]
    boxes = next((n for n, y in outputs.items() if y.ndim > 1 and y.shape[-1] in (4, 5)), None)
    if boxes is None:
        return None
    lists = [name for name, y in outputs.items() if y.shape == outputs[boxes].shape[:-1]]
    if len(lists) != 6 - outputs[boxes].shape[-1]:
        return None

    def is_classes(name: str) -> tuple[bool, bool]:
        is_whole = all(_are_whole(y[name]) for y in seen)
        return is_whole and "score" not in name.lower(), outputs[name].dtype.kind != "f"

    has_batch = outputs[boxes].ndim == 3
    counts = [n for n, y in outputs.items() if has_batch and y.size == len(y) and n not in lists]
    # TensorFlow's count is a float, and TensorRT's, whose boxes have x first, is not.
    is_tensorflow = any(outputs[name].dtype.kind == "f" for name in counts)
    return ListDecoder(
        head=head,
        names=(boxes, *sorted(lists, key=is_classes), *counts[:1]),
        columns=_TENSORFLOW if is_tensorflow else _PLAIN,
        count=next(iter(counts), None),
    )


def _are_whole(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all())
