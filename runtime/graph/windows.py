"""The sliding window of a convolution or a pool. A tap is one position in its kernel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import onnx_ir as ir

from .nodes import attribute, constant_of, is_op, operand, pads_with_zero
from .shapes import require_fit

Sizes = tuple[int, ...]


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
    """What a node's attributes say, with one number per spatial axis. It suits any input size."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    after: Sizes
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    is_pool: bool = False

    @classmethod
    def of(cls, node: ir.Node, kernel: Sequence[int]) -> Self:
        rank, auto_pad = len(kernel), attribute(node, "auto_pad") or "NOTSET"
        strides = attribute(node, "strides") or [1] * rank
        dilations = attribute(node, "dilations") or [1] * rank
        pads = (auto_pad == "NOTSET" and attribute(node, "pads")) or [0] * 2 * rank
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
            raise ValueError(f"its strides, dilations or pads do not suit {rank} spatial axes")
        if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
            raise ValueError("a kernel size, stride or dilation is below 1, or a pad below 0")
        sizes = map(tuple, (kernel, strides, dilations, pads[:rank], pads[rank:]))
        ceil_mode, is_pool = bool(attribute(node, "ceil_mode")), node.op_type.endswith("Pool")
        return cls(*sizes, auto_pad=auto_pad, ceil_mode=ceil_mode, is_pool=is_pool)

    @property
    def pads(self) -> list[int]:
        return [*self.before, *self.after]

    @property
    def reaches(self) -> list[int]:
        """How many positions the dilated kernel covers."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def padded_by(self, totals: Sequence[int], odd_at_end: bool) -> Self:
        """With each total split evenly between the two ends of its axis."""
        smaller = tuple(max(total, 0) // 2 for total in totals)
        larger = tuple((max(total, 0) + 1) // 2 for total in totals)
        before, after = (smaller, larger) if odd_at_end else (larger, smaller)
        return replace(self, before=before, after=after)

    def padded_to_same(self, sizes: Sequence[int], odd_at_end: bool) -> Self:
        """With the pads that give ceil(size / stride) outputs."""
        axes = zip(sizes, self.reaches, self.strides, strict=True)
        totals = [reach - (size % stride or stride) for size, reach, stride in axes]
        return self.padded_by(totals, odd_at_end)

    def over(self, inputs: Sequence[int], outputs: Sequence[int] | None = None) -> "Taps":
        counts = outputs or [None] * len(inputs)
        spans = [self.span(axis, size, counts[axis]) for axis, size in enumerate(inputs)]
        outputs, before = tuple(s.outputs for s in spans), tuple(s.before for s in spans)
        return Taps(tuple(inputs), outputs, self.kernel, self.strides, self.dilations, before)

    def spans(self, shape: Sizes) -> tuple[Span, Span]:
        """Rows and columns, for the integer operators. One spatial axis is a single row."""
        if len(shape) != len(self.kernel) + 2:
            raise ValueError(f"it needs {len(self.kernel) + 2} axes")
        *rows, columns = (self.span(axis, size) for axis, size in enumerate(shape[2:]))
        spans = zip(shape[2:], (*rows, columns), strict=True)
        require_fit(tuple(size + s.before + s.after for size, s in spans), "its padded input")
        return (rows[0] if rows else Span(1, 1, 1, 0, 0, 1)), columns

    def output_size(self, shape: Sizes) -> Sizes:
        return tuple(span.outputs for span in self.spans(shape)[-len(self.kernel) :])

    def views(self, x: np.ndarray, fill: int) -> Iterator[np.ndarray]:
        """What each tap sees, as [N, C, rows, columns], in the kernel's own order."""
        rows, columns = self.spans(x.shape)
        x = x.reshape(*x.shape[:2], -1, x.shape[-1])
        # With ceil_mode the last window may overhang the padding by up to a stride.
        pads = [(0, 0), (0, 0), *((s.before, s.after + s.stride) for s in (rows, columns))]
        padded = np.pad(x, pads, constant_values=fill)
        for row, column in np.ndindex(rows.kernel, columns.kernel):
            yield padded[:, :, rows.tap(row), columns.tap(column)]

    def native_fields(self, shape: Sizes) -> list[int]:
        return [n for s in self.spans(shape) for n in (s.kernel, s.stride, s.dilation, s.before)]

    def span(self, axis: int, size: int, outputs: int | None = None) -> Span:
        """`outputs` is for a ConvTranspose, whose input says how many windows there are."""
        kernel, stride, dilation = self.kernel[axis], self.strides[axis], self.dilations[axis]
        reach, before, after = self.reaches[axis], self.before[axis], self.after[axis]
        if self.auto_pad in ("SAME_UPPER", "SAME_LOWER"):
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


@dataclass(frozen=True)
class Taps:
    """Where a window falls on an input of known size, with one number per spatial axis."""

    inputs: Sizes
    outputs: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes

    @property
    def after(self) -> Sizes:
        """The padding that the last window reaches into."""
        last = (np.array(self.outputs) - 1) * self.strides - self.before
        reach = last + (np.array(self.kernel) - 1) * self.dilations + 1
        return tuple(np.maximum(reach - self.inputs, 0).tolist())

    def indices(self) -> Iterator[tuple[tuple, tuple]]:
        """For each tap: an index of the outputs for which it is inside, and of what it reads."""
        for tap in np.ndindex(self.kernel):
            written, read = [...], [...]
            for axis, stride in enumerate(self.strides):
                offset = tap[axis] * self.dilations[axis] - self.before[axis]
                first = max(0, -(offset // stride))
                end = min(self.outputs[axis], (self.inputs[axis] - 1 - offset) // stride + 1)
                start, count = offset + first * stride, max(0, end - first)
                written = [*written, slice(first, first + count)]
                read = [*read, slice(start, start + count * stride, stride)]
            yield tuple(written), tuple(read)

    @property
    def is_identity(self) -> bool:
        return math.prod(self.kernel) == 1 and self.inputs == self.outputs and not any(self.before)


def spatial_zero_pads(node: ir.Node) -> Sizes | None:
    """The pads of a Pad that a convolution could take over."""
    if not is_op(node, "Pad") or attribute(node, "mode", "constant") != "constant":
        return None
    pads = constant_of(node.inputs[1])
    if pads is None or operand(node, 3) is not None or not pads_with_zero(node):
        return None
    pads = pads.reshape(2, -1)
    return None if pads[:, :2].any() or (pads < 0).any() else tuple(pads[:, 2:].ravel().tolist())
