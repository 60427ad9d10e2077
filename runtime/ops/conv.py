"""Convolutions and dense layers."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..arithmetic import Rounding, fused_multiply_add
from ..graph.windows import Window
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op, new_serial
from .mix import Formula, mix_node
from .wide_conv import carries, split_bytes, wide_sums_as_floats

_ONE_TAP = [1, 1, 1, 0] * 2


@dataclass(frozen=True, eq=False)
class Linear(Op):
    """sums = bias + sum((x - input_zero) * weights), wrapping at 32 bits.

    The output is rounding(float32(sums) * multiplier), or the sums if there is no rounding.
    `weights` has output channels first. It is int8, or int16 if it had a zero point.

    Where the input or the output has 16 bits there is an `offset`, and the output is
    rounding(fma(float32(sums), multiplier, offset)). The sums of a 16-bit input do not wrap.
    """

    weights: np.ndarray
    bias: np.ndarray
    input_zero: int
    multiplier: np.ndarray
    rounding: Rounding | None
    offset: np.ndarray | None = field(default=None, kw_only=True)
    reads_wide: bool = field(default=False, kw_only=True)
    serial: int = field(default=0, kw_only=True)  # see new_serial; 0 for none

    def finish(self, products: np.ndarray, axis: int) -> np.ndarray:
        """`products` are float64, which holds any such sum exactly."""
        whole = np.moveaxis(products, axis, -1).astype(np.int64) + self.bias
        sums = whole.astype(np.int32)
        if self.rounding and self.offset is not None:
            real = wide_sums_as_floats(whole) if self.reads_wide else sums.astype(np.float32)
            sums = self.rounding.apply(fused_multiply_add(real, self.multiplier, self.offset))
        elif self.rounding:
            sums = self.rounding.apply(sums.astype(np.float32) * self.multiplier)
        return np.moveaxis(sums, -1, axis)

    def build_conv(
        self, builder: NativeBuilder, x: Slot, shape: Shape, window: list[int], groups: int
    ) -> Slot:
        if self.rounding is None or self.offset is None:
            return self._conv_node(builder, x, shape, window, groups)
        numbers, zero = (self.rounding, self.multiplier, self.offset), self.input_zero
        if not self.reads_wide:
            sums = replace(self, rounding=None)._conv_node(builder, x, shape, window, groups)
            return mix_node(builder, Formula.AFFINE, [sums], shape, *numbers)
        of_bytes = replace(self, rounding=None, bias=self.bias >> 8, input_zero=zero >> 8)
        sums = of_bytes._conv_node(builder, *split_bytes(builder, x, zero, shape, window), groups)
        carry = carries(self.weights, self.bias, zero)
        return mix_node(builder, Formula.BYTES, [sums], shape, *numbers, carry=carry)

    def _conv_node(
        self, builder: NativeBuilder, x: Slot, shape: Shape, window: list[int], groups: int
    ) -> Slot:
        return builder.node(
            "conv",
            [x],
            shape,
            np.uint8 if self.rounding else np.int32,
            weights=_as_int8_terms(self.weights),
            bias=self.bias,
            input_zero=self.input_zero,
            multiplier=self.multiplier,
            rounding=(self.rounding or Rounding(0)).native_fields(),
            window=window,
            groups=groups,
            serial=self.serial,
        )


@dataclass(frozen=True, eq=False)
class Conv(Linear):
    window: Window
    groups: int

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        size = self.window.output_size(x)
        if x[1] != self.weights.shape[1] * self.groups:
            raise ValueError(f"it needs {self.weights.shape[1] * self.groups} channels")
        return (x[0], len(self.weights), *size)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        outputs, depth = self.weights.shape[:2]
        weights = self.weights.reshape(self.groups, outputs // self.groups, depth, -1)
        multiply = np.multiply if depth == 1 else np.matmul
        views = self.window.views(x - np.float64(self.input_zero), 0)
        taps = enumerate(view.reshape(len(x), self.groups, depth, -1) for view in views)
        products = sum(multiply(weights[..., at].astype(np.float64), tap) for at, tap in taps)
        return self.finish(np.reshape(products, self.shape(x.shape)), axis=1)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        window = self.window.native_fields(x.shape)
        return self.build_conv(builder, x, self.shape(x.shape), window, self.groups)


@dataclass(frozen=True, eq=False)
class Dense(Linear):
    """Acts on the last axis."""

    any_channel_axis = True
    serial: int = field(default_factory=new_serial, kw_only=True)

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if x[-1] != self.weights.shape[1]:
            raise ValueError(f"it needs {self.weights.shape[1]} features")
        return (*x[:-1], len(self.weights))

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        centred = arrays[0] - np.float64(self.input_zero)
        return self.finish(centred @ self.weights.T.astype(np.float64), axis=-1)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        if len(x.shape) == 1:
            row = self.build(builder, x._replace(shape=(1, *x.shape)))
            return row._replace(shape=row.shape[1:])
        return builder.along(-1, self._build_pointwise, x)

    def _build_pointwise(self, builder: NativeBuilder, x: Slot) -> Slot:
        shape = (x.shape[0], len(self.weights), *x.shape[2:])
        if x.shape[0] == 1:
            return self.build_conv(builder, x, shape, _ONE_TAP, groups=1)
        # As one tall image, so that each weight is fetched once.
        tall = builder.move(lambda a: a.swapaxes(0, 1).reshape(1, a.shape[1], -1, 1), x)
        y = self._build_pointwise(builder, tall)
        return builder.move(lambda a: a.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1), y)


def _as_int8_terms(weights: np.ndarray) -> np.ndarray:
    """int8 arrays, stacked, that add up to the weights."""
    if weights.dtype == np.int8:
        return weights
    terms = []
    while not terms or weights.any():
        terms.append(weights.clip(-128, 127).astype(np.int8))
        weights = weights - terms[-1]
    return np.stack(terms)
