"""Pixels to the array that a model's image input takes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from .errors import DataError
from .images import read_image
from .inputs import InputSpec
from .resizing import CROP_FRACTION, Placement, place

WHITE = 255  # the highest pixel value
# Where a model leaves its size open, images keep theirs, to a multiple that survives five halvings.
OPEN_SIZE_STEP = 32
OPEN_SIZE_LIMIT = 960


@dataclass(frozen=True)
class Preprocessing:
    """Resizes, then computes (pixel - mean) / std.

    `mean` and `std` have a value per channel, in R, G, B order whatever `bgr` says.
    """

    input: InputSpec
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: str
    bgr: bool = False
    pad_value: int = 0  # of the bars that a letterbox adds
    interpolation: str = "bilinear"
    crop_fraction: float | None = None  # None is `usual_fraction`
    rounding: str = "usual"
    window: tuple[float, float] | None = None  # that pixels are clipped to

    def placement(self, width: int, height: int) -> Placement:
        """Where an upright picture of this size goes in the input."""
        fraction = self.crop_fraction or usual_fraction(self.resize)
        canvas = self._canvas(width, height)
        return place((width, height), canvas, self.resize, fraction, self.rounding)

    @property
    def unusual_resizing(self) -> list[str]:
        """In words, what the name of the method leaves unsaid."""
        words = [] if self.interpolation == "bilinear" else [f"{self.interpolation} interpolation"]
        if self.resize.startswith("letterbox"):
            return [*words, f"padded with {self.pad_value}"]
        is_usual = self.crop_fraction in (None, usual_fraction(self.resize))
        return words if is_usual else [*words, f"crop fraction {self.crop_fraction:.4g}"]

    def in_input_order(self, values: tuple[float, ...]) -> tuple[float, ...]:
        return values[::-1] if self.bgr else values

    def load(self, path: Path, warnings: list[str] | None = None) -> np.ndarray:
        """One image, with a batch axis of 1 if the input has such an axis."""
        image = read_image(path, len(self.mean), warnings)
        placed = self.placement(*image.size).apply(image, self.interpolation, self.pad_value)
        pixels = np.atleast_3d(np.asarray(placed))
        planes = [table.take(pixels[..., channel]) for channel, table in enumerate(self._tables)]
        layout = self.input.layout or ""
        array = np.stack(planes[::-1] if self.bgr else planes, -1 if layout[-1] == "C" else 0)
        return array[None] if len(layout) == 4 else array

    def picture(self, array: np.ndarray) -> np.ndarray:
        """What `load` gave, or the first of a batch, as uint8 pixels: height x width x RGB."""
        layout = self.input.layout or ""
        values = (array[0] if len(layout) == 4 else array[:1] if "N" in layout else array) * 1.0
        values = values if layout[-1] == "C" else np.moveaxis(values, 0, -1)
        if self.input.encoding and array.dtype.kind != "f":
            values = self.input.encoding.dequantize(values)
        pixels = (values[..., ::-1] if self.bgr else values) * self.std + self.mean
        return np.rint(pixels).clip(0, 255).astype(np.uint8).repeat(3 // len(self.mean), -1)

    @cached_property
    def _tables(self) -> np.ndarray:
        """The input value of each of the 256 pixel values, per channel."""
        levels = np.arange(256.0).clip(*(self.window or (0, WHITE)))
        exact = (levels - np.c_[list(self.mean)]) / np.c_[list(self.std)]
        exact = self.input.quantize(exact)
        with np.errstate(all="ignore"):
            tables = exact.astype(self.input.dtype)
        if not np.allclose(tables, exact, rtol=0.01, atol=1e-6):
            raise DataError(
                f"input {self.input} cannot hold (pixel - mean) / std for mean {self.mean} and "
                f"std {self.std}. Check --mean and --std, or leave them out."
            )
        return tables

    def _canvas(self, own_width: int, own_height: int) -> tuple[int, int]:
        width, height = self.input.size_of("W"), self.input.size_of("H")
        scale = min(1, OPEN_SIZE_LIMIT / max(own_width, own_height))
        if width or height:
            scale = width / own_width if width else (height or 0) / own_height

        def stepped(size: int) -> int:
            steps = round(min(size * scale, OPEN_SIZE_LIMIT) / OPEN_SIZE_STEP)
            return max(steps, 1) * OPEN_SIZE_STEP

        return width or stepped(own_width), height or stepped(own_height)


def usual_fraction(resize: str) -> float:
    return CROP_FRACTION if resize == "crop" else 1.0
