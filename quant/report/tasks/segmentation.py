"""A segmenter's mIoU in float and in INT8, and against the float model's own masks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image

from ....calib.outputs import as_planes
from ....datasets import DataError, Sample
from ....datasets.masks import UNLABELLED, read_mask
from ..pictures import Camera, Frame
from ..sides import Arrays
from .drawing import Panels, WorstViews, for_page, with_mask
from .score import ByClass, Drop, Figure, Names, Paired, PairedScore, TaskTally

_OUTSIDE = -1  # the class of a pixel that was cropped away
_MANY_GREYS = 32  # so many levels in masks of two classes are soft edges, or JPEG's noise
_SPECK = 0.01  # of an image
_MOST_STRAYS = 0.05  # the share of pixels whose label may be no class of the model's


@dataclass(frozen=True, kw_only=True)
class SegmentationScore(PairedScore):
    measure, answers, counted, close = "mIoU", "masks", "Images", 85

    float_miou: float | None = None
    int8_miou: float | None = None
    pixel_agreement: float

    @property
    def scores(self) -> tuple[float | None, float | None]:
        return self.float_miou, self.int8_miou

    def figures(self) -> Iterator[Figure]:
        yield from super().figures()
        yield Figure("Same class", f"{self.pixel_agreement:.2f}%", "of pixels, as in float")


def _planes(output: np.ndarray, canvas: tuple[int, int]) -> np.ndarray | None:
    """A map has the input's proportions, which tell the layout where classes outnumber a side."""
    planes = as_planes(output)
    if planes is None or output.ndim != 4:
        return planes
    layouts = (planes, output[0], np.moveaxis(output[0], 2, 0))
    return next((x for x in layouts if x.shape[2] * canvas[1] == x.shape[1] * canvas[0]), planes)


def _are_numbers(planes: np.ndarray) -> bool:
    """Of classes, as after an ArgMax, which some exports cast to float."""
    if len(planes) > 1 or planes.dtype.kind != "f":
        return len(planes) == 1
    return bool(planes.min() >= 0 and (planes % 1 == 0).all())


def class_map(output: np.ndarray, frame: Frame, are_shares: bool) -> np.ndarray | None:
    """The class of each pixel of the picture. A single plane `are_shares` or logits of class 1."""
    if (planes := _planes(output, frame.canvas)) is None:
        return None
    canvas, size = frame.canvas, frame.size
    if frame.picture is None:
        canvas = size = planes.shape[2], planes.shape[1]
    if _are_numbers(planes):
        classes = planes[0].astype(np.int32)
    else:
        if len(planes) == 1:
            planes = np.concatenate([np.full_like(planes, 0.5 * are_shares), planes])
        classes = planes.argmax(axis=0)
        if classes.size < canvas[0] * canvas[1]:  # scores are enlarged before the best is taken
            winners = np.unique(classes)
            images = (Image.fromarray(planes[n].astype(np.float32)) for n in winners)
            enlarged = [image.resize(canvas, Image.Resampling.BILINEAR) for image in images]
            classes = winners[np.argmax(np.array(enlarged), axis=0)]

    def sources(axis: int) -> np.ndarray:
        centres = (np.arange(size[axis]) + 0.5) * frame.scale[axis] + frame.offset[axis]
        length = classes.shape[1 - axis]
        return np.floor(centres * length / canvas[axis]).astype(int).clip(-1, length)

    return np.pad(classes, (0, 1), constant_values=_OUTSIDE)[np.ix_(sources(1), sources(0))]


class SegmentationTally(TaskTally):
    """Each image leaves rows of a label, an answer, and how many pixels have both."""

    def __init__(self, output: str, are_shares: bool, camera: Camera) -> None:
        self.covers = self.draws = (output,)
        self._are_shares, self._camera = are_shares, camera
        self._classes: int | None = None  # if the output has a plane for each
        self._agreed: list[np.ndarray] = []
        self._labelled: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
        self._views, self._faults = WorstViews(), list[str]()

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        sides = (sample.rows_of(outputs[self.covers[0]]) for outputs in (wanted, got))
        for (member, exact), (_, rounded) in zip(*sides, strict=False):
            frame = self._camera.frame(member)
            before, after = (class_map(y, frame, self._are_shares) for y in (exact, rounded))
            if before is None or after is None or exact.shape != rounded.shape:
                continue
            if (planes := _planes(exact, frame.canvas)) is not None and not _are_numbers(planes):
                self._classes = max(len(planes), 2)
            self._agreed.append(_pairs(before, after))
            mask = self._mask(member, frame)
            if mask is not None:
                for kept, classes in zip(self._labelled, (before, after), strict=True):
                    kept.append(_pairs(mask, classes))
            if frame.picture:
                changed = float((before != after).mean())
                paint = partial(self._paint, frame.picture, before, after, mask)
                self._views.offer(changed, member.name, f"{changed:.1%} of pixels change", paint)

    @property
    def has_labels(self) -> bool:
        return self._paired.labelled is not None

    def drop(self) -> Drop | None:
        return self._paired.drop()

    def result(self, names: Names) -> SegmentationScore | None:
        if not self._agreed:
            return None
        before, after, pixels = np.concatenate(self._agreed).T
        pair = self._paired.labelled
        return SegmentationScore(
            # Of two classes, a mean of 50 can be a lost foreground, so their output is judged too.
            covers=() if self._classes == 2 else self.covers,
            float_miou=pair and pair[0].mean,
            int8_miou=pair and pair[1].mean,
            pixel_agreement=100 * float(pixels[before == after].sum() / pixels.sum()),
            views=self._views.painted(names),
            **self._paired.fields(names),
        )

    def warnings(self) -> Iterator[str]:
        if self._labelled[0] and self._meanings is None:
            yield (
                f"the masks were not used, since they hold more than the model's {self._classes} "
                f"classes. Number them from 0, with {UNLABELLED} for pixels that do not count."
            )
        yield from self._paired.warnings()
        yield from self._faults

    def _mask(self, sample: Sample, frame: Frame) -> np.ndarray | None:
        if not (sample.origin and sample.origin.mask and frame.picture):
            return None
        try:
            mask = Image.fromarray(read_mask(sample.origin.mask).astype(np.int32))
        except DataError as error:
            self._faults.append(f"mIoU leaves out {sample.name}: {error}")
            return None
        if frame.is_turned(mask.size):
            self._faults.append(f"mIoU leaves out {sample.name}: {frame.turned('its mask is')}")
            return None
        return np.asarray(mask.resize(frame.size, Image.Resampling.NEAREST))

    @cached_property
    def _meanings(self) -> dict[int, int] | None:
        """The class of each value in the masks that stands for one. None if they do not fit."""
        if not self._labelled[0]:
            return None
        labels, answers, pixels = np.concatenate(self._labelled[0]).T
        values = set(labels.tolist())
        is_binary = self._classes == 2 or (self._classes is None and answers.max() <= 1)
        white = max(values) if max(values) > UNLABELLED / 2 else 0  # 254 and 65,535 are met too
        if is_binary and (values <= {0, white} or len(values) > _MANY_GREYS):
            return {value: int(value > UNLABELLED / 2) for value in values}
        known = {n: n for n in values if 0 <= n < (self._classes or UNLABELLED) and n != UNLABELLED}
        strays = pixels[~np.isin(labels, [*known, UNLABELLED])].sum()
        return known if strays <= _MOST_STRAYS * pixels.sum() else None

    @cached_property
    def _paired(self) -> Paired:
        labelled = None
        if meanings := self._meanings:
            before, after = (_mean_iou(side, meanings) for side in self._labelled)
            labelled = (before, after) if before and after else None
        agreed = _mean_iou(self._agreed, {n: n for n in _substantial(self._agreed)})
        return Paired(SegmentationScore.measure, labelled, agreed)

    def _paint(
        self,
        picture: Image.Image,
        before: np.ndarray,
        after: np.ndarray,
        mask: np.ndarray | None,
        _: Names,
    ) -> Panels:
        small = for_page(picture)
        panels = {"float": with_mask(small, before), "INT8": with_mask(small, after)}
        if mask is not None and (meanings := self._meanings):
            values, places = np.unique(mask, return_inverse=True)
            classes = np.array([meanings.get(value, 0) for value in values.tolist()])
            panels["labels"] = with_mask(small, classes[places])
        return panels


def _pairs(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    is_seen = answers != _OUTSIDE
    labels, answers = (x[is_seen].astype(np.int64) for x in (labels, answers))
    keys, pixels = np.unique(labels << 32 | answers & 0xFFFFFFFF, return_counts=True)
    return np.c_[keys >> 32, keys & 0xFFFFFFFF, pixels]


def _substantial(images: Sequence[np.ndarray]) -> set[int]:
    """The classes that the float model finds, less those of which it has only specks: one that
    comes or goes would count as much as losing a whole class. The largest two always stay."""
    largest = Counter[int]()
    for rows in images:
        kinds, places = np.unique(rows[:, 0], return_inverse=True)
        shares = np.bincount(places, rows[:, 2]) / rows[:, 2].sum()
        largest |= Counter(dict(zip(kinds.tolist(), shares.tolist(), strict=True)))
    return {n for at, (n, share) in enumerate(largest.most_common()) if at < 2 or share >= _SPECK}


def _mean_iou(images: Sequence[np.ndarray], meanings: dict[int, int]) -> ByClass | None:
    """Over the classes that the labels hold, with the pixels of all images added up."""
    classes = sorted(set(meanings.values()))
    if not classes:
        return None
    places = {kind: place for place, kind in enumerate(classes)}
    shared, labelled, answered = np.zeros((3, len(images), len(classes)))
    for image, rows in enumerate(images):
        for value, answer, pixels in rows.tolist():
            if (label := meanings.get(value)) is not None:
                labelled[image, places[label]] += pixels
                shared[image, places[label]] += pixels * (label == answer)
                if answer in places:
                    answered[image, places[answer]] += pixels

    def of(weights: np.ndarray) -> np.ndarray:
        union = np.maximum(weights @ (labelled + answered - shared), 1)
        return np.where(weights @ labelled > 0, 100 * (weights @ shared) / union, np.nan)

    return ByClass(classes, (labelled > 0).sum(axis=0).tolist(), len(images), of)
