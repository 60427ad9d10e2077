"""The arithmetic on single elements where some tensor has 16 bits."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from ..arithmetic import Rounding, fused_multiply_add, polynomial
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Elementwise


class Formula(IntEnum):
    """As in runtime/native/kernels/kernels.h. x and y are the inputs less their zeros."""

    AFFINE = 0  # fma(x, ratio, offset)
    SLOPES = 1  # x * (ratio if x < 0 else other_ratio)
    SUM = 2  # fma(x, ratio, fma(y, other_ratio, offset))
    PRODUCT = 3  # x * y * ratio
    BYTES = 4  # only for the end of a convolution: see wide_conv.py
    GELU = 5  # gelu(fma(x, ratio, offset)) * gain, of sums


GELU_REACH = 3.75  # beyond it, the normal distribution function is taken for 0 or 1
_GELU_TERMS = (-4.66889045e-07, 2.60115985e-05, -0.000605256793)
_GELU_TERMS += (0.00777232305, -0.0623840923, 0.396303698)


def gelu(x: np.ndarray) -> np.ndarray:
    """Within 0.0006 of the exact function, and 0.001 of its usual form with tanh."""
    above = np.fmax(x, np.float32(-GELU_REACH))
    inside = np.fmin(above, np.float32(GELU_REACH))
    slope = polynomial(_GELU_TERMS, inside * inside)
    return above * fused_multiply_add(slope, inside, np.asarray(0.5, np.float32))


@dataclass(frozen=True, eq=False)
class Mix(Elementwise):
    """rounding(formula), broadcasting, on codes of any widths. The first input may be sums.

    `ratio`, `offset` and `gain` hold one float32, or one for each index along the first input's
    `axis`.
    """

    formula: Formula
    zeros: tuple[int, ...]
    ratio: np.ndarray
    rounding: Rounding
    other_ratio: float | np.float32 = 0.0
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    gain: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    axis: int = 1

    def shape(self, *shapes: Shape) -> Shape:
        shape, channels = super().shape(*shapes), self.ratio.size
        own = shapes[0][self.axis :][:1]
        if channels > 1 and (len(shapes[0]), own) != (len(shape), (channels,)):
            raise ValueError(f"it needs {channels} channels")
        return shape

    def along(self, rank: int) -> list[np.ndarray]:
        """`ratio`, `offset` and `gain`, shaped to go with a first input of this rank."""
        shape = (-1, *[1] * (rank - 1 - self.axis % rank)) if self.ratio.size > 1 else ()
        arrays = self.ratio, self.offset, self.gain
        return [np.broadcast_to(array, self.ratio.size).reshape(shape) for array in arrays]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        pairs = zip(arrays, self.zeros, strict=True)
        x, *others = (np.float32(codes.astype(np.int32) - zero) for codes, zero in pairs)
        ratio, offset, gain = self.along(x.ndim)
        other_ratio = np.asarray(self.other_ratio, np.float32)
        if self.formula == Formula.SLOPES:
            return self.rounding.apply(x * np.where(x < 0, ratio, other_ratio))
        if self.formula == Formula.PRODUCT:
            return self.rounding.apply(x * others[0] * ratio)
        if self.formula == Formula.SUM:
            offset = fused_multiply_add(np.asarray(others[0]), other_ratio, offset)
        line = fused_multiply_add(np.asarray(x), ratio, offset)
        return self.rounding.apply(gelu(line) * gain if self.formula == Formula.GELU else line)

    def add_to(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        if self.ratio.size > 1:
            return builder.along(self.axis, self.build, *slots)
        return super().add_to(builder, *slots)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape, zeros = super().shape(*(slot.shape for slot in slots)), self.zeros
        if self.formula == Formula.PRODUCT and math.prod(slots[0].shape) < math.prod(shape):
            slots, zeros = slots[::-1], zeros[::-1]
        inputs = [builder.broadcast(slots[0], shape)]
        inputs += (builder.broadcast_operand(slot, shape) for slot in slots[1:])
        numbers = self.ratio, self.offset, zeros, self.other_ratio
        return mix_node(
            builder, self.formula, inputs, shape, self.rounding, *numbers, gain=self.gain
        )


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
    gain: ArrayLike = 1.0,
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
        gain=np.broadcast_to(gain, channels),
        rounding=rounding.native_fields(),
    )
