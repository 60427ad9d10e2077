"""Pictures of the outputs that are maps, in float and in INT8, where they differ most."""

import bisect
import colorsys
from dataclasses import dataclass

import numpy as np

from ...calib.outputs import as_planes
from ...datasets import Sample
from .pictures import Camera, data_url

_VIEWS_SHOWN, _OUTPUTS_SHOWN, _SIDE = 3, 4, 256
_GOLDEN = 0.618034  # hues this far apart never repeat
_HUES = [colorsys.hsv_to_rgb(n * _GOLDEN % 1, 0.6, 0.9) for n in range(256)]
COLOURS = (255 * np.array(_HUES)).astype(np.uint8)


@dataclass(frozen=True)
class DenseView:
    output: str
    sample: str
    shows: str
    largest_error: float  # black in `difference`
    input: str | None
    float: str
    int8: str
    difference: str


class DenseViews:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._worst: dict[str, list[tuple[float, DenseView]]] = {}

    def add(self, sample: Sample, output: str, wanted: np.ndarray, got: np.ndarray) -> None:
        ours, theirs = as_planes(wanted), as_planes(got)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return
        if output not in self._worst and len(self._worst) == _OUTPUTS_SHOWN:
            return
        kept, is_class_map = self._worst.setdefault(output, []), ours.dtype.kind in "biu"
        errors = ours != theirs if is_class_map else np.abs(ours.astype(np.float32) - theirs)
        closeness = -float(np.square(errors, dtype=np.float64).sum())
        place = bisect.bisect(kept, closeness, key=lambda entry: entry[0])
        if place >= _VIEWS_SHOWN:
            return
        shows, before, after = _painted(ours, theirs)
        largest = float(errors.max())
        difference = _grey(errors.max(axis=0)[None], largest, 0)
        pictures = (data_url(pixels, _SIDE, "png") for pixels in (before, after, difference))
        seen = self._camera.picture(sample, _SIDE)
        view = DenseView(output, sample.name, shows, largest, seen, *pictures)
        kept.insert(place, (closeness, view))
        del kept[_VIEWS_SHOWN:]

    @property
    def views(self) -> list[DenseView]:
        return [view for kept in self._worst.values() for _, view in kept]


def _painted(ours: np.ndarray, theirs: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
    """Both on the float model's scale, so that equal values look alike."""
    pair = (ours, theirs)
    if len(ours) == 1 and ours.dtype.kind in "biu":
        shows, painted = "a colour for each value", [COLOURS[x[0].astype(np.uint8)] for x in pair]
    elif len(ours) in (1, 3):
        low, high = min(float(ours.min()), 0), float(ours.max())
        high = 1 if low == 0 and high <= 1 else high  # an empty mask stays black
        shows, painted = f"values from {low:.3g} to {high:.3g}", [_grey(x, low, high) for x in pair]
    else:
        shows = f"a colour for the highest of {len(ours)} channels"
        painted = [COLOURS[x.argmax(axis=0) % len(COLOURS)] for x in pair]
    return shows, painted[0], painted[1]


def _grey(planes: np.ndarray, black: float, white: float) -> np.ndarray:
    """Three planes become red, green and blue."""
    planes = planes.astype(np.float64)
    levels = (planes - black) / (white - black) if white != black else np.ones_like(planes)
    pixels = np.rint(255 * levels.clip(0, 1)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0))
