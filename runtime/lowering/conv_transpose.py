"""The rule for ConvTranspose."""

import math
from functools import partial

import numpy as np
import onnx_ir as ir

from ..graph.encoding import QuantizedArray
from ..graph.nodes import attribute, made_by, operand
from ..graph.qdq import integers, quantized_constant
from ..graph.windows import Window
from ..ops.conv_transpose import ConvTranspose
from .linear import as_filters, lower_linear
from .state import Lowering

# Every place within a stride gets filters of its own, so an absurd stride would fill memory.
_MOST_PHASE_WEIGHTS = 1 << 28
_MOST_PHASES = 1 << 14  # with groups, each is a layer of its own


def conv_transpose(node: ir.Node, lowering: Lowering) -> None:
    x, stored = lowering.codes(operand(node, 0)), _rearranged_constant(operand(node, 1))
    if x is None or stored is None or stored.codes.ndim not in (3, 4):
        return
    inputs, per_group, *kernel = stored.codes.shape
    groups = attribute(node, "group", 1)
    if groups < 1 or inputs % groups:
        raise ValueError(f"{inputs} input channels cannot form {groups} groups")
    codes, scale, zero = (
        array.reshape(groups, -1, per_group, *kernel)
        .swapaxes(1, 2)
        .reshape(groups * per_group, -1, *kernel)
        for array in np.broadcast_arrays(stored.codes, stored.scale, stored.zero_point)
    )
    per_output = scale[:, :1, *[slice(1)] * len(kernel)]
    weights = as_filters(QuantizedArray(codes, per_output, zero), axis=0)
    if weights is None or (scale != per_output).any():
        return
    padding = tuple(attribute(node, "output_padding") or [0] * len(kernel))
    size = tuple(attribute(node, "output_shape", ())[-len(kernel) :]) or None
    if len(padding) != len(kernel) or len(size or kernel) != len(kernel) or min(padding) < 0:
        raise ValueError(f"its output_padding or output_shape does not suit {len(kernel)} axes")
    window = Window.of(node, kernel)
    phases = math.prod(window.strides)
    if phases > _MOST_PHASES or phases * math.prod(codes.shape[:2]) > _MOST_PHASE_WEIGHTS:
        return
    make = partial(
        ConvTranspose, window=window, groups=groups, output_padding=padding, output_size=size
    )
    lower_linear(node, lowering, x, weights, make, rank=codes.ndim)


def _rearranged_constant(value: ir.Value | None) -> QuantizedArray | None:
    """Quantized weights after any Reshape and Transpose."""
    if stored := quantized_constant(value):
        return stored
    node = made_by(value, "Reshape", "Transpose")
    if node is None or (stored := _rearranged_constant(operand(node, 0))) is None:
        return None
    if node.op_type == "Transpose":
        return stored.transpose(attribute(node, "perm"))
    if (sizes := integers(operand(node, 1))) is None or 0 in sizes:
        return None
    return stored.reshape(sizes)
