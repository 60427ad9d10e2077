"""How integer codes stand for real numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

UINT8, INT8, INT32 = np.dtype("u1"), np.dtype("i1"), np.dtype("i4")
UINT16, INT16 = np.dtype("u2"), np.dtype("i2")
# Far from float32's ends, so that products and ratios of scales stay normal numbers.
SMALLEST_SCALE = 1e-15


def code_range(dtype: DTypeLike) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)  # unlike numpy's, it knows the 4-bit types
    return int(limits.min), int(limits.max)


def step_count(dtype: DTypeLike) -> int:
    """How many steps lie between the lowest code and the highest."""
    lowest, highest = code_range(dtype)
    return highest - lowest


@dataclass(frozen=True, eq=False)
class Encoding:
    """real = scale * (code - zero_point), where the codes have the type `dtype`.

    Without an `axis`, `scale` is one float32 and `zero_point` one int. With it, each is a vector
    that has an entry for every index along that axis.
    """

    scale: Any
    zero_point: Any
    dtype: np.dtype = UINT8
    axis: int | None = None

    def __post_init__(self) -> None:
        scale = np.asarray(self.scale, np.float32)
        zero_point = np.asarray(self.zero_point, np.int64)
        if self.axis is None:
            fields = {"scale": scale.reshape(())[()], "zero_point": zero_point.item()}
        else:
            fields = {"scale": scale, "zero_point": np.broadcast_to(zero_point, scale.shape)}
        vars(self).update(fields, dtype=np.dtype(self.dtype))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoding) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple:
        return self.dtype, self.axis, self.scale.tobytes(), np.asarray(self.zero_point).tobytes()

    @classmethod
    def covering(
        cls, low: float, high: float, dtype: DTypeLike = UINT8, zero_point: int | None = None
    ) -> Self:
        """For an observed range, with low <= 0 <= high and low < high. It reaches both ends."""
        if zero_point is not None:
            lowest, highest = np.subtract(code_range(dtype), zero_point)
            scale = max(low / lowest, high / highest, SMALLEST_SCALE)
            return cls(scale, zero_point, np.dtype(dtype))
        steps = step_count(dtype)
        below = round(-low / (high - low) * steps)
        # An end that rounds onto zero is under half a step away. The others must be reached.
        reach = [-low / below] if below else []
        reach += [high / (steps - below)] if below < steps else []
        scale = max(min(max(reach), (high - low) / (steps - 1)), SMALLEST_SCALE)
        return cls(scale, code_range(dtype)[0] + below, np.dtype(dtype))

    @classmethod
    def spanning(cls, low: float, high: float, dtype: DTypeLike = UINT8) -> Self:
        """For a range that is known exactly. It is divided evenly, and then shifted by up to half
        a step so that zero has a code."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = (high - low if high - low > 1e-12 else 1) / step_count(dtype)
        return cls(scale, code_range(dtype)[0] + round(-low / scale), np.dtype(dtype))

    @property
    def range(self) -> tuple[float, float]:
        """What the lowest and the highest code stand for, with one scale."""
        low, high = (float(self.scale) * (end - self.zero_point) for end in code_range(self.dtype))
        return low, high

    def as_type(self, dtype: DTypeLike) -> Self:
        """The same real values, under the codes of another type of the same width."""
        shift = code_range(dtype)[0] - code_range(self.dtype)[0]
        return replace(self, zero_point=self.zero_point + shift, dtype=dtype)

    def broadcast(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the zero point, in its own type, shaped to go with a tensor."""
        shape = [] if self.axis is None else [1] * rank
        if self.axis is not None:
            shape[self.axis] = -1
        return self.scale.reshape(shape), np.asarray(self.zero_point, self.dtype).reshape(shape)

    def quantize(self, real: ArrayLike) -> np.ndarray:
        """As QuantizeLinear, in the precision of `real`. NaN gets the lowest code."""
        scale, zero_point = self.broadcast(np.ndim(real))
        lowest, highest = code_range(self.dtype)
        with np.errstate(over="ignore"):
            codes = np.rint(np.divide(real, scale)) + zero_point
        return np.asarray(np.fmin(np.fmax(codes, lowest), highest)).astype(self.dtype)

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        return QuantizedArray(codes, *self.broadcast(codes.ndim)).dequantized()

    def levels(self) -> np.ndarray:
        """What each code stands for, from the lowest to the highest."""
        lowest, highest = code_range(self.dtype)
        return self.dequantize(np.arange(lowest, highest + 1))


@dataclass(frozen=True, eq=False)
class QuantizedArray:
    """A constant. `scale` and `zero_point` have one shape: none, or one with the rank of `codes`.

    Once weights are reshaped into groups, these may vary along more axes than an Encoding can.
    """

    codes: np.ndarray
    scale: np.ndarray
    zero_point: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, scale: ArrayLike, zero_point: ArrayLike) -> Self:
        """From any scale and zero point that broadcast against the codes."""
        scale, zero_point = np.broadcast_arrays(scale, zero_point)
        shape = () if scale.size == 1 else (1,) * (codes.ndim - scale.ndim) + scale.shape
        return cls(codes, scale.astype(np.float32).reshape(shape), zero_point.reshape(shape))

    @property
    def axes(self) -> list[int]:
        """Those along which the scale varies."""
        return [axis for axis, size in enumerate(self.scale.shape) if size != 1]

    @property
    def encoding(self) -> Encoding | None:
        return encoding_from_arrays(self.scale, self.zero_point, self.codes.ndim)

    def centred(self) -> np.ndarray:
        """The codes, counted from the zero point."""
        return self.codes.astype(np.int64) - self.zero_point.astype(np.int64)

    def dequantized(self) -> np.ndarray:
        return self.centred().astype(np.float32) * self.scale

    def transpose(self, order: Sequence[int] | None) -> "QuantizedArray":
        parts = (self.codes, self.scale, self.zero_point)
        return QuantizedArray(*(part.transpose(order) if part.ndim else part for part in parts))

    def reshape(self, shape: Sequence[int]) -> "QuantizedArray":
        codes = self.codes.reshape(shape)
        if not self.scale.ndim:
            return replace(self, codes=codes)
        # Follows which scale each element has, not its value: equal scales stay per channel.
        which = np.arange(self.scale.size, dtype=np.int32).reshape(self.scale.shape)
        which = np.broadcast_to(which, self.codes.shape).reshape(shape)
        for axis in range(which.ndim):
            if (which == (first := which.take([0], axis))).all():
                which = first
        parts = self.scale.take(which), self.zero_point.take(which)
        for axis in range(which.ndim):  # an earlier reshape may have repeated them along an axis
            firsts = [part.take([0], axis) for part in parts]
            is_repeated = all(np.all(a == b) for a, b in zip(firsts, parts, strict=True))
            if firsts[0].size > 1 and is_repeated:
                parts = firsts
        return QuantizedArray(codes, *parts)


def encoding_from_arrays(scale: np.ndarray, zero_point: np.ndarray, rank: int) -> Encoding | None:
    """The inverse of `Encoding.broadcast`. None if they vary along more than one axis."""
    scale, zero_point = np.broadcast_arrays(scale, zero_point)
    axes = [axis for axis, size in enumerate(scale.shape, rank - scale.ndim) if size != 1]
    if len(axes) > 1:
        return None
    return Encoding(scale.ravel(), zero_point.ravel(), zero_point.dtype, *axes)
