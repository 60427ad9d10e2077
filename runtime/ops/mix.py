"""The arithmetic on single elements where some tensor has 16 bits."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from ..arithmetic import Rounding, fused_multiply_add
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Elementwise, Op


class Formula(IntEnum):
    """As in runtime/native/kernels/kernels.h. x and y are the inputs less their zeros."""

    AFFINE = 0  # fma(x, ratio, offset)
    SLOPES = 1  # x * (ratio if x < 0 else other_ratio)
    SUM = 2  # fma(x, ratio, fma(y, other_ratio, offset))
    PRODUCT = 3  # x * y * ratio
    BYTES = 4  # only for the end of a convolution: see wide_conv.py


@dataclass(frozen=True, eq=False)
class Mix(Elementwise):
    """rounding(formula), broadcasting, on codes of any widths. The first input may be sums.

    `ratio` and `offset` hold one float32, or one for each index along axis 1 of the first input.
    """

    formula: Formula
    zeros: tuple[int, ...]
    ratio: np.ndarray
    rounding: Rounding
    other_ratio: float | np.float32 = 0.0
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))

    def shape(self, *shapes: Shape) -> Shape:
        shape, channels = super().shape(*shapes), self.ratio.size
        if channels > 1 and (len(shapes[0]), shapes[0][1:2]) != (len(shape), (channels,)):
            raise ValueError(f"it needs {channels} channels")
        return shape

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        pairs = zip(arrays, self.zeros, strict=True)
        x, *others = (np.float32(codes.astype(np.int32) - zero) for codes, zero in pairs)
        along = (-1, *[1] * (x.ndim - 2)) if self.ratio.size > 1 else ()
        ratio = self.ratio.reshape(along)
        offset = np.broadcast_to(self.offset, self.ratio.size).reshape(along)
        other_ratio = np.asarray(self.other_ratio, np.float32)
        if self.formula == Formula.SLOPES:
            return self.rounding.apply(x * np.where(x < 0, ratio, other_ratio))
        if self.formula == Formula.PRODUCT:
            return self.rounding.apply(x * others[0] * ratio)
        if self.formula == Formula.SUM:
            offset = fused_multiply_add(np.asarray(others[0]), other_ratio, offset)
        return self.rounding.apply(fused_multiply_add(np.asarray(x), ratio, offset))

    def add_to(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return (Op if self.ratio.size > 1 else Elementwise).add_to(self, builder, *slots)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape, zeros = self.shape(*(slot.shape for slot in slots)), self.zeros
        if self.formula == Formula.PRODUCT and math.prod(slots[0].shape) < math.prod(shape):
            slots, zeros = slots[::-1], zeros[::-1]
        inputs = [builder.broadcast(slots[0], shape)]
        inputs += (builder.broadcast_operand(slot, shape) for slot in slots[1:])
        numbers = self.ratio, self.offset, zeros, self.other_ratio
        return mix_node(builder, self.formula, inputs, shape, self.rounding, *numbers)


def mix_node(
    builder: NativeBuilder,
    formula: Formula,
    inputs: list[Slot],
    shape: Shape,
    rounding: Rounding,
    ratio: np.ndarray,
    offset: np.ndarray,
    zeros: tuple[int, ...] = (0,),
    other_ratio: float | np.float32 = 0.0,
    carry: ArrayLike = 0,
) -> Slot:
    channels = inputs[0].extents[3]
    return builder.node(
        "mix",
        inputs,
        shape,
        rounding.dtype,
        formula=int(formula),
        zero=zeros[0],
        other_zero=zeros[-1],
        ratio=np.broadcast_to(ratio, channels),
        offset=np.broadcast_to(offset, channels),
        other_ratio=other_ratio,
        carry=carry,
        rounding=rounding.native_fields(),
    )
