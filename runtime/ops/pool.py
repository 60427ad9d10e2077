"""Max, average and global pooling."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..arithmetic import Rounding
from ..graph.encoding import Encoding
from ..graph.windows import Window
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    window: Window

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0][:2] + self.window.output_size(shapes[0])

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        return functools.reduce(np.maximum, self.window.views(x, 0)).reshape(self.shape(x.shape))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape = slots[0].shape
        window = self.window.native_fields(shape)
        return builder.node("max_pool", slots, self.shape(shape), slots[0].dtype, window=window)


@dataclass(frozen=True, eq=False)
class AveragePool(Op):
    """rounding(float32(sum(x - zero)) * (scale / (output_scale * count))).

    Without a window it averages over all the spatial axes.
    """

    window: Window | None
    count_padding: bool
    encoding: Encoding
    output_scale: np.float32
    rounding: Rounding

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if len(x) < 3:
            raise ValueError("it needs a spatial axis")
        return x[:2] + (self.window.output_size(x) if self.window else (1,) * len(x[2:]))

    def multipliers(self, shape: Shape) -> np.ndarray:
        """One for each output pixel."""
        counts = np.array([[math.prod(shape[2:])]])
        if self.window:
            spans = zip(self.window.spans(shape), (1, *shape[2:])[-2:], strict=True)
            rows, columns = (span.taps_inside(size, self.count_padding) for span, size in spans)
            counts = np.outer(rows, columns).clip(min=1)
        return self.encoding.scale / (self.output_scale * counts.astype(np.float32))

    def sums(self, x: np.ndarray) -> np.ndarray:
        """As [N, C, rows, columns]."""
        centred = x.astype(np.int64) - self.encoding.zero_point
        if self.window:
            return functools.reduce(np.add, self.window.views(centred, 0))
        return centred.reshape(*x.shape[:2], 1, -1).sum(-1, keepdims=True)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        steps = self.sums(x).astype(np.float32) * self.multipliers(x.shape)
        return self.rounding.apply(steps).reshape(self.shape(x.shape))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        _, height, width, _ = x.extents
        whole = [height, 1, 1, 0, width, 1, 1, 0]
        return builder.node(
            "average_pool",
            slots,
            self.shape(x.shape),
            self.rounding.dtype,
            window=self.window.native_fields(x.shape) if self.window else whole,
            input_zero=self.encoding.zero_point,
            multiplier=self.multipliers(x.shape),
            rounding=self.rounding.native_fields(),
        )
