"""Activations with a scale for each channel, which NNCF puts before depthwise convolutions."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..arithmetic import Rounding
from ..nodes import attribute, operand
from .constants import constant
from .state import clips_after, only_reader


class ChannelTarget(NamedTuple):
    scales: np.ndarray
    rounding: Rounding
    nodes: tuple[ir.Node, ...]  # any Relu and Clip, the QuantizeLinear and the DequantizeLinear


def channel_target_after(value: ir.Value, channels: int) -> ChannelTarget | None:
    """The rounding that follows, if its zero point and its bounds are those of every channel."""
    clips, low, high = clips_after(value)
    quantizer = only_reader(clips[-1].outputs[0] if clips else value)
    if quantizer is None or quantizer.op_type != "QuantizeLinear":
        return None
    dequantizer = only_reader(quantizer.outputs[0])
    if dequantizer is None or dequantizer.op_type != "DequantizeLinear":
        return None
    grid, same = (_grid(node, channels) for node in (quantizer, dequantizer))
    if grid is None or same is None or not all(map(np.array_equal, grid, same)):
        return None
    scales, zeros = grid
    with np.errstate(over="ignore"):
        bounds = (np.rint(np.array([[low], [high]], np.float32) / scales) + zeros).clip(0, 255)
    if (zeros != zeros[0]).any() or (bounds != bounds[:, :1]).any():
        return None
    rounding = Rounding(int(zeros[0]), int(bounds[0, 0]), int(bounds[1, 0]))
    return ChannelTarget(scales, rounding, (*clips, quantizer, dequantizer))


def _grid(node: ir.Node, channels: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The scales along axis 1, and the zero points as those of uint8 codes."""
    scales, zeros = constant(operand(node, 1)), constant(operand(node, 2))
    if scales is None or zeros is None or not scales.shape == zeros.shape == (channels,):
        return None
    plain = not attribute(node, "block_size") and not attribute(node, "output_dtype")
    if not plain or attribute(node, "axis", 1) != 1 or zeros.dtype not in (np.int8, np.uint8):
        return None
    if scales.dtype != np.float32 or not ((scales > 0) & (scales < np.inf)).all():
        return None
    return scales, zeros.astype(np.int32) + 128 * (zeros.dtype == np.int8)
