"""What clipping a tensor does behind a function that levels off, which a gradient cannot see.

The gradient is zero where the function is flat, yet clipping may move a value out of that part.
Each `felt` gives values and gradients that stand in for the tensor's own when clipping is priced.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..runtime.graph.chains import chain_from
from ..runtime.graph.nodes import is_op, name_of, sole_consumer
from . import _measure
from .tensors import Tensors, dense

_PER_UNIT, _REACH = 8, 16
_GRID = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 1) / _PER_UNIT
_TYPICAL_CLIP = 0.6  # of a value: the slope that counts is the secant's from there


class Levelling(NamedTuple):
    """A function that is flat below `low` and above `high`, with its secants along the grid."""

    result: str
    low: float
    high: float
    slopes: np.ndarray

    def felt(self, x: np.ndarray, gradient: np.ndarray, _: Tensors) -> tuple[np.ndarray, ...]:
        felt, flat = np.empty((2, x.size), np.float32), (dense(x).ravel(), dense(gradient).ravel())
        _measure.felt_in_levelling(*flat, self.low, self.high, self.slopes, _PER_UNIT, felt)
        return tuple(felt.reshape(2, *x.shape))


class RectifiedSum(NamedTuple):
    """Relu(x + other). Clipping a negative x to less than `other` would turn the sum positive."""

    result: str
    other: str

    def felt(self, x: np.ndarray, gradient: np.ndarray, tensors: Tensors) -> tuple[np.ndarray, ...]:
        if (other := tensors[self.other]).shape != x.shape:
            return ()
        felt = np.empty(x.size, np.float32)
        _measure.felt_in_sum(dense(x).ravel(), dense(other).ravel(), felt)
        return felt.reshape(x.shape), gradient


def saturation_after(value: ir.Value) -> Levelling | RectifiedSum | None:
    """What alone reads `value`, if that levels off. `felt` takes the gradient of its result."""
    add = sole_consumer(value)
    relu = sole_consumer(add.outputs[0]) if add is not None and is_op(add, "Add") else None
    others = [v for v in add.inputs if v and v is not value and not v.const_value] if add else []
    if relu is not None and is_op(relu, "Relu") and others:
        return RectifiedSum(name_of(relu.outputs[0]), name_of(others[0]))
    chain = chain_from(value)
    if chain is None or value.is_graph_output() or set(value.consumers()) - set(chain.nodes):
        return None
    y = chain.at(_GRID)
    if not (np.isfinite(y).all() and (rise := np.ptp(y[np.abs(_GRID) <= 1]))):
        return None
    low = _GRID[np.argmax(np.abs(y - y[0]) > rise / 256) - 1]
    high = _GRID[-np.argmax(np.abs(y - y[-1])[::-1] > rise / 256) or -1]
    ends = [float(end) if abs(end) < _REACH - 2 else float(end * np.inf) for end in (low, high)]
    if not any(0 < abs(end) < np.inf for end in ends) or ends[0] > 0 or ends[1] < 0:
        return None
    x = np.where(_GRID == 0, 1e-3, _GRID)
    slopes = (chain.at(x) - chain.at(_TYPICAL_CLIP * x)) / ((1 - _TYPICAL_CLIP) * x)
    return Levelling(name_of(chain.result), ends[0], ends[1], slopes.astype(np.float32))
