"""Writers of arithmetic, activations and conversions."""

import functools

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of
from ....runtime.graph.operators import is_layer
from .net import Port
from .operators import BROADCASTING, UNARY, UntranslatableError
from .reading import like
from .shapes import rank_of
from .writing import IrWriting, NodeWriter, required

_UNARY = {onnx_type: (kind, opset) for kind, (onnx_type, opset) in UNARY.items()}
_FOLDED = {onnx_type: (kind, opset) for kind, (onnx_type, opset) in BROADCASTING.items()}
_FOLDED |= dict.fromkeys(("Sum", "Mean"), _FOLDED["Add"])


def _fold(w: IrWriting, *inputs: ir.Value) -> Port:
    kind, opset = _FOLDED[w.node.op_type]
    return functools.reduce(lambda a, b: w.op(kind, opset, a, b), map(w.port, inputs))


def _add(w: IrWriting, a: ir.Value, b: ir.Value) -> Port:
    port = w.op("Add", 1, a, b)
    could_be_bias = any(is_layer(x.producer()) for x in (a, b))
    return w.marked(port) if could_be_bias else port


def _power(w: IrWriting, x: ir.Value, exponent: ir.Value) -> Port:
    """IR wants one type for both, and a fractional exponent must stay one."""
    result = x.dtype or ir.DataType.FLOAT
    is_fraction = result.is_integer() and exponent.dtype and exponent.dtype.is_floating_point()
    common = ir.DataType.FLOAT if is_fraction else result
    return w.convert(w.op("Power", 1, w.convert(x, common), w.convert(exponent, common)), result)


def _clip(
    w: IrWriting, x: ir.Value, low: ir.Value | None = None, high: ir.Value | None = None
) -> Port:
    is_fixed = all(end is None or constant_of(end) is not None for end in (low, high))
    if is_fixed and x.dtype == ir.DataType.FLOAT:
        largest = float(np.finfo(np.float32).max)
        most = largest if high is None else min(required(high).item(), largest)
        least = -largest if low is None else max(required(low).item(), -largest)
        return w.op("Clamp", 1, x, min=min(least, most), max=most)
    port = w.port(x) if low is None else w.op("Maximum", 1, x, low)
    return port if high is None else w.op("Minimum", 1, port, high)


def _prelu(w: IrWriting, x: ir.Value, slope: ir.Value) -> Port:
    # IR would put a vector of slopes on axis 1, where ONNX puts it on the last.
    is_vector = rank_of(slope) == 1 and rank_of(x) > 2
    slopes = w.reshape(slope, [1] * (rank_of(x) - 1) + [-1]) if is_vector else slope
    return w.marked(w.op("PReLU", 1, x, slopes))


def _hard_sigmoid(w: IrWriting, x: ir.Value) -> Port:
    alpha, beta = like(x, w.get("alpha", 0.2)), like(x, w.get("beta", 0.5))
    if alpha == like(x, 1 / 6) and beta == 0.5:
        return w.op("HSigmoid", 5, x)
    return w.op("HardSigmoid", 1, x, alpha, beta)


def _selu(w: IrWriting, x: ir.Value) -> Port:
    factors = w.get("alpha", 1.67326319217681884765625), w.get("gamma", 1.05070102214813232421875)
    return w.op("Selu", 1, x, *(like(x, factor).reshape(1) for factor in factors))


def _gelu(w: IrWriting, x: ir.Value) -> Port:
    mode = "TANH" if w.get("approximate") == "tanh" else "ERF"
    return w.op("Gelu", 7, x, approximation_mode=mode)


def _dropout(
    w: IrWriting, x: ir.Value, _: ir.Value | None = None, training: ir.Value | None = None
) -> Port:
    if training is not None and required(training).any():
        raise UntranslatableError("it is in training mode")
    return w.port(x)


WRITERS: dict[str, NodeWriter] = {
    **dict.fromkeys(_UNARY, lambda w, x: w.op(*_UNARY[w.node.op_type], x)),
    **dict.fromkeys(_FOLDED, _fold),
    "Add": _add,
    "Cast": lambda w, x: w.convert(x, ir.DataType(w.get("to"))),
    "CastLike": lambda w, x, other: w.op("ConvertLike", 1, x, other),
    "Clip": _clip,
    "Div": lambda w, a, b: w.op("Divide", 1, a, b, m_pythondiv=False),
    "Dropout": _dropout,
    "Elu": lambda w, x: w.op("Elu", 1, x, alpha=w.get("alpha", 1.0)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda w, x: w.port(x),
    "LeakyRelu": lambda w, x: w.op("PReLU", 1, x, like(x, w.get("alpha", 0.01)).reshape(1)),
    "Mean": lambda w, *xs: w.op("Divide", 1, _fold(w, *xs), like(xs[0], len(xs))),
    "Mod": lambda w, a, b: w.op("Mod" if w.get("fmod", 0) else "FloorMod", 1, a, b),
    "PRelu": _prelu,
    "Pow": _power,
    "Reciprocal": lambda w, x: w.op("Divide", 1, like(x, 1), x),
    "Round": lambda w, x: w.op("Round", 5, x, mode="half_to_even"),
    "Selu": _selu,
    "Swish": lambda w, x: w.op("Swish", 4, x, like(x, w.get("alpha", 1.0))),
    "Where": lambda w, *inputs: w.op("Select", 1, *inputs),
}
