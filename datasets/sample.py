from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Objects:
    """The boxes that one image is labelled with. `classes` are the data's own numbers."""

    corners: np.ndarray  # [object, 4]: left, top, right and bottom
    classes: np.ndarray
    frame: tuple[float, float] | None  # the width and height that they refer to, if not the image's
    names: Mapping[int, str]  # of all classes in the data, where it gives them
    is_crowd: np.ndarray | None = None  # COCO's: any number of detections inside it do not count
    is_difficult: np.ndarray | None = None  # Pascal VOC's: it counts neither found nor missed

    def in_pixels(self, width: int, height: int) -> np.ndarray:
        across, down = self.frame or (width, height)
        return self.corners * np.tile([width / across, height / down], 2)


@dataclass(frozen=True)
class Origin:
    """The image file that a sample was made from, and what it is labelled with."""

    path: Path
    objects: Objects | None = None
    mask: Path | None = None


@dataclass(frozen=True)
class Sample:
    """One run's worth of input: arrays by input name, ready to feed, batch axis included.

    For a model with a fixed batch above 1, `members` are the samples that were joined. A short
    batch is filled with repeats, which are not listed.
    """

    name: str
    inputs: dict[str, np.ndarray]
    label: int | None = None
    members: tuple["Sample", ...] = ()
    origin: Origin | None = None

    def rows_of(self, output: np.ndarray) -> list[tuple["Sample", np.ndarray]]:
        """Each member with its part of a model's output, or the sample with all of it."""
        batch = len(next(iter(self.inputs.values()))) if self.members else None
        if output.shape[:1] != (batch,):
            return [(self, output)]
        return [(member, output[row : row + 1]) for row, member in enumerate(self.members)]

    @property
    def input_bytes(self) -> int:
        return sum(array.nbytes for array in self.inputs.values())
