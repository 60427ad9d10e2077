"""Codes times something: another tensor's codes, or PRelu's slopes. And Softmax."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arithmetic import Rounding
from ..graph.encoding import Encoding
from ..native_graph import NativeBuilder, Shape, Slot, to_stored
from ..program import Elementwise, Op


@dataclass(frozen=True, eq=False)
class Multiply(Elementwise):
    """rounding(float32((a - zeros[0]) * (b - zeros[1])) * ratio), broadcasting."""

    zeros: tuple[int, int]
    ratio: np.float32
    rounding: Rounding

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        a, b = (x.astype(np.float32) - zero for x, zero in zip(arrays, self.zeros, strict=True))
        return self.rounding.apply(a * b * self.ratio)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape = self.shape(*(slot.shape for slot in slots))
        operands = zip(slots, self.zeros, strict=True)
        (b, b_zero), (a, a_zero) = sorted(operands, key=lambda pair: math.prod(pair[0].shape))
        is_one_plane = len(shape) > 2 and b.shape == (shape[0], 1, *shape[2:])
        a = builder.broadcast(a, shape)
        b = b if is_one_plane else builder.broadcast_operand(b, shape)
        return builder.node(
            "multiply",
            [a, b],
            shape,
            np.uint8,
            zero=a_zero,
            other_zero=b_zero,
            ratio=self.ratio,
            rounding=self.rounding.native_fields(),
        )


@dataclass(frozen=True, eq=False)
class PRelu(Op):
    """rounding(float32(x - zero) * (below if x < zero else above)). `below` broadcasts to x."""

    zero: int
    below: np.ndarray
    above: np.float32
    rounding: Rounding

    def shape(self, *shapes: Shape) -> Shape:
        return np.broadcast_to(self.below, shapes[0]).shape

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        centred = arrays[0].astype(np.float32) - self.zero
        return self.rounding.apply(centred * np.where(centred < 0, self.below, self.above))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        below = to_stored(np.broadcast_to(self.below, x.shape))
        if (below == below[(0,) * (below.ndim - 1)]).all():
            below = below[(0,) * (below.ndim - 1)]
        return builder.node(
            "prelu",
            slots,
            x.shape,
            np.uint8,
            zero=self.zero,
            below=below,
            above=self.above,
            rounding=self.rounding.native_fields(),
        )


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """rounding(float32(p) * (steps_in_one / float32(sum(p)))), with p = powers[max(x) - x]."""

    axis: int
    encoding: Encoding
    steps_in_one: np.float32
    rounding: Rounding

    @property
    def powers(self) -> np.ndarray:
        """Integers, so that their sum does not depend on its order."""
        return np.rint(2**30 * np.exp(-np.arange(256.0) * self.encoding.scale)).astype(np.int32)

    def shape(self, *shapes: Shape) -> Shape:
        normalize_axis_index(self.axis, len(shapes[0]))
        return shapes[0]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        powers = self.powers[x.max(self.axis, keepdims=True) - x]
        sums = powers.sum(self.axis, np.int64, keepdims=True).astype(np.float32)
        return self.rounding.apply(powers.astype(np.float32) * (self.steps_in_one / sums))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        channels = min(1, len(slots[0].shape) - 1)
        x = builder.move(lambda a: a.swapaxes(self.axis, channels), *slots)
        y = builder.node(
            "softmax",
            [x],
            x.shape,
            np.uint8,
            powers=self.powers,
            steps_in_one=self.steps_in_one,
            rounding=self.rounding.native_fields(),
        )
        return builder.move(lambda a: a.swapaxes(self.axis, channels), y)
