"""Any function of an int8 tensor as two convolutions, for an accelerator that has no tables.

The first gives relu(x - knot) for a few knots, which is exact in x's own steps. The second adds
those up, so the result is linear between knots.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ....runtime.graph.encoding import INT8, Encoding, code_range
from .network import Tensor
from .write_layers import layer_operands
from .writing import TfliteWriting

_COUNTS = (16, 32, 64)  # of knots; an NPU works on 16 channels at a time
_MOST_ERROR = 0.5  # in steps of the result, before that is rounded


class Hinges(NamedTuple):
    """first + unit * sum(codes * relu(i - knots)), is entry i, in steps of the result."""

    knots: np.ndarray
    codes: np.ndarray
    unit: float
    first: float


def fitted_hinges(table: np.ndarray, encoding: Encoding) -> Hinges | None:
    """None if the table is too rough for them."""
    wanted = np.nan_to_num(table).clip(*encoding.range) / float(encoding.scale)
    places, knots = np.arange(len(wanted)), [0, len(wanted) - 1]
    for count in _COUNTS:
        while len(knots) <= count:
            errors = np.abs(np.interp(places, knots, wanted[knots]) - wanted)
            errors[knots] = -1
            knots = sorted([*knots, int(errors.argmax())])
        bends = np.diff(np.diff(wanted[knots]) / np.diff(knots), prepend=0)
        unit, codes = np.abs(bends).max() / 120 or 1, []
        reached = np.full(len(wanted), wanted[0])
        for knot, end in itertools.pairwise(knots):  # each makes up for those before it
            codes.append(np.rint((wanted - reached)[end] / (end - knot) / unit).clip(-127, 127))
            reached += unit * codes[-1] * (places - knot).clip(0)
        if np.abs(reached - wanted).max() <= _MOST_ERROR and unit < 1:
            return Hinges(np.array(knots[:-1]), np.array(codes), unit, wanted[0])
    return None


def write_hinges(w: TfliteWriting, x: Tensor, hinges: Hinges, encoding: Encoding) -> Tensor:
    assert x.encoding is not None
    step, lowest, count = float(x.encoding.scale), code_range(INT8)[0], len(hinges.knots)

    def layer(x: Tensor, codes: np.ndarray, scale: float, bias: np.ndarray, to: Encoding) -> Tensor:
        operands = layer_operands(x, [codes, np.full(codes.shape, scale)], bias, 0, w.name)
        shape = [*x.shape[:3], len(codes)]
        return w.op("CONV_2D", [x, *operands], shape, to, padding="VALID", stride_h=1, stride_w=1)

    image = w.reshape(x, [1, math.prod(x.shape[:-1]), math.prod(x.shape[-1:]), 1])
    shifts = step * (x.encoding.zero_point - lowest - hinges.knots)
    bent = layer(image, np.ones((count, 1, 1, 1)), 1, shifts, Encoding(step, lowest, INT8))
    scale, first = (float(encoding.scale) * part for part in (hinges.unit / step, hinges.first))
    y = layer(bent, hinges.codes.reshape(1, 1, 1, -1), scale, np.array(first), encoding)
    return w.reshape(y, x.shape)
