"""Layer, RMS, group and instance normalisation, for which TFLite has no operator.

One token's variance can be a million times another's, which no int16 holds. So each line is first
divided by about its largest value. Reciprocals and roots come from tables, since LiteRT's int16
RSQRT interpolates too coarsely.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import INT16, Encoding
from ....runtime.graph.norms import NORM_OPSETS, Norm
from ....runtime.graph.qdq import WIDE_UNIT, symmetric
from .encodings import spanning
from .network import Tensor
from .write_math import partly_averaged
from .writing import (
    FLOAT,
    NodeWriter,
    Placed,
    TfliteWriting,
    UnwritableError,
    constant,
    dims,
    in_order,
    ints,
    rounded_constant,
)

_CODES = 2**15
_PEAK_STEP = 16  # codes, in the table of reciprocals
_LARGEST_SCORE = 64  # in standard deviations


class _Lines:
    """Operators on a tensor whose lines lie along `axes`. Without encodings, they are float."""

    def __init__(self, w: TfliteWriting, shape: Sequence[int], axes: list[int]) -> None:
        self.w, self.axes, self.count = w, axes, math.prod(shape[axis] for axis in axes)
        self.reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]

    def of(self, kind: str, a: Tensor, b: Tensor, encoding: Encoding | None = None) -> Tensor:
        options = {"pot_scale_int16": False} if encoding and kind != "MUL" else {}
        shape = np.broadcast_shapes(tuple(a.shape), tuple(b.shape))
        return self.w.op(kind, [a, b], shape, encoding, None, **options)

    def reduce(self, kind: str, x: Tensor) -> Tensor:
        x = partly_averaged(self.w, x, self.axes) if kind == "MEAN" else x
        return self.w.move(kind, x, self.reduced, ints(self.axes), keep_dims=True)


def _norm(w: TfliteWriting, node: ir.Node) -> None:
    if (norm := Norm.of(node)) is None:
        raise UnwritableError("its gain and shift are not constant floats, or its lines too long")
    rank, planned = len(dims(node.inputs[0])), w.encoding_after(node, wide=True)
    perm = (0, *range(2, rank), 1) if norm.groups else in_order(rank)
    held = x = w.arranged(w.source(node, planned), perm)
    gain, shift, axes = norm.gain, norm.shift, list(range(rank - norm.gain.ndim, rank))
    if norm.groups:
        gain, shift, axes = gain.reshape(norm.groups, -1), shift.reshape(norm.groups, -1), [1, 3]
        x = w.reshape(x, [x.shape[0], math.prod(x.shape[1:-1]), *gain.shape])
    lines = _Lines(w, x.shape, axes)
    if norm.centres:
        x = lines.of("SUB", x, lines.reduce("MEAN", x), x.encoding)
    if planned is None:
        variance = lines.reduce("MEAN", lines.of("MUL", x, x))
        variance = lines.of("ADD", variance, constant(np.array(norm.epsilon, FLOAT)))
        y = lines.of("MUL", x, w.op("RSQRT", [variance], variance.shape))
        y = lines.of("ADD", lines.of("MUL", y, constant(gain.copy())), constant(shift.copy()))
    else:
        reach = planned.range[1] + float(np.abs(shift).max())
        gains, shifts = (rounded_constant(part, spanning(part, planned)) for part in (gain, shift))
        y = _standard_scores(lines, x, norm.epsilon)
        y = lines.of("MUL", y, gains, symmetric(0, reach) if shift.any() else planned)
        y = lines.of("ADD", y, shifts, planned) if shift.any() else y
    w.placed[node.outputs[0]] = Placed(w.reshape(y, held.shape), perm)


def _standard_scores(lines: _Lines, x: Tensor, epsilon: float) -> Tensor:
    """x / sqrt(mean(x^2) + epsilon). The tables' codes are the same for most norms."""
    assert x.encoding is not None
    w, step = lines.w, float(x.encoding.scale)
    least = 2 ** math.ceil(math.log2(np.clip(2 * epsilon**0.5 / step, _PEAK_STEP, _CODES)))
    peaks = (np.arange(_CODES // _PEAK_STEP + 1) + 0.5) * _PEAK_STEP
    reciprocals = ((_CODES - 1) * least // peaks.clip(least)).astype(INT16)
    peak, unit = lines.reduce("REDUCE_MAX", w.move("ABS", x, x.shape)), 1 / (step * least * _CODES)

    def reciprocal(gain: float) -> Tensor:
        table = constant(reciprocals, encoding=Encoding(gain * unit, 0, INT16))
        return w.look_up(table, w.converted(peak, Encoding(step * _PEAK_STEP, 0, INT16)))

    inverse = reciprocal(1)
    x, most = lines.of("MUL", x, inverse, WIDE_UNIT), 1 + epsilon / (step * least) ** 2
    variance = lines.reduce("MEAN", lines.of("MUL", x, x, WIDE_UNIT))
    if epsilon > step**2 / 100:  # far below what rounding adds, it can be left out
        share = lines.of("MUL", inverse, reciprocal(epsilon), Encoding(most / _CODES, 0, INT16))
        variance = lines.of("ADD", variance, share, share.encoding)
    assert variance.encoding is not None
    entries = min(2 ** math.ceil(math.log2(64 * lines.count)), _CODES)
    coarse = Encoding(float(variance.encoding.scale) * _CODES / entries, 0, INT16)
    roots = np.rint((_CODES - 1) * (16 / np.arange(entries + 1).clip(16)) ** 0.5).astype(INT16)
    table = constant(roots, encoding=symmetric(0, (16 * float(coarse.scale)) ** -0.5))
    scores = symmetric(0, min(math.sqrt(lines.count), _LARGEST_SCORE))
    return lines.of("MUL", x, w.look_up(table, w.converted(variance, coarse)), scores)


WRITERS: dict[str, NodeWriter] = dict.fromkeys(NORM_OPSETS, _norm)
