"""A native node on its way to a call of a C kernel."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....runtime.fixed_ratios import Ratio
from ....runtime.native_graph import Shape
from .listing import Buffer, Calls, window


class NativeCall(NamedTuple):
    """A native node with its buffers, and the NHWC extents of its inputs and of its output."""

    body: Calls
    fields: dict[str, np.ndarray]
    inputs: Sequence[Buffer]
    given: Sequence[Shape]
    extents: Shape
    dtype: type

    def call(self, kernel: str, *scratch: Buffer, **settings: Any) -> Buffer:
        output = Buffer.of(self.dtype, self.extents)
        self.body.add(kernel, *self.inputs, output, *scratch, **settings)
        return output

    def zero(self, key: str) -> int:
        return self.fields[key].item() - 128

    @property
    def rounding(self) -> dict[str, int]:
        return dict(zip(("zero", "low", "high"), self.fields["rounding"] - 128, strict=True))

    @property
    def window(self) -> dict[str, Any]:
        return window(self.given[0], self.extents, self.fields["window"].tolist())


def ratio_fields(real: np.ndarray, fraction_bits: int = 0) -> dict[str, int]:
    multiplier, shift = Ratio.of(real, fraction_bits)
    return {"multiplier": multiplier.item(0), "shift": shift.item(0)}


def pairing_fields(extents: Shape, given: Sequence[Shape]) -> dict[str, Any]:
    images, height, width, channels = extents
    pairing: dict[str, Any] = {"images": images, "pixels": height * width, "channels": channels}
    for key, (count, *size, depth) in zip("ab", given, strict=True):
        pixels = math.prod(size)
        pairing[key] = {
            "image": pixels * depth * (count > 1),
            "pixel": depth * (pixels > 1),
            "channel": depth > 1,
        }
    return pairing
