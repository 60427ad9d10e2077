"""What changes for a layer whose input or output has 16 bits."""

from dataclasses import replace

import numpy as np

from ..arithmetic import Rounding
from ..graph.encoding import INT32
from ..ops.conv import Conv, Linear
from ..ops.mix import Formula, Mix

_SUM_BITS = 30
_AS_SUMS = Rounding(0, -(2**_SUM_BITS), 2**_SUM_BITS, INT32)


def fits_wide_input(weights: np.ndarray) -> bool:
    """Whether int32 holds the sums of either byte, with their share of the bias."""
    return bool(_magnitudes(weights).max() * 256 + 2**24 < 2**31)


def wide_layer(layer: Linear, offset: np.ndarray) -> Linear | Mix:
    """With `offset` added to its output, in steps. A 1x1 depthwise layer needs no sums."""
    assert layer.rounding is not None
    if not (isinstance(layer, Conv) and 1 < layer.groups == layer.weights.size):
        return replace(layer, offset=offset)
    if max(layer.window.strides) > 1 or any(layer.window.pads):
        return replace(layer, offset=offset)
    multiplier = layer.multiplier.astype(np.float64)
    ratio = (layer.weights.ravel() * multiplier).astype(np.float32)
    offset = (layer.bias * multiplier + offset).astype(np.float32)
    common = (layer.name, layer.inputs, layer.output, Formula.AFFINE, (layer.input_zero,))
    return Mix(*common, ratio, layer.rounding, offset=offset)


def wide_sums(
    layer: Linear, scale: np.ndarray, addend: np.ndarray
) -> tuple[Linear, np.ndarray, np.ndarray]:
    """The unrounded layer with each channel halved until int32 holds any result, and the scale and
    addend of those results. The addend moves into them, so that an Add can read them."""
    with np.errstate(all="ignore"):
        steps = addend / scale.astype(np.float64)
    moves = np.abs(steps) < 2**40
    steps = np.where(moves, steps, 0)
    reach = _magnitudes(layer.weights) * 65535 + np.abs(layer.bias + steps)
    factor = np.ldexp(np.float32(1), (np.frexp(reach)[1] - _SUM_BITS).clip(min=0))
    offset = (steps / factor).astype(np.float32)
    layer = replace(layer, multiplier=1 / factor, rounding=_AS_SUMS, offset=offset)
    return layer, scale * factor, np.where(moves, np.float32(0), addend)


def _magnitudes(weights: np.ndarray) -> np.ndarray:
    return np.abs(weights.reshape(len(weights), -1), dtype=np.int16).sum(1, np.int64)
