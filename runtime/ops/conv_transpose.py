"""Transposed convolutions."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..graph.shapes import require_fit
from ..graph.windows import Window
from ..native_graph import NativeBuilder, Shape, Slot
from .conv import Linear


class Fanout(NamedTuple):
    """Along one axis, tap k of input i adds to output i * stride + k * dilation - before."""

    kernel: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @staticmethod
    def of(window: Window, axis: int, size: int, extra: int, outputs: int | None) -> "Fanout":
        """`extra` is ONNX's output_padding, and `outputs` its output_shape, if it has one."""
        kernel, stride, dilation = window.kernel[axis], window.strides[axis], window.dilations[axis]
        whole = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra
        if outputs is None and window.auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            outputs = min(size * stride, whole)
        elif outputs is None:
            pads = window.pads[axis :: len(window.kernel)]
            return Fanout(kernel, stride, dilation, pads[0], whole - sum(pads))
        total = max(0, whole - outputs)
        before = total // 2 if window.auto_pad == "SAME_UPPER" else total - total // 2
        return Fanout(kernel, stride, dilation, before, outputs)


class Phases(NamedTuple):
    """A Fanout as `stride` plain convolutions, whose outputs take turns."""

    phase: np.ndarray  # for each tap, the convolution that it belongs to
    tap: np.ndarray  # and its place there
    span: list[int]  # the convolutions' kernel, stride, dilation and padding before
    outputs: int  # of each convolution
    skipped: int  # of their interleaved outputs, at the start

    @staticmethod
    def of(fanout: Fanout) -> "Phases":
        back, phase = np.divmod(np.arange(fanout.kernel) * fanout.dilation, fanout.stride)
        reach, dilation = int(back[-1]), math.gcd(*back) or 1
        first = min(fanout.before // fanout.stride, reach)
        skipped = fanout.before - first * fanout.stride
        span = [reach // dilation + 1, 1, dilation, reach - first]
        outputs = -(-(skipped + fanout.outputs) // fanout.stride)
        return Phases(phase, (reach - back) // dilation, span, outputs, skipped)


@dataclass(frozen=True, eq=False)
class ConvTranspose(Linear):
    """`weights` is [output, input in its group, ...], as a Conv's is."""

    window: Window
    groups: int
    output_padding: tuple[int, ...]
    output_size: tuple[int, ...] | None

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        fanouts = self._fanouts(x)[-len(self.window.kernel) :]
        if x[1] != self.weights.shape[1] * self.groups:
            raise ValueError(f"it needs {self.weights.shape[1] * self.groups} channels")
        reaches = (s.kernel * s.dilation + s.stride for s in fanouts)
        require_fit((*self.weights.shape[:2], *reaches), "its spread weights")
        return (x[0], len(self.weights), *(fanout.outputs for fanout in fanouts))

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        rows, columns = fanouts = self._fanouts(x.shape)
        outputs, depth = self.weights.shape[:2]
        size = (1, *x.shape[2:])[-2:]
        centred = (x - np.float64(self.input_zero)).reshape(len(x), self.groups, depth, -1)
        weights = self.weights.reshape(self.groups, -1, depth, rows.kernel, columns.kernel)
        room = [
            max(n * s.stride + s.kernel * s.dilation, s.before + s.outputs)
            for n, s in zip(size, fanouts, strict=True)
        ]
        products = np.zeros((len(x), outputs, *room))
        for row, column in np.ndindex(rows.kernel, columns.kernel):
            down = slice(row * rows.dilation, None, rows.stride)
            across = slice(column * columns.dilation, None, columns.stride)
            reached = products[:, :, down, across][:, :, : size[0], : size[1]]
            reached += (weights[..., row, column] @ centred).reshape(reached.shape)
        kept = products[:, :, *(slice(s.before, s.before + s.outputs) for s in fanouts)]
        return self.finish(kept.reshape(self.shape(x.shape)), axis=1)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        fanouts = self._fanouts(x.shape)
        rows, columns = map(Phases.of, fanouts)
        block, kernel = [s.stride for s in fanouts], (rows.span[0], columns.span[0])
        filters = self.weights.shape[:2]
        weights = np.zeros((*block, *filters, *kernel), self.weights.dtype)
        taps = self.weights.reshape(*filters, len(rows.tap), -1).transpose(2, 3, 0, 1)
        weights[rows.phase[:, None], columns.phase, :, :, rows.tap[:, None], columns.tap] = taps

        # Without groups the phases can be the channels of one convolution, which fills vectors.
        together = math.prod(block) if self.groups == 1 else 1
        phases = []
        for part in weights.reshape(-1, together * filters[0], filters[1], *kernel):
            bias, multiplier = np.tile(self.bias, together), np.tile(self.multiplier, together)
            offset = None if self.offset is None else np.tile(self.offset, together)
            conv = replace(self, weights=part, bias=bias, multiplier=multiplier, offset=offset)
            shape = (x.shape[0], len(part), rows.outputs, columns.outputs)
            phases.append(conv.build_conv(builder, x, shape, rows.span + columns.span, self.groups))
        corner = [rows.skipped, columns.skipped]
        shape, dtype = self.shape(x.shape), phases[0].dtype
        return builder.node("depth_to_space", phases, shape, dtype, block=block, corner=corner)

    def _fanouts(self, shape: Shape) -> tuple[Fanout, Fanout]:
        """Rows and columns. One spatial axis is a single row."""
        if len(shape) != len(self.window.kernel) + 2:
            raise ValueError(f"it needs {len(self.window.kernel) + 2} axes")
        wanted = self.output_size or [None] * len(self.output_padding)
        axes = enumerate(zip(shape[2:], self.output_padding, wanted, strict=True))
        *rows, columns = (Fanout.of(self.window, axis, *sizes) for axis, sizes in axes)
        return (rows[0] if rows else Fanout(1, 1, 1, 0, 1)), columns
