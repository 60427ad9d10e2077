"""Where the taps of a convolution or a pool fall on its input."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from ..runtime.lowering.pool import window_of

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Every field has one number per spatial axis."""

    inputs: Sizes
    outputs: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes

    @classmethod
    def of(cls, node: ir.Node, kernel: Sizes, inputs: Sizes, outputs: Sizes | None = None) -> Self:
        """`outputs` follow from the node, unless it is a ConvTranspose."""
        stated = window_of(node, kernel)
        spans = [
            stated.span(at, size, outputs[at] if outputs else None)
            for at, size in enumerate(inputs)
        ]
        outputs, before = tuple(s.outputs for s in spans), tuple(s.before for s in spans)
        return cls(inputs, outputs, stated.kernel, stated.strides, stated.dilations, before)

    @property
    def after(self) -> Sizes:
        """The padding that the last window reaches into."""
        last = (np.array(self.outputs) - 1) * self.strides - self.before
        reach = last + (np.array(self.kernel) - 1) * self.dilations + 1
        return tuple(np.maximum(reach - self.inputs, 0).tolist())

    def taps(self) -> Iterator[tuple[tuple, tuple]]:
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

    def gather(self, x: np.ndarray) -> np.ndarray:
        """[batch, channel, *inputs] to what the taps read: [batch, channel, tap, position]."""
        if self.is_identity:
            return x.reshape(*x.shape[:2], 1, -1)
        patches = np.zeros((*x.shape[:2], math.prod(self.kernel), *self.outputs), np.float32)
        for tap, (written, read) in enumerate(self.taps()):
            patches[:, :, tap][written] = x[read]
        return patches.reshape(*patches.shape[:3], -1)

    def scatter(self, patches: np.ndarray) -> np.ndarray:
        """The transpose of `gather`."""
        if self.is_identity:
            return patches.reshape(*patches.shape[:2], *self.inputs)
        patches = patches.reshape(*patches.shape[:3], *self.outputs)
        x = np.zeros((*patches.shape[:2], *self.inputs), np.float32)
        for tap, (written, read) in enumerate(self.taps()):
            x[read] += patches[:, :, tap][written]
        return x


@functools.lru_cache(maxsize=256)
def tap_coverage(window: Window) -> np.ndarray:
    """[flat input position, tap]: 1 where some output's tap reads that position."""
    coverage = np.zeros((math.prod(window.kernel), *window.inputs), np.float32)
    for tap, (_, read) in enumerate(window.taps()):
        coverage[tap][read] = 1
    return np.ascontiguousarray(coverage.reshape(len(coverage), -1).T)
