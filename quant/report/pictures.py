"""A sample's picture: where it lies in the input, and small copies for the report."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...calib.heads import image_size
from ...datasets import Sample
from ...datasets.images import read_image
from ...datasets.preprocessing import Preprocessing


@dataclass(frozen=True)
class Frame:
    """A picture of `size` in an input of `canvas`: input = picture * scale + offset, in x and y."""

    canvas: tuple[int, int]
    size: tuple[int, int]
    scale: tuple[float, float] = (1, 1)
    offset: tuple[float, float] = (0, 0)
    picture: Image.Image | None = None

    def is_turned(self, size: tuple[float, float] | None) -> bool:
        """Whether labels for this size were drawn by a tool that ignores the EXIF tag."""
        return size == self.size[::-1] != self.size

    def turned(self, subject: str) -> str:
        width, height = self.size
        return (
            f"{subject} for {height}x{width} pixels, and upright it has {width}x{height}. Remove "
            "its EXIF orientation, or turn its labels."
        )


def canvas_of(sample: Sample) -> tuple[int, int]:
    """The width and height of its image input. Without one, boxes stay in the model's units."""
    return image_size([array.shape for array in sample.inputs.values()]) or (1, 1)


@dataclass(frozen=True)
class Camera:
    """Shows a sample as the model saw it. Without `preprocessing`, samples are not images."""

    preprocessing: Preprocessing | None = None

    def frame(self, sample: Sample) -> Frame:
        """Of the image file that it was made from. An array is its own picture."""
        if self.preprocessing is None or sample.origin is None:
            return Frame(canvas_of(sample), canvas_of(sample))
        picture = read_image(sample.origin.path, 3)
        placed = self.preprocessing.placement(*picture.size)
        return Frame(placed.canvas, picture.size, placed.scale, placed.offset, picture)

    def picture(self, sample: Sample, side: int) -> str | None:
        if self.preprocessing is None:
            return None
        fed = sample.inputs[self.preprocessing.input.name]
        return data_url(self.preprocessing.picture(fed), side, "jpeg")


def data_url(pixels: np.ndarray, side: int, kind: str) -> str:
    """`pixels` is [height, width, 3]. A small picture stays lossless, for the page to enlarge."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    kind = kind if max(image.size) > side else "png"
    image.thumbnail((side, side), Image.Resampling.BOX)
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
