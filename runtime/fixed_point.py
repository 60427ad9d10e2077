"""The reference's fixed-point mode: the arithmetic of the C export, which has no floats.

Each float32 ratio becomes an integer and a shift. The product is then exact and is rounded once,
where the float mode rounds it to float32 first. A ratio is m / 2^s, with 2^30 <= |m| < 2^31, so a
product with an int32 sum fits 64 bits. Ties go to even, but up in a layer. Tables, max pools and
moves are the same in both modes. The C assumes that `>>` keeps the sign, or fails to compile.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import fixed_tokens
from .arithmetic import Rounding
from .errors import ModelError
from .fixed_ratios import Ratio, shift_half_even
from .graph.encoding import INT32
from .native_graph import NativeBuilder, Shape, Slot
from .ops.attention import Attend, Product
from .ops.conv import Conv, Dense, Linear
from .ops.conv_transpose import ConvTranspose
from .ops.deferred import Deferred
from .ops.elementwise import Add
from .ops.mix import Formula, Mix
from .ops.move import Constant, Move
from .ops.norm import Normalise
from .ops.pool import AveragePool
from .ops.reduce import Mean
from .ops.resize import ResizeLinear, neighbours
from .ops.scale import Multiply, PRelu, Softmax
from .ops.volume import VolumeConv
from .program import Op, Program

BLEND_BITS = 11  # of a linear Resize's weights: a code times two of them fits int32
SHARE_BITS = 30  # of a Softmax's quotient
_FEWEST_SUM_BITS = 12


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


def check_widths(program: Program) -> None:
    """Of the operators on 16-bit codes, only those of a transformer's stream have this mode."""
    wide: set[str] = set()
    for op in program.ops:
        own = [getattr(op, key, None) for key in ("rounding", "encoding", "table", "codes")]
        own = [op.pool.rounding] if isinstance(op, Mean) else own
        dtype = next((part.dtype for part in own if part is not None), None)
        reads_wide = not wide.isdisjoint(op.inputs[: 1 if isinstance(op, Deferred) else None])
        gives_wide = reads_wide if dtype is None else dtype.itemsize == 2
        wide.update([op.output] * gives_wide)
        is_global = isinstance(op, AveragePool) and op.window is None
        is_line = isinstance(op, Mix) and op.formula not in (Formula.SLOPES, Formula.PRODUCT)
        is_move = isinstance(op, Move) or (isinstance(op, Deferred) and op.moves)
        is_layer = isinstance(op, Conv | Dense) and (not reads_wide or dtype != INT32)
        has_mode = is_global or is_line or is_move or is_layer
        if (reads_wide or gives_wide) and not (
            has_mode or isinstance(op, Constant | Mean | Normalise | Product)
        ):
            raise ModelError(
                f"'{op.name}' has 16 bits, where the C export and the fixed-point mode take 8.\n"
                "Quantize the float model with the .c file as the output."
            )


def in_fixed_point(program: Program) -> Program:
    check_widths(program)
    return dataclasses.replace(program, ops=tuple(map(_converted, program.ops)))


@dataclass(frozen=True, eq=False)
class _FixedPoint(Op):
    op: Any

    def shape(self, *shapes: Shape) -> Shape:
        return self.op.shape(*shapes)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        rounding: Rounding = self.op.rounding
        steps = _STEPS[type(self.op)](self.op, *arrays)
        return (steps + rounding.zero).clip(rounding.low, rounding.high).astype(rounding.dtype)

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


def _linear(op: Linear, x: np.ndarray) -> np.ndarray:
    """Ties go up, which is cheaper. Unlike those of a pool or an Add, they almost never occur."""
    along = (-1, *[1] * (0 if isinstance(op, Dense) else x.ndim - 2))
    if op.reads_wide and op.offset is not None:
        plain = dataclasses.replace(op, rounding=None, bias=0 * op.bias, input_zero=0)
        high, low = map(plain.reference, np.divmod(x.astype(np.int32) - op.input_zero, 256))
        line = fixed_tokens.joined_line(op.multiplier.reshape(along), op.offset.reshape(along))
        return line.at(256 * high.astype(np.int64) + low + op.bias.reshape(along))
    sums = dataclasses.replace(op, rounding=None).reference(x).astype(np.int64)
    if op.offset is not None:
        return fixed_tokens.mix_line(
            op.multiplier.reshape(along), op.offset.reshape(along), 0, True
        ).at(sums)
    multiplier, shift = Ratio.of(op.multiplier.reshape(along))
    return (sums * multiplier + (1 << (shift - 1))) >> shift


def _add(op: Add, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    terms = Terms.of(op.a_ratio, float(op.b_ratio), float(op.offset), a.dtype != np.uint8)
    total = a * terms.a + b.astype(np.int64) * terms.b + terms.offset
    return shift_half_even(total, terms.shift).reshape(op.shape(a.shape, b.shape))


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
    Attend: fixed_tokens.attend,
    AveragePool: _average_pool,
    Conv: _linear,
    ConvTranspose: _linear,
    Dense: _linear,
    Mix: fixed_tokens.mix,
    Multiply: _multiply,
    Normalise: fixed_tokens.normalise,
    PRelu: _prelu,
    Product: fixed_tokens.product,
    ResizeLinear: _resize_linear,
    Softmax: _softmax,
    VolumeConv: _linear,
}
