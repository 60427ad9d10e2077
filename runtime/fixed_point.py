"""The reference's fixed-point mode: the arithmetic of the C export, which has no floats.

Each float32 ratio becomes an integer and a shift. The product is then exact and is rounded once,
where the float mode rounds it to float32 first. See docs/c.md.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arithmetic import Rounding
from .errors import ModelError
from .native_graph import NativeBuilder, Shape, Slot
from .ops.conv import Conv, Dense, Linear
from .ops.conv_transpose import ConvTranspose
from .ops.deferred import Deferred
from .ops.elementwise import Add
from .ops.pool import AveragePool
from .ops.reduce import Mean
from .ops.resize import ResizeLinear, neighbours
from .ops.scale import Multiply, PRelu, Softmax
from .ops.volume import VolumeConv
from .program import Op, Program

BLEND_BITS = 11  # of a linear Resize's weights: a code times two of them fits int32
SHARE_BITS = 30  # of a Softmax's quotient
_LONGEST_SHIFT = 62  # a smaller ratio takes any int32 to 0
_FEWEST_SUM_BITS = 12


class Ratio(NamedTuple):
    """multiplier / 2**shift. Any float32 from 2**-32 to 2**30 has this form exactly."""

    multiplier: np.ndarray
    shift: np.ndarray

    @staticmethod
    def of(real: ArrayLike, fraction_bits: int = 0) -> "Ratio":
        """For values that carry `fraction_bits` bits after the point."""
        fraction, exponent = np.frexp(np.asarray(real, np.float32).astype(np.float64))
        shift = 31 + fraction_bits - exponent.astype(np.int64)
        multiplier = np.where(shift > _LONGEST_SHIFT, 0, fraction * 2**31).astype(np.int64)
        return Ratio(multiplier, shift.clip(1, _LONGEST_SHIFT))

    def times(self, values: np.ndarray) -> np.ndarray:
        return _shift_half_even(values.astype(np.int64) * self.multiplier, self.shift)


class Terms(NamedTuple):
    """An Add as (a * self.a + b * self.b + offset) / 2**shift, in 32 bits unless `is_wide`."""

    a: np.ndarray
    b: int
    offset: int
    shift: int
    is_wide: bool

    @staticmethod
    def of(a_ratio: np.ndarray, b_ratio: float, offset: float, a_is_sums: bool) -> "Terms":
        largest = float(np.abs(a_ratio).max()) * (2**31 if a_is_sums else 255)
        _, bits = math.frexp(largest + abs(b_ratio) * 255 + abs(offset) + 1)
        is_wide = a_is_sums or 30 - bits < _FEWEST_SUM_BITS
        shift = (62 if is_wide else 30) - bits
        if shift < 1:
            raise ModelError("an Add's output scale is too small for its inputs. Quantize again.")
        a = np.rint(np.ldexp(a_ratio.astype(np.float64), shift)).astype(np.int64)
        return Terms(a, round(b_ratio * 2**shift), round(offset * 2**shift), shift, is_wide)


def blend_weights(weights: np.ndarray) -> np.ndarray:
    return np.rint(weights * 2**BLEND_BITS).astype(np.int64)


def in_fixed_point(program: Program) -> Program:
    return dataclasses.replace(program, ops=tuple(map(_converted, program.ops)))


@dataclass(frozen=True, eq=False)
class _FixedPoint(Op):
    op: Any

    def shape(self, *shapes: Shape) -> Shape:
        return self.op.shape(*shapes)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        rounding: Rounding = self.op.rounding
        steps = _STEPS[type(self.op)](self.op, *arrays)
        return (steps + rounding.zero).clip(rounding.low, rounding.high).astype(np.uint8)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        raise TypeError("the native kernels have no fixed-point mode")


def _converted(op: Op) -> Any:
    if isinstance(op, Deferred):
        return dataclasses.replace(op, make=lambda *shapes: _converted(op.make(*shapes)))
    if isinstance(op, Mean):
        return dataclasses.replace(op, pool=_converted(op.pool))
    if getattr(op, "rounding", None) is None:
        return op
    return _FixedPoint(op.name, op.inputs, op.output, op)


def _shift_half_even(values: np.ndarray, shift: np.ndarray | int) -> np.ndarray:
    return (values + (1 << (shift - 1)) - 1 + ((values >> shift) & 1)) >> shift


def _linear(op: Linear, x: np.ndarray) -> np.ndarray:
    """Ties go up, which is cheaper. Unlike those of a pool or an Add, they almost never occur."""
    sums = dataclasses.replace(op, rounding=None).reference(x).astype(np.int64)
    along = (-1, *[1] * (0 if isinstance(op, Dense) else sums.ndim - 2))
    multiplier, shift = Ratio.of(op.multiplier.reshape(along))
    return (sums * multiplier + (1 << (shift - 1))) >> shift


def _add(op: Add, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    terms = Terms.of(op.a_ratio, float(op.b_ratio), float(op.offset), a.dtype != np.uint8)
    total = a * terms.a + b.astype(np.int64) * terms.b + terms.offset
    return _shift_half_even(total, terms.shift).reshape(op.shape(a.shape, b.shape))


def _multiply(op: Multiply, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = (a.astype(np.int64) - op.zeros[0]) * (b.astype(np.int64) - op.zeros[1])
    return Ratio.of(op.ratio).times(product)


def _prelu(op: PRelu, x: np.ndarray) -> np.ndarray:
    centred = x.astype(np.int64) - op.zero
    return Ratio.of(np.where(centred < 0, op.below, op.above)).times(centred)


def _average_pool(op: AveragePool, x: np.ndarray) -> np.ndarray:
    return Ratio.of(op.multipliers(x.shape)).times(op.sums(x)).reshape(op.shape(x.shape))


def _softmax(op: Softmax, x: np.ndarray) -> np.ndarray:
    powers = op.powers[x.max(op.axis, keepdims=True) - x].astype(np.int64)
    shares = (powers << SHARE_BITS) // powers.sum(op.axis, keepdims=True)
    return Ratio.of(op.steps_in_one, SHARE_BITS).times(shares)


def _resize_linear(op: ResizeLinear, x: np.ndarray) -> np.ndarray:
    # At most two axes change, so every shift below drops only zeros.
    blend = (x.astype(np.int64) - op.real.zero) << 2 * BLEND_BITS
    for axis, places in enumerate(op.sampling.places(x.shape)):
        pairs, weights = neighbours(places, x.shape[axis])
        a, b = (blend.take(side, axis) for side in pairs.T)
        weights = blend_weights(weights).reshape(-1, *[1] * (x.ndim - 1 - axis))
        blend = a + ((b - a) * weights >> BLEND_BITS)
    return Ratio.of(op.real.scale, 2 * BLEND_BITS).times(blend)


# Each gives the output in steps of the output's scale, before the zero point and the clamp.
_STEPS: dict[type, Callable[..., np.ndarray]] = {
    Add: _add,
    AveragePool: _average_pool,
    Conv: _linear,
    ConvTranspose: _linear,
    Dense: _linear,
    Multiply: _multiply,
    PRelu: _prelu,
    ResizeLinear: _resize_linear,
    Softmax: _softmax,
    VolumeConv: _linear,
}
