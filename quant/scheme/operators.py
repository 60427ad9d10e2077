"""The one table that says how each operator is quantized."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..graph import LAYERS, attribute, constant_of, operand
from ..passes.padding import pads_with_zero
from ..passes.shapes import rank_of
from ..weights import Weights


class Role(enum.Enum):
    LAYER = "int8 weights with one scale per output channel"
    RESCALE = "its output gets a grid of its own"
    MOVE = "its output keeps the grid of its input"
    POINTWISE = "a chain of them is one 256-entry table"


class Channels(enum.Enum):
    """How a factor on one input channel shows in the output. Equalisation follows this."""

    BLOCKED = enum.auto()
    KEPT = enum.auto()  # f(s x) == s f(x) in each channel
    RESHAPED = enum.auto()  # kept, if the first two axes are
    JOINED = enum.auto()
    CUT = enum.auto()
    GATED = enum.auto()  # one operand carries the factor, the other must have none


@dataclass(frozen=True)
class OpSpec:
    role: Role
    channels: Channels = Channels.BLOCKED
    accepts: Callable[[ir.Node], bool] = lambda _: True
    operands: int | None = 1  # how many leading inputs are data; None for all


def _has_weights(node: ir.Node) -> bool:
    weights = Weights.of(node)
    return weights is not None and weights.filters.ndim <= 5


def _is_planar(node: ir.Node) -> bool:
    has_indices = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    return rank_of(node.inputs[0]) in (3, 4) and not has_indices


def _has_no_constant(node: ir.Node) -> bool:
    return all(constant_of(value) is None for value in node.inputs)


def _has_constant_slope(node: ir.Node) -> bool:
    return constant_of(node.inputs[1]) is not None


def _stays_in_range(node: ir.Node) -> bool:
    """Cubic overshoots, and a crop fills with a value of its own."""
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return attribute(node, "mode") != "cubic" and not crops and not attribute(node, "antialias")


def is_scalar_function(node: ir.Node) -> bool:
    """Whether the node applies one function to every element, its constants being numbers."""
    constants = [c for c in map(constant_of, node.inputs) if c is not None]
    rank = rank_of(node.outputs[0]) or 0
    widens = any(rank_of(v) != rank for v in node.inputs if v and constant_of(v) is None)
    is_number = all(c.size == 1 and c.dtype == np.float32 for c in constants)
    has_limits = node.op_type != "Clip" or all(
        operand(node, i) is None or constant_of(node.inputs[i]) is not None for i in (1, 2)
    )
    return node.op_type in SCALAR_FUNCTIONS and is_number and has_limits and not widens


_ACTIVATIONS = "Clip Sigmoid Tanh HardSigmoid HardSwish Gelu Erf Elu Softplus Mish Swish Abs Neg"
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

OPERATORS: dict[str, OpSpec] = {
    **dict.fromkeys(LAYERS, OpSpec(Role.LAYER, accepts=_has_weights)),
    "Add": OpSpec(Role.RESCALE, Channels.KEPT, _has_no_constant, operands=None),
    "Sub": OpSpec(Role.RESCALE, Channels.KEPT, _has_no_constant, operands=None),
    "Mul": OpSpec(Role.RESCALE, Channels.GATED, _has_no_constant, operands=None),
    "Concat": OpSpec(Role.RESCALE, Channels.JOINED, _has_no_constant, operands=None),
    "AveragePool": OpSpec(Role.RESCALE, Channels.KEPT, _is_planar),
    "GlobalAveragePool": OpSpec(Role.RESCALE, Channels.KEPT, _is_planar),
    "ReduceMean": OpSpec(Role.RESCALE),
    "PRelu": OpSpec(Role.RESCALE, Channels.KEPT, _has_constant_slope),
    "MaxPool": OpSpec(Role.MOVE, Channels.KEPT, _is_planar),
    "GlobalMaxPool": OpSpec(Role.MOVE, Channels.KEPT, _is_planar),
    "Pad": OpSpec(Role.MOVE, Channels.KEPT, pads_with_zero),
    "Resize": OpSpec(Role.MOVE, Channels.KEPT, _stays_in_range),
    "Slice": OpSpec(Role.MOVE, Channels.CUT),
    "Split": OpSpec(Role.MOVE, Channels.CUT),
    **dict.fromkeys(_RESHAPES, OpSpec(Role.MOVE, Channels.RESHAPED)),
    **dict.fromkeys(("Transpose", "DepthToSpace", "SpaceToDepth"), OpSpec(Role.MOVE)),
    **dict.fromkeys(("Relu", "LeakyRelu"), OpSpec(Role.POINTWISE, Channels.KEPT)),
    **dict.fromkeys(_ACTIVATIONS.split(), OpSpec(Role.POINTWISE)),
}

# Arithmetic is pointwise too where all its operands are numbers or stem from one tensor.
POINTWISE_ARITHMETIC = OpSpec(Role.POINTWISE, operands=None)
SCALAR_FUNCTIONS = {"Add", "Sub", "Mul", "Div"} | {
    op_type for op_type, spec in OPERATORS.items() if spec.role is Role.POINTWISE
}


def data_operands(node: ir.Node, spec: OpSpec) -> list[ir.Value]:
    operands = node.inputs[: spec.operands]
    return [value for value in operands if value is not None and constant_of(value) is None]
