"""Boxes and masks on pictures, and the pictures on which two models differ most."""

import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..dense import COLOURS
from ..pictures import data_url

_VIEWS_SHOWN, _SIDE = 4, 400
_MASK_OPACITY = 0.55

Panels = dict[str, Image.Image]  # by title
_Painter = Callable[[Mapping[int, str]], Panels]  # from the names of the classes


@dataclass(frozen=True)
class SideBySide:
    sample: str
    note: str
    panels: Mapping[str, str]  # data URLs, by title


class WorstViews:
    """They are painted last, since a search for repairs shows none."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, str, str, _Painter]] = []

    def offer(self, loss: float, sample: str, note: str, painter: _Painter) -> None:
        if loss > 0:
            bisect.insort(self._kept, (loss, sample, note, painter), key=lambda kept: -kept[0])
            del self._kept[_VIEWS_SHOWN:]

    def painted(self, names: Mapping[int, str]) -> list[SideBySide]:
        def urls(panels: Panels) -> dict[str, str]:
            return {title: data_url(np.asarray(p), _SIDE, "jpeg") for title, p in panels.items()}

        return [SideBySide(name, note, urls(paint(names))) for _, name, note, paint in self._kept]


def for_page(picture: Image.Image) -> Image.Image:
    """Just over the size that the page shows, so that lettering stays legible."""
    scale = (_SIDE + 1) / max(picture.size)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height))


def with_boxes(
    picture: Image.Image, rows: np.ndarray, names: Mapping[int, str], has_scores: bool = True
) -> Image.Image:
    """`rows` are corners in the picture's pixels, a score and a class. The surest is on top."""
    picture = picture.copy()
    pen, height = ImageDraw.Draw(picture), max(11, max(picture.size) // 50)
    font = ImageFont.load_default(height)
    for left, top, right, bottom, score, kind in rows[::-1].tolist():
        colour = tuple(COLOURS[int(kind) % len(COLOURS)].tolist())
        left, right = sorted(np.clip([left, right], 0, picture.width - 1).tolist())
        top, bottom = sorted(np.clip([top, bottom], 0, picture.height - 1).tolist())
        pen.rectangle((left, top, right, bottom), outline=colour, width=height // 5)
        label = " ".join(names.get(int(kind), f"{kind:.0f}").split()) + f" {score:.0%}" * has_scores
        place = left + 1, max(top - height - 2, 0)
        pen.rectangle(pen.textbbox(place, label, font), fill=colour)
        pen.text(place, label, "black", font)
    return picture


def with_mask(picture: Image.Image, classes: np.ndarray) -> Image.Image:
    """Class 0, the background, and pixels without a class stay as they are."""
    classes = np.asarray(
        Image.fromarray(classes.astype(np.int32)).resize(picture.size, Image.Resampling.NEAREST)
    )
    opacity = _MASK_OPACITY * (classes > 0)[..., None]
    mixed = (1 - opacity) * np.asarray(picture) + opacity * COLOURS[classes % len(COLOURS)]
    return Image.fromarray(mixed.astype(np.uint8))
