"""Readers of arithmetic, activations and conversions."""

import numpy as np
import onnx_ir as ir

from ..common.precision import widened
from .operators import BROADCASTING, UNARY
from .read_linear import absorb_bias
from .read_quantized import as_dequantize, as_quantize, is_saturated, read_fake_quantize
from .reading import IrReading, LayerReader, known, like
from .shapes import dims_of, rank_of

_GELU_OPSET = 20


def _unary(r: IrReading, x: ir.Value) -> ir.Value:
    return r.op(UNARY[r.layer.type][0], x)


def _add(r: IrReading, a: ir.Value, b: ir.Value) -> ir.Value:
    if r.layer.notes.get("op") != "Add":
        for port, x, bias in zip(r.layer.inputs, (a, b), (b, a), strict=True):
            if absorb_bias(r, port, x, bias):
                return x
    return r.op("Add", a, b)


def _is_float(x: ir.Value) -> bool:
    return x.dtype is None or x.dtype.is_floating_point()


def _divide(r: IrReading, a: ir.Value, b: ir.Value) -> ir.Value:
    if not _is_float(a) and r.layer.flag("m_pythondiv", True):
        a = r.op("Sub", a, r.op("Mod", a, b))  # rounds down, where Div rounds towards zero
    return r.op("Div", a, b)


def _mod(r: IrReading, a: ir.Value, b: ir.Value) -> ir.Value:
    if r.layer.type == "Mod":
        return r.op("Mod", a, b, fmod=1)
    if _is_float(a):
        return r.op("Sub", a, r.op("Mul", r.op("Floor", r.op("Div", a, b)), b))
    return r.op("Mod", a, b)


def _squared_difference(r: IrReading, a: ir.Value, b: ir.Value) -> ir.Value:
    difference = r.op("Sub", a, b)
    return r.op("Mul", difference, difference)


def _clamp(r: IrReading, x: ir.Value) -> ir.Value:
    low, high = r.layer.number("min"), r.layer.number("max")
    if is_saturated(x, low, high):
        return x
    dtype = like(x, 0).dtype
    if _is_float(x):
        largest = float(np.finfo(dtype).max)
        ends = [min(max(end, -largest), largest) for end in (low, high)]
    else:
        span, whole = np.iinfo(dtype), (np.ceil(low), np.floor(high))
        ends = [int(min(max(float(end), span.min), span.max)) for end in whole]
    return r.op("Clip", x, *(like(x, end) for end in ends))


def _prelu(r: IrReading, x: ir.Value, slope: ir.Value) -> ir.Value:
    array = known(slope)
    if array is not None and array.size == 1 and r.layer.notes.get("op") != "PRelu":
        return r.op("LeakyRelu", x, alpha=float(array.item()))
    if rank_of(slope) == 1 and rank_of(x) > 2 and dims_of(x)[1] in (None, dims_of(slope)[0]):
        slope = r.reshape(slope, [-1] + [1] * (rank_of(x) - 2))
    return r.op("PRelu", x, slope)


def _hard_sigmoid(r: IrReading, x: ir.Value, alpha: ir.Value, beta: ir.Value) -> ir.Value:
    return r.op("HardSigmoid", x, alpha=r.fixed(alpha)[0], beta=r.fixed(beta)[0])


def _swish(r: IrReading, x: ir.Value, beta: ir.Value | None = None) -> ir.Value:
    is_plain = beta is None or (known(beta) is not None and r.fixed(beta) == [1])
    return r.op("Mul", x, r.op("Sigmoid", x if is_plain else r.op("Mul", x, beta)))


def _gelu(r: IrReading, x: ir.Value) -> ir.Value:
    r.need_opset(_GELU_OPSET)
    is_tanh = r.layer.text("approximation_mode", "erf") == "tanh"
    return r.op("Gelu", x, approximate="tanh" if is_tanh else "none")


def _whole(r: IrReading, x: ir.Value) -> ir.Value:
    """Floor or Ceiling. ONNX has them for floats only, and integers need neither."""
    return _unary(r, x) if _is_float(x) else x


def _round(r: IrReading, x: ir.Value) -> ir.Value:
    if not _is_float(x):
        return x
    if r.layer.text("mode", "half_to_even") == "half_to_even":
        return r.op("Round", x)
    size = r.op("Floor", r.op("Add", r.op("Abs", x), like(x, 0.5)))
    return r.op("Mul", r.op("Sign", x), size)


def _convert(r: IrReading, x: ir.Value) -> ir.Value:
    dtype = widened(r.layer.dtype("destination_type"))
    return as_quantize(r, x, dtype) or r.cast(x, dtype)


# The layers that obey `auto_broadcast`. ONNX has no counterpart of its rule "pdpd".
AUTO_BROADCASTING = {*BROADCASTING, "Divide", "FakeQuantize", "FloorMod", "Mod", "NotEqual"}
AUTO_BROADCASTING |= {"SquaredDifference"}

READERS: dict[str, LayerReader] = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(BROADCASTING, lambda r, *xs: r.op(BROADCASTING[r.layer.type][0], *xs)),
    "Add": _add,
    "Ceiling": _whole,
    "Clamp": _clamp,
    "Convert": _convert,
    "ConvertLike": lambda r, x, other: r.cast(x, other.dtype),
    "Divide": _divide,
    "Elu": lambda r, x: r.op("Elu", x, alpha=r.layer.number("alpha")),
    "FakeQuantize": read_fake_quantize,
    "Floor": _whole,
    "FloorMod": _mod,
    "Gelu": _gelu,
    "HSigmoid": lambda r, x: r.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda r, x: x,
    "Mod": _mod,
    "Multiply": lambda r, a, b: as_dequantize(r, a, b) or r.op("Mul", a, b),
    "NotEqual": lambda r, a, b: r.op("Not", r.op("Equal", a, b)),
    "PReLU": _prelu,
    "Round": _round,
    "Selu": lambda r, x, a, b: r.op("Selu", x, alpha=r.fixed(a)[0], gamma=r.fixed(b)[0]),
    "SquaredDifference": _squared_difference,
    "Swish": _swish,
}
