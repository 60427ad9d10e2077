"""The usual ways of turning pixels into a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from ...inputs.preprocessing import IMAGENET_MEAN, IMAGENET_STD, for_channels
from ..words import per_channel

# Pixel-sized and unit-sized inputs differ by 58 to 255 times, those of one kind by 4.4 at most.
OTHER_MAGNITUDE = 16
_MARGIN = 16  # pixel values
# ImageNet's, which stand for ordinary photographs.
PHOTO_BRIGHTNESS, PHOTO_CONTRAST = fmean(IMAGENET_MEAN), fmean(IMAGENET_STD)


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std, with a value per channel in R, G, B order, as the flags have them."""

    words: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    stated: bool = False  # by the model's metadata or graph, or meant by the user's flags

    @property
    def step(self) -> float:
        """The pixel values in one unit of input."""
        return fmean(self.std)

    @property
    def flags(self) -> str:
        order = " --bgr" if self.bgr else ""
        return f"--mean {per_channel(self.mean)} --std {per_channel(self.std)}{order}"

    def pixel(self, value: float) -> float:
        """The grey that an input of `value` stands for."""
        return value * self.step + fmean(self.mean)

    def redone(self, array: np.ndarray, other: "Scaling", axis: int) -> np.ndarray:
        """An input that this scaling made, as `other` would have made it."""
        pixels = np.moveaxis(array, axis, -1)[..., self._order] * self.std + self.mean
        values = ((pixels - other.mean) / other.std)[..., other._order]
        return np.moveaxis(values, -1, axis).astype(array.dtype, order="C")

    @property
    def _order(self) -> slice:
        return slice(None, None, -1 if self.bgr else 1)


def conventions(channels: int, bgr: bool = False) -> list[Scaling]:
    rows = [
        ("values from 0 to 1", (0,), (255,), bgr),
        ("values from -1 to 1", (127.5,), (127.5,), bgr),
        ("ImageNet's mean and deviation", IMAGENET_MEAN, IMAGENET_STD, bgr),
        ("raw pixels", (0,), (1,), bgr),
        ("pixels less ImageNet's mean, as in Caffe", IMAGENET_MEAN, (1,), channels == 3),
    ]
    fitted = partial(for_channels, channels=channels)
    return [Scaling(words, fitted(mean), fitted(std), order) for words, mean, std, order in rows]


def apparent_scaling(arrays: Sequence[np.ndarray], channels: int) -> Scaling | None:
    """The convention under which the values reach black and white, or alone reach one of them."""
    low, high = min(array.min() for array in arrays), max(array.max() for array in arrays)
    one_ended = []
    for scaling in conventions(channels):
        darkest, brightest = scaling.pixel(float(low)), scaling.pixel(float(high))
        # The margin is for the channels' differing means, and for the overshoot of resizing.
        if -_MARGIN < darkest < brightest - _MARGIN < 255:
            ends = (darkest < 2 * _MARGIN) + (brightest > 255 - 2 * _MARGIN)
            if ends == 2:
                return scaling
            one_ended += [scaling] * ends
    return one_ended[0] if len(one_ended) == 1 else None
