"""What a model's inputs accept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

Shape = tuple[int | None, ...]  # None is a size that the model leaves open


def show_shape(shape: Shape | None) -> str:
    if shape is None:
        return "any shape"
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def shape_fits(shape: Sequence[int | None], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(
        want in (None, size) for size, want in zip(shape, wanted, strict=True)
    )


class InputEncoding(Protocol):
    """As much of the graph layer's Encoding as feeding needs."""

    def quantize(self, real: np.ndarray) -> np.ndarray: ...

    def dequantize(self, codes: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: Shape | None
    dtype: np.dtype
    encoding: InputEncoding | None = None  # if it is already quantized

    def __str__(self) -> str:
        return f"'{self.name}' ({show_shape(self.shape)}, {self.dtype})"

    @property
    def layout(self) -> str | None:
        """The order of the axes, such as NCHW, if this input can hold grey or colour images."""
        shape = self.shape or ()
        if self.dtype.kind == "b":
            return None
        for layout in ("NCHW", "NHWC", "CHW", "HWC", "NHW"):
            sizes = dict(zip(layout, shape, strict=False))
            colours = sizes["C"] in (1, 3) if "C" in sizes else shape[:1] == (None,)
            fits = len(layout) == len(shape) and colours
            if fits and {sizes["H"], sizes["W"]}.isdisjoint({1, 3}):
                return layout
        return None

    def quantize(self, array: np.ndarray) -> np.ndarray:
        """Real values as the codes that a quantized input takes, and indices as int32 where the
        runtime has no int64. Anything else as it is."""
        if (array.dtype, self.dtype) == (np.int64, np.int32):
            narrow = array.astype(np.int32)
            return narrow if np.array_equal(narrow, array) else array
        return self.encoding.quantize(array) if self.encoding and array.dtype.kind == "f" else array

    def size_of(self, axis: str) -> int | None:
        """An image input's size along N, C, H or W; 1 where it has no such axis."""
        assert self.layout and self.shape
        return self.shape[self.layout.index(axis)] if axis in self.layout else 1


def batch_size(inputs: Sequence[InputSpec]) -> int:
    """How many samples each run must hold: above 1 only if every input is fixed to that many."""
    leading = {
        spec.shape[0] if spec.shape and "N" in (spec.layout or "N") else None for spec in inputs
    }
    batched = len(leading) == 1 and any(len(spec.shape or ()) > 1 for spec in inputs)
    return (leading.pop() or 1) if batched else 1
