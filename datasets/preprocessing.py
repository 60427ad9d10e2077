"""Pixels to the array that a model's image input takes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from .errors import DataError
from .images import read_image
from .inputs import InputSpec

WHITE = 255  # the highest pixel value
RESIZE_METHODS = ("crop", "stretch", "letterbox")
CROP_SHARE = 0.875
# Where a model leaves its size open, images keep theirs, to a multiple that survives five halvings.
OPEN_SIZE_STEP = 32
OPEN_SIZE_LIMIT = 960
_LONGEST_ASPECT = 32  # past this, `crop` trims the ends first: scaled whole, they could fill memory
_BILINEAR = Image.Resampling.BILINEAR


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
    pad_value: int = 0  # of the bars that `letterbox` adds

    def in_input_order(self, values: tuple[float, ...]) -> tuple[float, ...]:
        return values[::-1] if self.bgr else values

    def load(self, path: Path) -> np.ndarray:
        """One image, with a batch axis of 1 if the input has such an axis."""
        pixels = np.atleast_3d(np.asarray(self._resized(read_image(path, len(self.mean)))))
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
        exact = (np.arange(256.0) - np.c_[list(self.mean)]) / np.c_[list(self.std)]
        exact = self.input.quantize(exact)
        with np.errstate(all="ignore"):
            tables = exact.astype(self.input.dtype)
        if not np.allclose(tables, exact, rtol=0.01, atol=1e-6):
            raise DataError(
                f"input {self.input} cannot hold (pixel - mean) / std for mean {self.mean} and "
                f"std {self.std}. Check --mean and --std, or leave them out."
            )
        return tables

    def _resized(self, image: Image.Image) -> Image.Image:
        width, height = self._target_size(image)
        if self.resize == "crop":
            return _centre_crop(image, width, height)
        if self.resize == "stretch":
            return image.resize((width, height), _BILINEAR)
        inner = _scaled(image, min(width / image.width, height / image.height))
        canvas = Image.new(image.mode, (width, height), (self.pad_value,) * len(self.mean))
        canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
        return canvas

    def _target_size(self, image: Image.Image) -> tuple[int, int]:
        width, height = self.input.size_of("W"), self.input.size_of("H")
        scale = min(1, OPEN_SIZE_LIMIT / max(image.size))
        if width or height:
            scale = width / image.width if width else (height or 0) / image.height

        def own(size: int) -> int:
            steps = round(min(size * scale, OPEN_SIZE_LIMIT) / OPEN_SIZE_STEP)
            return max(steps, 1) * OPEN_SIZE_STEP

        return width or own(image.width), height or own(image.height)


def _centre_crop(image: Image.Image, width: int, height: int) -> Image.Image:
    longest = _LONGEST_ASPECT * min(image.size)
    image = _centre(image, min(image.width, longest), min(image.height, longest))
    scale = max(round(width / CROP_SHARE) / image.width, round(height / CROP_SHARE) / image.height)
    return _centre(_scaled(image, scale), width, height)


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    width, height = (max(round(size * scale), 1) for size in image.size)
    return image.resize((width, height), _BILINEAR)
