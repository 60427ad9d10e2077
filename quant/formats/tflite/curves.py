"""Spells any function of one quantized tensor in TFLite's integer operators.

Such a function is a table with a number for each code. It is recognised by that table, not by the
nodes that computed it: Clip(x + 3, 0, 6) / 6 is one scaling that saturates. Each operator adds a
rounding error, so the spelling with the fewest operators is chosen.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir
from scipy.special import expit, ndtr

from ....runtime.graph.clamps import clamp_of
from ....runtime.graph.encoding import INT8, INT16, Encoding, code_range
from ....runtime.graph.nodes import is_op
from ....runtime.graph.operators import formula_operands, row_of
from ....runtime.graph.qdq import WIDE_UNIT, as_wide, is_wide
from ...common.operator_sets import OperatorSet
from .encodings import natural_encoding, spanning
from .hinges import fitted_hinges, write_hinges
from .network import Tensor
from .write_layers import weighted_sums
from .writing import Placed, TfliteWriting, rounded_constant

Emit = Callable[[TfliteWriting, Encoding], Tensor]

# A lookup is exact, but accelerators and XNNPACK do not take it.
_LOOKUP_COST = 3.5
_STEEPEST = 127  # steps of the result for one of the input, above which kernels refuse or overflow
_MOST_SOURCES = 16  # keeps a long chain from taking quadratic time
_FITTED_POINTS = 256  # of a table, which are enough to find a line
_GELU_REACH, _GELU_CODES = 4, 1024  # on each side of zero
Kernel = tuple[str, Callable[[np.ndarray], np.ndarray], Encoding | None]


def _rise(values: np.ndarray) -> float:
    """The largest change between neighbours."""
    return float(np.abs(np.diff(values[np.isfinite(values)])).max(initial=0))


def _hard_gate(x: np.ndarray) -> np.ndarray:
    return np.clip(x / 6 + 0.5, 0, 1)


_FUSED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ELU": lambda x: np.where(x < 0, np.expm1(x.clip(max=0)), x),
    "GELU": lambda x: x * ndtr(x),
    "HARD_SWISH": lambda x: x * _hard_gate(x),
}


def _kernels(like: Encoding, target: OperatorSet) -> Iterator[Kernel]:
    """Each operator, its function, and the encoding that its result must have."""
    yield "LOGISTIC", expit, natural_encoding("Sigmoid", like)
    yield "TANH", np.tanh, natural_encoding("Tanh", like)
    for kind in () if is_wide(like) else target.fused:
        yield kind, _FUSED[kind], None


@dataclass(eq=False)
class Curve:
    """`values[code]` for each code of `root`. `sources` are the steps on the way, root first."""

    root: Placed
    target: OperatorSet
    table: np.ndarray | None = None  # None for the root itself, whose table is rarely needed
    sources: tuple["Curve", ...] = ()
    factors: tuple["Curve", ...] = ()  # if it is the product of two

    @property
    def _encoding(self) -> Encoding:
        assert self.root.tensor.encoding is not None
        return self.root.tensor.encoding

    @cached_property
    def values(self) -> np.ndarray:
        if self.table is not None:
            return self.table
        lowest, highest = code_range(self._encoding.dtype)
        return self._encoding.scale * (np.arange(lowest, highest + 1.0) - self._encoding.zero_point)

    def written(self, w: TfliteWriting, encoding: Encoding) -> Tensor:
        """Its result, which may have another width than the root."""
        is_narrow = not (is_wide(encoding) or is_wide(self._encoding))
        if self.sources and is_narrow and _rise(self.values) > _STEEPEST * encoding.scale:
            return self._look_up(w, encoding)
        if not self.sources or encoding.dtype == self._encoding.dtype:
            return self._rounded(w, encoding)
        if is_wide(encoding):  # no spelling in 8 bits is fine enough
            return self._look_up(w, encoding)
        return w.converted(self._rounded(w, as_wide(encoding)), encoding)

    def _rounded(self, w: TfliteWriting, encoding: Encoding) -> Tensor:
        return self._cheapest[1](w, encoding)

    def _as_operand(self, w: TfliteWriting) -> Tensor:
        if not self.sources:
            return self.root.tensor
        kernels = _kernels(self._encoding, self.target)
        fixed = (e for _, f, e in kernels if any(self._is(f(s.values)) for s in self.sources))
        return self._rounded(w, next(fixed, None) or spanning(self.values, self._encoding))

    @cached_property
    def _cheapest(self) -> tuple[float, Emit]:
        if not self.sources:
            return 0, lambda w, encoding: w.converted(self.root.tensor, encoding)
        return min(self._spellings(), key=lambda spelling: spelling[0])

    def _spellings(self) -> Iterator[tuple[float, Emit]]:
        yield _LOOKUP_COST, self._look_up
        if not np.isfinite(self.values).all():
            return
        for source in self.sources:
            if not np.isfinite(x := source.values).all():
                continue
            cost = source._cheapest[0] + 1
            if line := self._clamped_line(x):
                yield cost, partial(self._scale_and_clamp, source, *line)
            for kind, function, fixed in _kernels(self._encoding, self.target):
                if self._is(function(x)):
                    yield cost, partial(_apply, kind, [source], fixed, {})
            if is_wide(self._encoding) and np.allclose(self.values, x * ndtr(x), 0, 1e-3):
                yield cost + 1, partial(self._wide_gelu, source)
            if self._is(x * (gate := _hard_gate(x))):
                factors = [source, Curve(self.root, self.target, gate, (source,))]
                yield cost + 1, partial(_apply, "MUL", factors, None, {})
            slope = self.values[x.argmin()] / x.min() if x.min() < 0 else 0
            if slope and self._is(np.where(x < 0, slope * x, x)):
                yield cost, partial(_apply, "LEAKY_RELU", [source], None, {"alpha": slope})
        if self.factors:
            cost = sum(factor._cheapest[0] for factor in self.factors) + 1
            yield cost, partial(_apply, "MUL", self.factors, None, {})

    def _is(self, values: np.ndarray) -> bool:
        share = 2e-5 if is_wide(self._encoding) else 2e-4
        return bool(np.abs(values - self.values).max() <= share * np.ptp(self.values))

    def _clamped_line(self, x: np.ndarray) -> tuple[float, float] | None:
        y = self.values
        if np.array_equal(x.clip(y.min(), y.max()), y):
            return 1, 0
        inside = np.flatnonzero((y > y.min()) & (y < y.max()))
        inside = inside[:: len(inside) // _FITTED_POINTS or 1]
        if len(np.unique(x[inside])) < 2:
            return None
        gain, shift = np.polyfit(x[inside], y[inside], 1)
        return (gain, shift) if self._is(np.clip(gain * x + shift, y.min(), y.max())) else None

    def _scale_and_clamp(
        self, source: "Curve", gain: float, shift: float, w: TfliteWriting, encoding: Encoding
    ) -> Tensor:
        line = gain * source.values + shift
        if np.allclose(line, source.values, 0, float(encoding.scale) / 100):
            y = source._rounded(w, encoding)
        elif is_wide(encoding) and np.allclose(self.values, gain * source.values, 1e-5, 0):
            x, factor = source._as_operand(w), np.float32(gain)
            operands = [x, rounded_constant(factor, spanning(np.array(factor), encoding))]
            y = w.op("MUL", operands, x.shape, encoding)
        else:
            x = source._as_operand(w)
            row = [1, 1, int(np.prod(x.shape[:-1])), *(x.shape[-1:] or [1])]
            image = x if len(x.shape) == 4 else w.reshape(x, row)
            fused: dict[str, Any] = {}
            if is_wide(encoding) and self.values.min() == 0:  # where int16 does not saturate
                line, fused = line.clip(0), {"activation": "RELU"}
            y = w.reshape(weighted_sums(w, image, gain, shift, encoding, **fused), x.shape)
        for kind, end in (("MAXIMUM", np.min), ("MINIMUM", np.max)):
            bound, reached = (rounded_constant(end(v), encoding) for v in (self.values, line))
            if bound.data != reached.data:  # or else saturation clamps it
                y = w.move(kind, y, y.shape, bound)
        return y

    def _look_up(self, w: TfliteWriting, encoding: Encoding) -> Tensor:
        x, table = self.root.tensor, rounded_constant(np.nan_to_num(self.values), encoding)
        avoided = self.target.avoids_gather and x.dtype == encoding.dtype == INT8
        if avoided and (hinges := fitted_hinges(self.values, encoding)):
            return write_hinges(w, x, hinges, encoding)
        return w.look_up(table, x, code_range(x.dtype)[0])

    def _wide_gelu(self, source: "Curve", w: TfliteWriting, encoding: Encoding) -> Tensor:
        """As x times the normal distribution function, whose short table every GELU can share."""
        x, codes = source._as_operand(w), np.arange(-_GELU_CODES, _GELU_CODES + 1)
        inside = w.converted(x, Encoding(_GELU_REACH / 2**15, 0, INT16))  # it saturates there
        inside = w.converted(inside, Encoding(_GELU_REACH / _GELU_CODES, 0, INT16))
        shares = ndtr(np.where(abs(codes) < _GELU_CODES, _GELU_REACH / _GELU_CODES, 1) * codes)
        share = w.look_up(rounded_constant(shares, WIDE_UNIT), inside, -_GELU_CODES)
        return w.op("MUL", [x, share], x.shape, encoding)


def _apply(
    kind: str,
    operands: "tuple[Curve, ...] | list[Curve]",
    fixed: Encoding | None,
    options: dict[str, Any],
    w: TfliteWriting,
    encoding: Encoding,
) -> Tensor:
    tensors = [curve._as_operand(w) for curve in operands]
    y = w.op(kind, tensors, tensors[0].shape, fixed or encoding, **options)
    return w.converted(y, encoding)


def follow(w: TfliteWriting, node: ir.Node, curves: dict[ir.Value, Curve]) -> Curve | None:
    """The node's result as a curve, if its operands are numbers and curves of one tensor."""
    bounds = clamp_of(node)
    formula = (lambda _, x: x.clip(*bounds)) if bounds else row_of(node).formula
    inputs, operands = node.inputs[:1] if bounds else formula_operands(node), []
    if formula is None or inputs is None:
        return None
    parents = [curves[value] for value in inputs if value in curves]
    if len({parent.root for parent in parents}) != 1:
        return None
    for value in inputs:
        array = w.array(value)
        if value is not None and value in curves:
            operands.append(curves[value].values)
        elif array is not None and array.size == 1 and array.ndim <= len(parents[0].root.perm):
            operands.append(np.float64(array.item()))
        else:
            return None
    with np.errstate(all="ignore"):
        values = formula(node, *operands)
    sources = tuple(dict.fromkeys(s for parent in parents for s in (*parent.sources, parent)))
    factors = tuple(parents) if is_op(node, "Mul") and len(parents) == 2 else ()
    sources = sources[:1] + sources[1:][-_MOST_SOURCES:]
    return Curve(parents[0].root, w.target, values, sources, factors)
