"""Products of two activations, and attention."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Rounding, fused_multiply_add, polynomial
from ..graph.encoding import UINT16, Encoding, step_count
from ..native_graph import NativeBuilder, Shape, Slot, last_axis
from ..program import Op

OCTAVES_IN_ONE = np.float32(1 / math.log(2))
TOP_WEIGHT, LOWEST_OCTAVE = 8191, -15  # of a row's highest score; where weights have reached 0
_POWER_TERMS = (450.579625, 1983.95057, 5678.68019, TOP_WEIGHT)  # 2^x within 1 in 10,000
_EXACT_KEYS, _VALUE_SHIFT = 64, 3  # so many weights times 13-bit values add up within int32
_FAR = np.float32(2**100)


class Shortening(NamedTuple):
    """Takes codes to int16 factors, which stand for `scale` times as much."""

    zero: int
    shift: int
    scale: float

    @classmethod
    def of(cls, encoding: Encoding, shift: int) -> "Shortening":
        zero = encoding.zero_point - (1 << shift >> 1)  # so that the shift rounds to nearest
        return cls(zero, shift, float(encoding.scale) * 2**shift)

    def apply(self, codes: np.ndarray) -> np.ndarray:
        """As float64, in which products are exact and quick."""
        return ((codes.astype(np.int32) - self.zero) >> self.shift).astype(np.float64)


def _shortenings(left: Encoding, right: Encoding, depth: int) -> list[Shortening]:
    """They drop as few bits as let `depth` products add up within int32."""
    reaches = [max(e.zero_point, step_count(e.dtype) - e.zero_point) for e in (left, right)]
    shifts = [0, 0]
    while max(reaches) >= 2**15 or depth * math.prod(reaches) >= 2**31:
        at = int(reaches[1] > reaches[0])
        reaches[at], shifts[at] = (reaches[at] + 1) // 2, shifts[at] + 1
    return list(map(Shortening.of, (left, right), shifts))


def _centred(encoding: Encoding) -> Encoding:
    """Counting from the middle code saves a bit."""
    return Encoding(encoding.scale, step_count(encoding.dtype) // 2 + 1, encoding.dtype)


@dataclass(frozen=True, eq=False)
class Product(Op):
    """rounding(float32(a @ b) * ratio), of the shortened codes. Leading axes broadcast."""

    encodings: tuple[Encoding, ...]
    output_scale: float
    rounding: Rounding
    any_channel_axis = True

    def shape(self, *shapes: Shape) -> Shape:
        a, b = shapes[:2]
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise ValueError("its factors are not matrices that fit")
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])

    def factors(self, depth: int) -> tuple[list[Shortening], np.float32]:
        """How each operand is shortened, and the ratio."""
        a, b = _shortenings(*self.encodings, depth=depth)
        return [a, b], np.float32(a.scale * b.scale / self.output_scale)

    def sums(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (left, right, *_), _ = self.factors(a.shape[-1])
        return left.apply(a) @ right.apply(b)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        ratio = self.factors(arrays[0].shape[-1])[1]
        return self.rounding.apply(self.sums(*arrays).astype(np.float32) * ratio)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return self._node(builder, "product", slots)

    def _node(
        self, builder: NativeBuilder, kind: str, slots: tuple[Slot, ...], **fields: Any
    ) -> Slot:
        shape, depth = self.shape(*(slot.shape for slot in slots)), slots[0].shape[-1]
        (*batch, rows, width), (shortenings, ratio), inputs = shape, self.factors(depth), [*slots]
        for at, (zero, shift, _) in enumerate(shortenings):
            name = ("left", "right", "values")[at]
            inputs[at], starts = builder.rows(slots[at], -2 if name == "right" else -1)
            fields[f"{name}_starts"] = np.broadcast_to(starts, (*batch, starts.shape[-1]))
            fields |= {f"{name}_zero": zero, f"{name}_shift": shift}
        heads = math.prod(batch[-1:])
        stored = (math.prod(batch[:-1]), rows, heads * width)
        fields |= {"heads": heads, "depth": depth, "ratio": ratio}
        fields["rounding"] = self.rounding.native_fields()
        y = builder.node(kind, inputs, stored, self.rounding.dtype, last_axis(stored), **fields)
        return builder.move(
            lambda a: a.reshape(-1, rows, heads, width).swapaxes(1, 2).reshape(shape),
            y,
            channel_axis=last_axis(shape),
        )


@dataclass(frozen=True, eq=False)
class Attend(Product):
    """Softmax(scale * q @ k + mask) @ v. The mask is `bias`, or a fourth input of floats.

    A row's weights are whole numbers, TOP_WEIGHT at its highest score. The weighted sum of the
    values is divided by their total afterwards.
    """

    scale: float
    bias: np.ndarray | None

    def shape(self, *shapes: Shape) -> Shape:
        scores, mask = super().shape(*shapes), self._mask_shape(shapes)
        if np.broadcast_shapes(scores, mask)[-2:] != scores[-2:]:
            raise ValueError("its mask is larger than its scores")
        return super().shape(np.broadcast_shapes(scores, mask), shapes[2])

    def _mask_shape(self, shapes: tuple[Shape, ...]) -> Shape:
        if shapes[3:]:
            return shapes[3]
        return () if (bias := self.bias_for(*shapes)) is None else bias.shape

    def bias_for(self, *shapes: Shape) -> np.ndarray | None:
        """A bias for each window of an image repeats where the first axis holds several images."""
        scores = super().shape(*shapes)
        if self.bias is None or self.bias.ndim != len(scores) or len(self.bias) == 1:
            return self.bias
        images = scores[0] // len(self.bias)
        return np.concatenate([self.bias] * images) if images > 1 else self.bias

    def factors(self, depth: int) -> tuple[list[Shortening], np.float32]:
        """The ratio gives scores in octaves. A Softmax does not see where the keys' zero is."""
        queries, keys, values = self.encodings
        q, k = _shortenings(queries, _centred(keys), depth)
        v = Shortening.of(_centred(values), _VALUE_SHIFT * (values.dtype == UINT16))
        return [q, k, v], np.float32(q.scale * k.scale * self.scale) * OCTAVES_IN_ONE

    def output_line(self) -> tuple[np.float32, np.float32]:
        """The ratio and offset from a mean of shortened values to the output's steps."""
        values, shortening = self.encodings[2], self.factors(1)[0][2]
        middle = (_centred(values).zero_point - values.zero_point) * float(values.scale)
        return np.float32(shortening.scale / self.output_scale), np.float32(
            middle / self.output_scale
        )

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        q, k, v, *masks = arrays
        (*_, shortening), ratio = self.factors(q.shape[-1])
        bias = self.bias_for(q.shape, k.shape)
        mask = masks[0] if masks else np.float32(0) if bias is None else bias
        mask = np.fmin(np.fmax(mask, -_FAR), _FAR) * OCTAVES_IN_ONE
        scores = fused_multiply_add(self.sums(q, k).astype(np.float32), np.asarray(ratio), mask)
        below = np.fmax(scores - scores.max(-1, keepdims=True), np.float32(LOWEST_OCTAVE))
        octaves = np.rint(below)
        powers = np.ldexp(polynomial(_POWER_TERMS, below - octaves), octaves.astype(np.int32))
        weights, values = np.rint(powers).astype(np.float64), shortening.apply(v)
        runs = (slice(at, at + _EXACT_KEYS) for at in range(0, v.shape[-2], _EXACT_KEYS))
        sums = sum((weights[..., run] @ values[..., run, :]).astype(np.float32) for run in runs)
        ratio, offset = self.output_line()
        ratios = ratio / weights.sum(-1, keepdims=True).astype(np.float32)
        return self.rounding.apply(fused_multiply_add(np.asarray(sums), ratios, np.asarray(offset)))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        keys, (ratio, offset) = slots[1].shape[-1], self.output_line()
        fields: dict[str, Any] = {"keys": keys, "values_ratio": ratio, "offset": offset}
        shapes = tuple(slot.shape for slot in slots)
        masks = self._mask_shape(shapes)
        if masks[-1:] == (keys,):
            starts = np.arange(0, math.prod(masks), keys).reshape(masks[:-1])
            rows = self.shape(*shapes)[:-1]
            fields["mask_starts"] = np.broadcast_to(starts, rows)
        elif slots[3:] or self.bias is not None:
            raise ValueError(f"the mask of '{self.name}' lacks an entry for each key")
        fields["mask"] = np.zeros(0) if (bias := self.bias_for(*shapes)) is None else bias
        return self._node(builder, "attention", slots, **fields)
