"""Looks for calibration samples that are too few, or too much alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....datasets import Sample
from ....datasets.inputs import InputSpec
from .check import Check
from .sampling import channel_rows, rms

_FEWEST = 16
# The difference of two pictures as a share of their contrast. Unrelated ones give 1.4 or more.
_NEAR = 1 / 3
_BLANK = 1 / 64  # contrast, as a share of the largest value in any sample
_ADVICE = "Calibrate on 100 or more samples that differ as much as the data in use will."


@dataclass(frozen=True)
class _Input:
    array: np.ndarray
    pixels: np.ndarray | None  # [channel, place] at some places, if it is a picture

    @classmethod
    def of(cls, array: np.ndarray) -> "_Input":
        layout = InputSpec("", array.shape, array.dtype).layout or ""
        return cls(array, channel_rows(array, layout.index("C")) if "C" in layout else None)

    @cached_property
    def contrast(self) -> float:
        return np.inf if self.pixels is None else rms(self.pixels.std(axis=1))

    def is_like(self, other: "_Input") -> bool:
        if self.pixels is None or other.pixels is None or self.array.shape != other.array.shape:
            return np.array_equal(self.array, other.array)
        return rms(self.pixels - other.pixels) <= _NEAR * min(self.contrast, other.contrast)


def check_calibration_set(samples: Sequence[Sample], count: int) -> list[Check]:
    """`samples` are spread evenly over the `count` that were calibrated on."""
    singles = [single for sample in samples for single in sample.members or (sample,)]
    return [_check_count(count), _check_variety(singles)]


def _check_count(count: int) -> Check:
    name, counted = "calibration count", f"{count} calibration sample{'s' * (count != 1)}"
    if count < _FEWEST:
        finding = f"Only {counted}: with fewer than {_FEWEST}, ranges and rounding fit those alone."
        return Check(name, "warning", finding, _ADVICE)
    return Check(name, "passed", f"{counted}; fewer than {_FEWEST} would be too few.")


def _check_variety(samples: Sequence[Sample]) -> Check:
    name = "calibration variety"
    if len(samples) < 2:
        return Check(name, "not checked", "It takes two samples to compare.")
    inputs = [list(map(_Input.of, sample.inputs.values())) for sample in samples]
    pictures = [x.pixels for row in inputs for x in row if x.pixels is not None]
    least = _BLANK * max((np.abs(pixels).max() for pixels in pictures), default=0)
    blank, repeats, distinct = [], [], []
    for sample, row in zip(samples, inputs, strict=True):
        if all(x.contrast <= least for x in row):
            blank.append(sample.name)
        elif twin := next((s for s, seen in distinct if all(map(_Input.is_like, row, seen))), None):
            repeats.append(f"{sample.name} of {twin.name}")
        else:
            distinct.append((sample, row))
    counted = f"Of {len(samples)} calibration samples examined, {len(distinct)} "
    counted += "is distinct" if len(distinct) == 1 else "are distinct"
    if 2 * len(distinct) > len(samples):
        sought = "Copies, near-copies and blank pictures" if pictures else "Only exact copies"
        limit = "whether the samples resemble the data in use is not checked"
        return Check(name, "passed", f"{counted}. {sought} were looked for; {limit}.")
    kinds = {"Blank": blank, "Copies or near-copies": repeats}
    found = [f"{kind}: {len(names)}, such as {names[0]}." for kind, names in kinds.items() if names]
    return Check(name, "warning", " ".join([f"{counted}.", *found]), _ADVICE)
