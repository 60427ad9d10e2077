"""Float operators that treat each element alone."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from .operands import FloatCall, FloatRule
from .strided import (
    FLOAT,
    INDEX,
    Strided,
    apply,
    arithmetic,
    cast,
    choose,
    compare,
    floats,
)


def magnitude(x: Strided) -> Strided:
    return (
        apply("and", x, x.constant(2**31 - 1, INDEX), dtype=FLOAT)
        if x.dtype == FLOAT
        else _max(x, -x)
    )


def power(x: Strided, exponent: float) -> Strided:
    """The usual exponents are products and roots, which are far quicker."""
    whole, quarters = divmod(abs(exponent) * 4, 4)
    if quarters % 1 or not 0 < abs(exponent) <= 4:
        return apply("power", x, exponent)
    root = apply("sqrt", x)
    factors = (
        [x] * int(whole) + [root] * int(quarters // 2) + [apply("sqrt", root)] * int(quarters % 2)
    )
    result = reduce(Strided.__mul__, factors)
    return result if exponent > 0 else 1 / result


def clip(x: Strided, low: object, high: object) -> Strided:
    x = x if low is None else _max(x, low)
    return x if high is None else arithmetic("min", x, high)


_max = partial(arithmetic, "max")
_less = partial(compare, "less")


def _pow(call: FloatCall) -> Strided:
    x, exponent = call.x, cast(call[1], FLOAT)
    if exponent.slot is None and exponent.size == 1 and exponent.ndim <= x.ndim:
        return power(x, exponent.array.item())
    return apply("power", x, exponent)


def _mod(call: FloatCall) -> Strided:
    rest, divisor = arithmetic("remainder", call[0], call[1]), call[1]
    if call.get("fmod"):
        return rest
    differ = apply("xor", _less(rest, 0), _less(divisor, 0))
    return choose(compare("equal", rest, 0), rest, choose(differ, rest + divisor, rest))


def _at_most(a: Strided, b: Strided) -> Strided:
    return apply("or", _less(a, b), compare("equal", a, b))


def _below_zero(x: Strided, other: Strided) -> Strided:
    return choose(_less(x, 0), other, x)


def _elu(x: Strided, alpha: float) -> Strided:
    return _below_zero(x, (apply("exp", x) - 1) * alpha)


def _softplus(x: Strided) -> Strided:
    return _max(x, 0) + apply("log1p", apply("exp", -magnitude(x)))


def _mish(x: Strided) -> Strided:
    """tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2)."""
    e = apply("exp", clip(x, None, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


def _gelu(call: FloatCall) -> Strided:
    x = call.x
    if call.get("approximate") != "tanh":
        return x * (apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)
    slope = math.sqrt(8 / math.pi)
    return x * apply("sigmoid", x * (x * x * (0.044715 * slope) + slope))


def _sign(x: Strided) -> Strided:
    return choose(_less(0, x), 1, choose(_less(x, 0), -1, x))


def _along(call: FloatCall, index: int) -> Strided:
    """The scale or zero point of a Q or a DQ, shaped to go with its input."""
    call.require(not call.get("block_size"), "a scale for each block")
    x, part = call[0], call[index]
    if part.size == 1:
        return part.reshape(())
    return part.reshape(-1, *[1] * (x.ndim - 1 - call.get("axis", 1) % x.ndim))


def _quantize(call: FloatCall) -> Strided:
    named = ir.DataType(call.get("output_dtype") or ir.DataType.UINT8).numpy()
    zero = _along(call, 2) if call.optional(2) else call.x.constant(0, named)
    call.require(zero.dtype.kind in "iu" and zero.dtype.itemsize <= 2, f"codes of {zero.dtype}")
    steps, limits = (
        apply("round", call.x / _along(call, 1)) + cast(zero, FLOAT),
        np.iinfo(zero.dtype),
    )
    steps = choose(_less(limits.min, steps), steps, limits.min)  # NaN too
    return apply("to_whole", clip(steps, None, limits.max), dtype=zero.dtype)


def _dequantize(call: FloatCall) -> Strided:
    call.require(call[0].dtype.kind in "iu", f"codes of {call[0].dtype}")
    call.require(call.get("output_dtype") in (None, 0, ir.DataType.FLOAT), "another output type")
    steps = cast(call[0], FLOAT)
    steps = steps - cast(_along(call, 2), FLOAT) if call.optional(2) else steps
    return steps * floats(_along(call, 1))


def _of_floats(formula: Callable[..., Strided], **defaults: float) -> FloatRule:
    return lambda call: formula(call.x, *(call.get(*item) for item in defaults.items()))


def _in_turn(function: str) -> Callable[[FloatCall], Strided]:
    return lambda call: reduce(partial(arithmetic, function), call.all)


_NATIVE = ("Atan", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh")
_ARITHMETIC = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}

RULES: dict[str, FloatRule] = {
    **{name: _of_floats(partial(apply, name.lower())) for name in _NATIVE},
    **{name: _in_turn(function) for name, function in _ARITHMETIC.items()},
    "Max": _in_turn("max"),
    "Min": _in_turn("min"),
    "Mean": lambda c: _in_turn("add")(c) / len(c.operands),
    "Mod": _mod,
    "Pow": _pow,
    "Abs": lambda c: magnitude(c[0]),
    "Neg": lambda c: -c[0],
    "Sign": lambda c: _sign(c[0]),
    "Reciprocal": lambda c: 1 / c.x,
    "Ceil": lambda c: -apply("floor", -c.x),
    "Clip": lambda c: clip(c[0], c.optional(1), c.optional(2)),
    "Relu": lambda c: _max(c[0], 0),
    "PRelu": lambda c: _below_zero(c[0], c[0] * c[1]),
    "LeakyRelu": _of_floats(lambda x, alpha: _below_zero(x, x * alpha), alpha=0.01),
    "ThresholdedRelu": _of_floats(lambda x, alpha: choose(_less(alpha, x), x, 0), alpha=1),
    "Elu": _of_floats(_elu, alpha=1),
    "Celu": _of_floats(lambda x, alpha: _elu(x / alpha, 1) * alpha, alpha=1),
    "Selu": _of_floats(lambda x, a, gamma: _elu(x, a) * gamma, alpha=1.6732632, gamma=1.050701),
    "HardSigmoid": _of_floats(lambda x, a, beta: clip(x * a + beta, 0, 1), alpha=0.2, beta=0.5),
    "HardSwish": _of_floats(lambda x: x * clip(x * (1 / 6) + 0.5, 0, 1)),
    "Swish": _of_floats(lambda x, alpha: x * apply("sigmoid", x * alpha), alpha=1),
    "Softplus": _of_floats(_softplus),
    "Softsign": _of_floats(lambda x: x / (magnitude(x) + 1)),
    "Mish": _of_floats(_mish),
    "Gelu": _gelu,
    "Equal": lambda c: compare("equal", c[0], c[1]),
    "Less": lambda c: _less(c[0], c[1]),
    "Greater": lambda c: _less(c[1], c[0]),
    "LessOrEqual": lambda c: _at_most(c[0], c[1]),
    "GreaterOrEqual": lambda c: _at_most(c[1], c[0]),
    "IsNaN": lambda c: apply("xor", compare("equal", c.x, c.x), True),
    "And": lambda c: apply("and", c[0], c[1]),
    "Or": lambda c: apply("or", c[0], c[1]),
    "Xor": lambda c: apply("xor", c[0], c[1]),
    "Not": lambda c: apply("xor", c[0], True),
    "Where": lambda c: choose(c[0], c[1], c[2]),
    "Cast": lambda c: cast(c[0], ir.DataType(c.get("to")).numpy()),
    "CastLike": lambda c: cast(c[0], c[1].dtype),
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
}
