"""Arithmetic, activations and reductions as TFLite operators."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from ....runtime.graph.affine import affine_of
from ....runtime.graph.clamps import clamp_of
from ....runtime.graph.encoding import INT32, Encoding
from ....runtime.graph.nodes import attribute, operand
from ....runtime.graph.qdq import is_wide
from .encodings import natural_encoding, spanning
from .network import Tensor
from .operators import RENAMED
from .write_moves import common_order
from .writing import (
    FLOAT,
    NodeWriter,
    Perm,
    Placed,
    TfliteWriting,
    UnwritableError,
    check_type,
    constant,
    dims,
    in_order,
    ints,
    rounded_constant,
)

_KINDS = {op_type: kind for kind, op_type in RENAMED.items()} | {"Sum": "ADD"}
_UNARY = "Abs Ceil Cos Exp Floor HardSwish Log Neg Not Relu Round Sigmoid Sign Sin Sqrt Tanh"
_BROADCASTING = "Add Sub Mul Div Pow Max Min Sum PRelu Where And Or Equal Greater GreaterOrEqual "
_BROADCASTING += "Less LessOrEqual"
_WITH_ACTIVATION = ("Add", "Sub", "Mul", "Div")
_MOST_WIDE_TERMS = 2**16  # that MEAN can add up in its int32


def _dtype(value: ir.Value) -> np.dtype:
    return FLOAT if value.dtype is None else value.dtype.numpy()


def _broadcasting(w: TfliteWriting, node: ir.Node) -> None:
    shape, kind = dims(node.outputs[0]), _KINDS[node.op_type]
    has_integer_kernel = node.op_type in ("Add", "Sub", "Mul", "PRelu")
    quantized = 1 if kind == "PRELU" else None  # how many operands must be; None for all
    encoding = w.encoding_after(node, quantized) if has_integer_kernel else None
    if kind == "PRELU" and w.array(node.inputs[1]) is None:
        encoding = None
    placed = [w.operand(value, encoding) for value in node.inputs]
    perm = common_order(placed, len(shape))
    operands = [_aligned(w, x, perm) for x in placed]
    check_type(kind, operands[0])
    for at, x in enumerate(operands):
        if encoding and x.data is not None:
            operands[at] = rounded_constant(x.data, spanning(x.data, encoding))
    if kind == "POW":
        operands[1] = w.cast(operands[1], operands[0].dtype)  # only ONNX lets them differ
    result, options = node.outputs[0], {}
    if node.op_type in _WITH_ACTIVATION:
        result, options["activation"] = w.fuse_activation(node)
    if kind in ("ADD", "SUB") and is_wide(encoding):
        options["pot_scale_int16"] = False  # that kernel refuses most ratios of scales
    if kind == "PRELU" and encoding and is_wide(encoding):
        operands = [_wide_prelu(w, operands[0], operands[1], encoding)]
    width = 3 if node.op_type == "Where" else 2
    while len(operands) > 1:
        held = np.broadcast_shapes(*(tuple(x.shape) for x in operands[:width]))
        dtype = None if encoding else _dtype(result)
        operands[:width] = [w.op(kind, operands[:width], held, encoding, dtype, **options)]
    w.placed[result] = Placed(operands[0], perm)


def _wide_prelu(w: TfliteWriting, x: Tensor, slopes: Tensor, encoding: Encoding) -> Tensor:
    """As max(x, 0) + slopes * min(x, 0). LiteRT's int16 PRELU loads, and gives wrong results."""
    assert x.encoding is not None
    zero = rounded_constant(np.float32(0), x.encoding)
    above, below = (w.move(kind, x, x.shape, zero) for kind in ("MAXIMUM", "MINIMUM"))
    scaled = w.op("MUL", [below, slopes], x.shape, encoding)
    return w.op("ADD", [above, scaled], x.shape, encoding, pot_scale_int16=False)


def _aligned(w: TfliteWriting, placed: Placed, perm: Perm) -> Tensor:
    """An operand with as many axes as the result, in the order `perm`."""
    x, missing = placed.tensor, len(perm) - len(placed.perm)
    widened = [1] * missing + list(x.shape)
    if x.data is not None:
        return constant(x.data.reshape(widened).transpose(perm), x.name)
    held = (*range(missing), *(axis + missing for axis in placed.perm))
    return w.arranged(Placed(w.reshape(x, widened), held), perm)


class _Formula:
    """Float operators on one shape. Numbers among their operands become constants."""

    def __init__(self, w: TfliteWriting, node: ir.Node) -> None:
        self._w, self.node, (self.x, self.perm) = w, node, w.real(node.inputs[0])

    def __call__(self, kind: str, *operands: Tensor | float, **options: float) -> Tensor:
        check_type(kind, self.x)
        dtype = self.x.dtype
        tensors = [x if isinstance(x, Tensor) else constant(np.array(x, dtype)) for x in operands]
        return self._w.op(kind, tensors, self.x.shape, None, dtype, **options)

    def clamped(self, x: Tensor, low: float, high: float) -> Tensor:
        if (low, high) == (0, 6):
            return self("RELU6", x)
        x = x if low == -math.inf else self("MAXIMUM", x, low)
        return x if high == math.inf else self("MINIMUM", x, high)

    def softplus(self) -> Tensor:
        """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
        small = self("EXP", self("NEG", self("ABS", self.x)))
        return self("ADD", self("RELU", self.x), self("LOG", self("ADD", small, 1)))


def _clip(f: _Formula) -> Tensor:
    if (bounds := clamp_of(f.node)) is None:
        raise UnwritableError("its bounds are not constant floats")
    return f.clamped(f.x, *bounds)


def _hard_sigmoid(f: _Formula) -> Tensor:
    scaled = f("MUL", f.x, attribute(f.node, "alpha", 0.2))
    return f.clamped(f("ADD", scaled, attribute(f.node, "beta", 0.5)), 0, 1)


def _elu(f: _Formula) -> Tensor:
    if (alpha := attribute(f.node, "alpha", 1.0)) == 1:
        return f("ELU", f.x)
    return f("ADD", f("RELU", f.x), f("MUL", f("ELU", f("MINIMUM", f.x, 0)), alpha))


def _batch_norm(f: _Formula) -> Tensor:
    if (affine := affine_of(f.node)) is None:
        raise UnwritableError("its statistics are not constants")
    shape = [-1 if axis == 1 else 1 for axis in f.perm]
    scale, shift = (constant(part.astype(FLOAT).reshape(shape)) for part in affine[1:])
    return f("ADD", f("MUL", f.x, scale), shift)


_FORMULAS: dict[str, Callable[[_Formula], Tensor]] = {
    **dict.fromkeys(_UNARY.split(), lambda f: f(_KINDS[f.node.op_type], f.x)),
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": lambda f: f("GELU", f.x, approximate=attribute(f.node, "approximate") == "tanh"),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda f: f("LEAKY_RELU", f.x, alpha=attribute(f.node, "alpha", 0.01)),
    "Mish": lambda f: f("MUL", f.x, f("TANH", f.softplus())),
    "Reciprocal": lambda f: f("DIV", 1, f.x),
    "Softplus": _Formula.softplus,
    "Swish": lambda f: f("MUL", f.x, f("LOGISTIC", f("MUL", f.x, attribute(f.node, "alpha", 1.0)))),
}


def _by_formula(w: TfliteWriting, node: ir.Node) -> None:
    formula = _Formula(w, node)
    w.placed[node.outputs[0]] = Placed(_FORMULAS[node.op_type](formula), formula.perm)


def _cast(w: TfliteWriting, node: ir.Node) -> None:
    x, perm = w.real(node.inputs[0])
    y = w.op("CAST", [x], x.shape, None, _dtype(node.outputs[0]))
    w.placed[node.outputs[0]] = Placed(y, perm)


def _softmax(w: TfliteWriting, node: ir.Node) -> None:
    """TFLite's softmax works on the last axis only, so the node's axis is moved there."""
    is_plain = node.op_type == "Softmax"
    planned = w.encoding_after(node) if is_plain else None
    encoding = planned and natural_encoding("Softmax", planned)
    placed = w.source(node, encoding)
    x, perm = w.with_last(placed, attribute(node, "axis", -1) % len(placed.perm))
    check_type("SOFTMAX", x)
    kind, options = ("SOFTMAX", {"beta": 1}) if is_plain else ("LOG_SOFTMAX", {})
    y = w.op(kind, [x], x.shape, encoding, None, **options)
    w.placed[node.outputs[0]] = Placed(y, perm)


def _reduced_axes(w: TfliteWriting, node: ir.Node) -> set[int]:
    rank = len(dims(node.inputs[0]))
    axes = w.numbers(node.inputs[1]) if operand(node, 1) else attribute(node, "axes", [])
    if node.op_type.startswith("Global"):
        axes = range(2, rank)
    if not axes and attribute(node, "noop_with_empty_axes", 0):
        return set()
    return {axis % rank for axis in axes or range(rank)}


def _reduce(kind: str, w: TfliteWriting, node: ir.Node) -> None:
    axes, keep = _reduced_axes(w, node), attribute(node, "keepdims", 1)
    if not axes:
        w.placed[node.outputs[0]] = w.stored(node.inputs[0])
        return
    encoding = w.encoding_after(node) if kind == "MEAN" else None
    selects = kind in ("REDUCE_MAX", "REDUCE_MIN")
    x, held = w.stored(node.inputs[0]) if selects else w.source(node, encoding)
    check_type(kind, x)
    perm = held if keep else _without(held, axes)
    shape, positions = [dims(node.outputs[0])[a] for a in perm], ints(sorted(map(held.index, axes)))
    if encoding:
        x = partly_averaged(w, x, sorted(map(held.index, axes)))
        y = w.op(kind, [x, positions], shape, encoding, keep_dims=keep)
    else:
        y = w.move(kind, x, shape, positions, keep_dims=keep)
    w.placed[node.outputs[0]] = Placed(y, perm)


def _length(w: TfliteWriting, node: ir.Node) -> None:
    """ReduceL1, ReduceL2 and ReduceSumSquare, in float."""
    f, keep = _Formula(w, node), attribute(node, "keepdims", 1)
    y, perm = f("ABS", f.x) if node.op_type == "ReduceL1" else f("MUL", f.x, f.x), f.perm
    if axes := _reduced_axes(w, node):
        perm, positions = perm if keep else _without(perm, axes), sorted(map(perm.index, axes))
        shape = [dims(node.outputs[0])[axis] for axis in perm]
        y = w.move("SUM", y, shape, ints(positions), keep_dims=keep)
    if node.op_type == "ReduceL2":
        check_type("SQRT", y)
        y = w.move("SQRT", y, y.shape)
    w.placed[node.outputs[0]] = Placed(y, perm)


def _unit_vectors(w: TfliteWriting, node: ir.Node) -> None:
    """L2_NORMALIZATION would take only the last axis, and shorten vectors below 1e-6."""
    f, is_euclidean = _Formula(w, node), attribute(node, "p", 2) == 2
    at = f.perm.index(attribute(node, "axis", -1) % len(f.perm))
    shape = [1 if axis == at else size for axis, size in enumerate(f.x.shape)]
    terms = f("MUL", f.x, f.x) if is_euclidean else f("ABS", f.x)
    length = w.move("SUM", terms, shape, ints([at]), keep_dims=True)
    length = w.move("SQRT", length, shape) if is_euclidean else length
    length = w.move("MAXIMUM", length, shape, constant(np.array(np.finfo(FLOAT).tiny)))
    w.placed[node.outputs[0]] = Placed(f("DIV", f.x, length), f.perm)


def partly_averaged(w: TfliteWriting, x: Tensor, axes: list[int]) -> Tensor:
    """Averages axes one at a time, until the sum over the rest cannot overflow."""
    for axis in axes[:-1] if is_wide(x.encoding) else ():
        if math.prod(x.shape[at] for at in axes) > _MOST_WIDE_TERMS:
            shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
            x = w.move("MEAN", x, shape, ints([axis]), keep_dims=True)
    return x


def _without(perm: Perm, axes: set[int]) -> Perm:
    kept = [axis for axis in perm if axis not in axes]
    return tuple(map(sorted(kept).index, kept))


def _arg_extreme(kind: str, w: TfliteWriting, node: ir.Node) -> None:
    if attribute(node, "select_last_index", 0):
        raise UnwritableError("it selects the last of equal values")
    (x, held), result = w.stored(node.inputs[0]), node.outputs[0]
    axis = attribute(node, "axis", 0) % len(held)
    at = held.index(axis)
    if is_wide(x.encoding):  # it has no int16 kernel, and codes are in the order of their values
        has_int32 = w.target.has(kind, INT32.name)
        x = w.cast(x, INT32) if has_int32 else w.converted(x, None)
    shape = [*x.shape[:at], *x.shape[at + 1 :]]
    y = w.op(kind, [x, ints([at])], shape, None, np.dtype("i8"))
    y = w.arranged(Placed(y, _without(held, {axis})), in_order(len(shape)))
    w.placed[result] = Placed(w.reshape(y, dims(result)), in_order(len(dims(result))))


WRITERS: dict[str, NodeWriter] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcasting),
    **dict.fromkeys(_FORMULAS, _by_formula),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _length),
    "ArgMax": partial(_arg_extreme, "ARG_MAX"),
    "ArgMin": partial(_arg_extreme, "ARG_MIN"),
    "Cast": _cast,
    "GlobalAveragePool": partial(_reduce, "MEAN"),
    "GlobalMaxPool": partial(_reduce, "REDUCE_MAX"),
    "LogSoftmax": _softmax,
    "LpNormalization": _unit_vectors,
    "ReduceMax": partial(_reduce, "REDUCE_MAX"),
    "ReduceMean": partial(_reduce, "MEAN"),
    "ReduceMin": partial(_reduce, "REDUCE_MIN"),
    "ReduceProd": partial(_reduce, "REDUCE_PROD"),
    "ReduceSum": partial(_reduce, "SUM"),
    "Softmax": _softmax,
}
