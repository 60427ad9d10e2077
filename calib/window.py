"""Where the taps of a convolution or a pool fall on its input."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from .nodes import attribute

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Every field has one number per spatial axis. A dense layer has no such axes."""

    inputs: Sizes
    outputs: Sizes
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes

    @classmethod
    def of(cls, node: ir.Node, kernel: Sizes, inputs: Sizes, outputs: Sizes) -> Self:
        rank = len(kernel)
        strides = tuple(attribute(node, "strides", (1,) * rank))
        dilations = tuple(attribute(node, "dilations", (1,) * rank))
        before = attribute(node, "pads", (0,) * rank)[:rank]
        mode = attribute(node, "auto_pad", "")
        if mode.startswith("SAME"):
            reach = (np.array(outputs) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
            before = (np.maximum(reach - inputs, 0) + (mode == "SAME_LOWER")) // 2
        return cls(inputs, outputs, tuple(kernel), strides, dilations, tuple(map(int, before)))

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


@functools.lru_cache(maxsize=256)
def tap_sources(window: Window) -> np.ndarray:
    """[tap, output position]: the flat input position that is read, or -1 in the padding."""
    positions = np.arange(math.prod(window.inputs), dtype=np.int32).reshape(window.inputs)
    sources = np.full((math.prod(window.kernel), *window.outputs), -1, np.int32)
    for tap, (written, read) in enumerate(window.taps()):
        sources[tap : tap + 1][written] = positions[read]
    return sources.reshape(len(sources), -1)


@functools.lru_cache(maxsize=256)
def tap_coverage(window: Window) -> np.ndarray:
    """[flat input position, tap]: 1 where some output's tap reads that position."""
    coverage = np.zeros((math.prod(window.inputs), math.prod(window.kernel)), np.float32)
    for tap, sources in enumerate(tap_sources(window)):
        coverage[sources[sources >= 0], tap] = 1
    return coverage
