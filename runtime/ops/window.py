"""The sliding window of a convolution or a pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..encoding import Shape
from ..program import require_fit


class Span(NamedTuple):
    """A window along one axis of known size."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    def tap(self, index: int) -> slice:
        start = index * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)

    def taps_inside(self, size: int, with_padding: bool) -> np.ndarray:
        """For each output, the taps that lie inside the input, or inside its stated padding."""
        starts = np.arange(self.outputs) * self.stride - self.before
        low, high = (-self.before, size + self.after) if with_padding else (0, size)
        first, end = (
            (-((starts - at) // self.dilation)).clip(0, self.kernel) for at in (low, high)
        )
        return end - first


@dataclass(frozen=True)
class Window:
    """ONNX's attributes. `span` takes any number of spatial axes, and the rest one or two."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    is_pool: bool = False

    def spans(self, shape: Shape) -> tuple[Span, Span]:
        """Rows and columns. One spatial axis is a single row."""
        if len(shape) != len(self.kernel) + 2:
            raise ValueError(f"it needs {len(self.kernel) + 2} axes")
        *rows, columns = (self.span(axis, size) for axis, size in enumerate(shape[2:]))
        spans = zip(shape[2:], (*rows, columns), strict=True)
        require_fit(tuple(size + s.before + s.after for size, s in spans), "its padded input")
        return (rows[0] if rows else Span(1, 1, 1, 0, 0, 1)), columns

    def output_size(self, shape: Shape) -> Shape:
        return tuple(span.outputs for span in self.spans(shape)[-len(self.kernel) :])

    def taps(self, x: np.ndarray, fill: int) -> Iterator[np.ndarray]:
        """What each tap sees, as [N, C, rows, columns], in the kernel's own order."""
        rows, columns = self.spans(x.shape)
        x = x.reshape(*x.shape[:2], -1, x.shape[-1])
        # With ceil_mode the last window may overhang the padding by up to a stride.
        pads = [(0, 0), (0, 0), *((s.before, s.after + s.stride) for s in (rows, columns))]
        padded = np.pad(x, pads, constant_values=fill)
        for row, column in np.ndindex(rows.kernel, columns.kernel):
            yield padded[:, :, rows.tap(row), columns.tap(column)]

    def encode(self, shape: Shape) -> list[int]:
        return [n for s in self.spans(shape) for n in (s.kernel, s.stride, s.dilation, s.before)]

    def span(self, axis: int, size: int, outputs: int | None = None) -> Span:
        """`outputs` is for a ConvTranspose, whose input says how many windows there are."""
        kernel, stride, dilation = self.kernel[axis], self.strides[axis], self.dilations[axis]
        reach = (kernel - 1) * dilation + 1
        before, after = self.pads[axis], self.pads[axis + len(self.kernel)]
        if self.auto_pad == "VALID":
            before = after = 0
        elif self.auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            steps = (size - 1) // stride if outputs is None else outputs - 1
            total = max(0, steps * stride + reach - size)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        if outputs is not None:
            return Span(kernel, stride, dilation, before, after, outputs)
        room = size + before + after - reach
        if self.is_pool and not self.ceil_mode and -stride < room < 0:
            # onnxruntime divides towards zero, so it keeps this window, as if padded to fit.
            after, room = after - room, 0
        outputs = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and (outputs - 1) * stride >= size + before:
            outputs -= 1  # a window may not start in the padding at the end
        if outputs < 1:
            raise ValueError(f"its window spans {reach}, more than the padded input")
        return Span(kernel, stride, dilation, before, after, outputs)
