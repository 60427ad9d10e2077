"""One row of traits for each operator. docs/architecture.md says how to add one."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from .clamps import clamp_of
from .encoding import Encoding
from .layers import Weights
from .nodes import attribute, constant_of, has_further_outputs, is_op, pads_with_zero
from .norms import Norm
from .shapes import rank_of


class Trait(enum.Flag):
    """What is true of an operator, whether or not it is quantized."""

    NONE = 0
    UNARY = enum.auto()  # a function of each element of its first input
    BROADCASTING = enum.auto()  # a function of each element of all its inputs
    REDUCING = enum.auto()  # combines the elements along the axes that it names
    RESHAPING = enum.auto()  # keeps the elements and their order
    TRANSPOSING = enum.auto()
    CASTING = enum.auto()
    COPYING = enum.auto()  # each result is one of the inputs' elements, or padding
    BOUNDED_BY_INPUT = enum.auto()  # its one result stays in the range of its first input
    CHANNELS_FIRST = enum.auto()  # it needs the axes batch, channel, space
    CHANNELS_LAST = enum.auto()  # it mixes the elements along the last axis
    WEIGHTED = enum.auto()  # a layer: its second input is its weights
    NORMALISING = enum.auto()  # by its input's own moments
    POOLING = enum.auto()  # over a sliding window
    LINEAR = enum.auto()  # or affine, in any one input
    PROPORTIONAL = enum.auto()  # not linear, but f(c x) == c f(x) for c > 0
    CURVED = enum.auto()  # it bends within a few units of zero, so its input has a natural scale
    SELECTING = enum.auto()  # the data decide its result's size, which may be zero
    RANDOM = enum.auto()
    SIZING = enum.auto()  # its result depends on no tensor's values

    REARRANGING = RESHAPING | TRANSPOSING
    KEEPING_VALUES = REARRANGING | CASTING


class Role(enum.Enum):
    """How an operator is quantized."""

    FLOAT = "it is not"
    LAYER = "int8 weights with one scale per output channel"
    RESCALE = "its output gets an encoding of its own"
    MOVE = "its output keeps the encoding of its input"
    EMBEDDING = "its table is stored as codes"
    POINTWISE = "a chain of them is one lookup table"


class Factor(enum.Enum):
    """How a factor on one input channel shows in the output. Equalisation follows this."""

    BLOCKED = enum.auto()
    KEPT = enum.auto()  # f(s x) == s f(x) in each channel
    RESHAPED = enum.auto()  # kept, if the channels stay where they are
    PERMUTED = enum.auto()
    JOINED = enum.auto()
    CUT = enum.auto()
    ABSORBED = enum.auto()  # blocked, but its constants can put a factor on each output channel
    GATED = enum.auto()  # one operand carries the factor, the other must have none


Formula = Callable[..., np.ndarray]  # takes the node, then its operands


@dataclass(frozen=True)
class OperatorRow:
    traits: Trait = Trait.NONE
    role: Role = Role.FLOAT
    factor: Factor = Factor.BLOCKED
    accepts: Callable[[ir.Node], bool] = lambda _: True  # the forms that have an integer kernel
    operands: int | None = 1  # how many leading inputs are data; None for all
    formula: Formula | None = None  # for each element
    natural_encoding: Encoding | None = None  # of a bounded result; TFLite's kernels give no other


def _has_weights(node: ir.Node) -> bool:
    weights = Weights.of(node)
    return weights is not None and weights.filters.ndim <= 5 + is_op(node, "Conv")


def _is_norm(node: ir.Node) -> bool:
    return Norm.of(node) is not None


def _is_embedding(node: ir.Node) -> bool:
    table, indices = constant_of(node.inputs[0]), node.inputs[1]
    if table is None or table.ndim != 2 or table.dtype != np.float32 or attribute(node, "axis"):
        return False
    return rank_of(indices) in (1, 2) and table.size > 0 and bool(np.isfinite(table).all())


def _is_spatial(node: ir.Node) -> bool:
    return rank_of(node.inputs[0]) in (3, 4, 5) and not has_further_outputs(node)


def _has_no_constant(node: ir.Node) -> bool:
    return all(constant_of(value) is None for value in node.inputs)


def _has_constant_slope(node: ir.Node) -> bool:
    return constant_of(node.inputs[1]) is not None


def _stays_in_range(node: ir.Node) -> bool:
    """Cubic overshoots, and a crop fills with a value of its own."""
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return attribute(node, "mode") != "cubic" and not crops and not attribute(node, "antialias")


def _pointwise(
    formula: Formula, traits: Trait = Trait.NONE, natural: Encoding | None = None
) -> OperatorRow:
    factor = Factor.KEPT if Trait.PROPORTIONAL in traits else Factor.BLOCKED
    return OperatorRow(
        Trait.UNARY | traits, Role.POINTWISE, factor, formula=formula, natural_encoding=natural
    )


def _arithmetic(function: np.ufunc, factor: Factor | None) -> OperatorRow:
    """Without a `factor`, it has no kernel for two tensors."""
    role, formula = Role.RESCALE if factor else Role.FLOAT, lambda _, a, b: function(a, b)
    traits = Trait.BROADCASTING | Trait.LINEAR
    return OperatorRow(traits, role, factor or Factor.BLOCKED, _has_no_constant, None, formula)


def _norm(traits: Trait) -> OperatorRow:
    return OperatorRow(traits | Trait.NORMALISING, Role.RESCALE, Factor.ABSORBED, _is_norm)


def _each(names: str, row: OperatorRow) -> dict[str, OperatorRow]:
    return dict.fromkeys(names.split(), row)


_erf = np.vectorize(math.erf, otypes=[float])  # scipy's would slow the loading of a model


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _leaky(x: np.ndarray, slope: np.ndarray | float) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


def _hard_sigmoid(node: ir.Node, x: np.ndarray) -> np.ndarray:
    return np.clip(attribute(node, "alpha", 0.2) * x + attribute(node, "beta", 0.5), 0, 1)


def _gelu(node: ir.Node, x: np.ndarray) -> np.ndarray:
    if attribute(node, "approximate") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


_T, _Row = Trait, OperatorRow
_PROBABILITY, _SIGNED_UNIT = Encoding(1 / 256, 0), Encoding(1 / 128, 128)
_COPY = _T.COPYING | _T.LINEAR
_MOVE = _COPY | _T.BOUNDED_BY_INPUT
_AVERAGE = _T.CHANNELS_FIRST | _T.BOUNDED_BY_INPUT | _T.LINEAR
_MAXIMUM = _T.CHANNELS_FIRST | _T.BOUNDED_BY_INPUT | _T.COPYING | _T.PROPORTIONAL
_LAYER = _T.WEIGHTED | _T.LINEAR

OPERATOR_ROWS: dict[str, OperatorRow] = {
    **_each(
        "Conv ConvTranspose", _Row(_LAYER | _T.CHANNELS_FIRST, Role.LAYER, accepts=_has_weights)
    ),
    **_each("Gemm MatMul", _Row(_LAYER | _T.CHANNELS_LAST, Role.LAYER, accepts=_has_weights)),
    **_each("LayerNormalization RMSNormalization", _norm(_T.CHANNELS_LAST)),
    **_each("GroupNormalization InstanceNormalization", _norm(_T.CHANNELS_FIRST)),
    "Gather": _Row(_COPY, Role.EMBEDDING, accepts=_is_embedding, operands=0),
    "Add": _arithmetic(np.add, Factor.KEPT),
    "Sub": _arithmetic(np.subtract, Factor.KEPT),
    "Mul": _arithmetic(np.multiply, Factor.GATED),
    "Div": _arithmetic(np.divide, None),
    "PRelu": _Row(
        _T.BROADCASTING | _T.PROPORTIONAL,
        Role.RESCALE,
        Factor.KEPT,
        _has_constant_slope,
        formula=lambda _, x, slope: _leaky(x, slope),
    ),
    "Concat": _Row(_COPY, Role.RESCALE, Factor.JOINED, _has_no_constant, operands=None),
    "AveragePool": _Row(_AVERAGE | _T.POOLING, Role.RESCALE, Factor.KEPT, _is_spatial),
    "GlobalAveragePool": _Row(_AVERAGE, Role.RESCALE, Factor.KEPT, _is_spatial),
    "ReduceMean": _Row(_T.REDUCING | _T.BOUNDED_BY_INPUT | _T.LINEAR, Role.RESCALE),
    "MaxPool": _Row(_MAXIMUM | _T.POOLING, Role.MOVE, Factor.KEPT, _is_spatial),
    "GlobalMaxPool": _Row(_MAXIMUM, Role.MOVE, Factor.KEPT, _is_spatial),
    "Pad": _Row(_COPY, Role.MOVE, Factor.KEPT, pads_with_zero),
    "Resize": _Row(_T.BOUNDED_BY_INPUT | _T.LINEAR, Role.MOVE, Factor.KEPT, _stays_in_range),
    "Slice": _Row(_MOVE, Role.MOVE, Factor.CUT),
    "Split": _Row(_COPY, Role.MOVE, Factor.CUT),
    **_each(
        "Reshape Flatten Squeeze Unsqueeze", _Row(_MOVE | _T.RESHAPING, Role.MOVE, Factor.RESHAPED)
    ),
    "Transpose": _Row(_MOVE | _T.TRANSPOSING, Role.MOVE, Factor.PERMUTED),
    **_each("DepthToSpace SpaceToDepth", _Row(_MOVE | _T.CHANNELS_FIRST, Role.MOVE)),
    "Abs": _pointwise(lambda _, x: np.abs(x)),
    "Clip": _pointwise(lambda n, x: x.clip(*clamp_of(n) or ())),
    "Elu": _pointwise(lambda n, x: np.where(x < 0, attribute(n, "alpha", 1.0) * np.expm1(x), x)),
    "Erf": _pointwise(lambda _, x: _erf(x), _T.CURVED),
    "Gelu": _pointwise(_gelu, _T.CURVED),
    "HardSigmoid": _pointwise(_hard_sigmoid, _T.CURVED),
    "HardSwish": _pointwise(lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1), _T.CURVED),
    "LeakyRelu": _pointwise(lambda n, x: _leaky(x, attribute(n, "alpha", 0.01)), _T.PROPORTIONAL),
    "Mish": _pointwise(lambda _, x: x * np.tanh(np.logaddexp(0, x)), _T.CURVED),
    "Neg": _pointwise(lambda _, x: -x),
    "Relu": _pointwise(lambda _, x: np.maximum(x, 0), _T.PROPORTIONAL | _T.BOUNDED_BY_INPUT),
    "Sigmoid": _pointwise(lambda _, x: _sigmoid(x), _T.CURVED, _PROBABILITY),
    "Softplus": _pointwise(lambda _, x: np.logaddexp(0, x), _T.CURVED),
    "Swish": _pointwise(lambda n, x: x * _sigmoid(attribute(n, "alpha", 1.0) * x), _T.CURVED),
    "Tanh": _pointwise(lambda _, x: np.tanh(x), _T.CURVED, _SIGNED_UNIT),
    # These stay in float, but for a Softmax in attention, or last where outputs are integers.
    "Softmax": _Row(natural_encoding=_PROBABILITY),
    "Identity": _Row(_MOVE | _T.RESHAPING | _T.UNARY),
    "Cast": _Row(_T.CASTING | _T.UNARY | _T.LINEAR),
    "BatchNormalization": _Row(_T.CHANNELS_FIRST | _T.LINEAR),
    "LpPool": _Row(_T.CHANNELS_FIRST | _T.POOLING),
    "LRN": _Row(_T.CHANNELS_FIRST),
    **_each("Expand Tile", _Row(_COPY)),
    **_each("Ceil Celu Cos Exp Floor Log Not Reciprocal Round Selu Sign Sin", _Row(_T.UNARY)),
    **_each("Softsign Sqrt ThresholdedRelu", _Row(_T.UNARY)),
    **_each("And Equal Greater GreaterOrEqual Less LessOrEqual Or Xor", _Row(_T.BROADCASTING)),
    **_each("Max Mean Min Mod Pow Sum Where", _Row(_T.BROADCASTING)),
    **_each("ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp", _Row(_T.REDUCING)),
    **_each("ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare", _Row(_T.REDUCING)),
    **_each("Compress NonMaxSuppression NonZero", _Row(_T.SELECTING)),
    **_each("Bernoulli Multinomial RandomNormal RandomNormalLike", _Row(_T.RANDOM)),
    **_each("RandomUniform RandomUniformLike", _Row(_T.RANDOM)),
    **_each("Constant ConstantOfShape Shape", _Row(_T.SIZING)),
}
_UNLISTED = OperatorRow()


def row_of(node: ir.Node | None) -> OperatorRow:
    return _UNLISTED if node is None or node.domain else OPERATOR_ROWS.get(node.op_type, _UNLISTED)


def has_trait(node: ir.Node | None, traits: Trait) -> bool:
    """Whether it has any of them."""
    return bool(row_of(node).traits & traits)


def is_layer(node: ir.Node | None) -> bool:
    return has_trait(node, Trait.WEIGHTED)


def formula_operands(node: ir.Node) -> Sequence[ir.Value | None] | None:
    """The inputs that its formula takes, or None if it has none that holds."""
    if row_of(node).formula is None or (is_op(node, "Clip") and not clamp_of(node)):
        return None
    return node.inputs[: 1 if has_trait(node, Trait.UNARY) else None]


def operators_with(traits: Trait) -> list[str]:
    return [name for name, row in OPERATOR_ROWS.items() if row.traits & traits]
