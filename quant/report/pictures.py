"""Small pictures for the report, as data URLs."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...datasets import Sample
from ...datasets.preprocessing import Preprocessing


@dataclass(frozen=True)
class Camera:
    """Shows a sample as the model saw it. Without `preprocessing`, samples are not images."""

    preprocessing: Preprocessing | None = None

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
