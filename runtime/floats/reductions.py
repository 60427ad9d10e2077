"""Float operators that combine the elements along some axes."""

from collections.abc import Callable, Sequence

import numpy as np

from ..graph.shapes import require_fit
from .elementwise import magnitude
from .operands import FloatCall, FloatRule
from .products import matmul
from .strided import FLOAT, Strided, apply, cast, choose, compare, floats, highest, reduce, take

Axes = Sequence[int]


def _sum(x: Strided, axes: Axes) -> Strided:
    return reduce("add", x, axes)


def _mean(x: Strided, axes: Axes) -> Strided:
    total = _sum(x, axes)
    return total / (x.size // total.size)


def _length(x: Strided, axes: Axes) -> Strided:
    return apply("sqrt", _sum(floats(x) * x, axes))


def _log_sum_exp(x: Strided, axes: Axes) -> Strided:
    top = reduce("max", floats(x), axes)
    return apply("log", _sum(apply("exp", x - top), axes)) + top


_REDUCTIONS: dict[str, Callable[[Strided, Axes], Strided]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceMax": lambda x, axes: reduce("max", x, axes),
    "ReduceMin": lambda x, axes: reduce("min", x, axes),
    "ReduceProd": lambda x, axes: reduce("multiply", x, axes),
    "ReduceL1": lambda x, axes: _sum(magnitude(x), axes),
    "ReduceL2": _length,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: apply("log", _sum(floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _kept(call: FloatCall, y: Strided, axes: Axes) -> Strided:
    return y if call.get("keepdims", 1) else y.viewed(lambda a: a.squeeze(tuple(axes)))


def _reduction(call: FloatCall) -> Strided:
    axes = call.numbers(1, "axes") or range(0 if call.get("noop_with_empty_axes") else call[0].ndim)
    return _kept(call, _REDUCTIONS[call.node.op_type](call[0], axes), axes)


def _arg_extreme(call: FloatCall) -> Strided:
    x, axis = call.x if call.node.op_type == "ArgMax" else -call.x, call.get("axis", 0)
    if not call.get("select_last_index"):
        return _kept(call, highest(x, axis, 1), [axis])
    return _kept(call, x.shape[axis] - 1 - highest(x.cut(axis, None, None, -1), axis, 1), [axis])


def _top_k(call: FloatCall) -> list[Strided]:
    x, axis, (count,) = call.x, call.get("axis", -1), call.numbers(1)
    places = highest(x if call.get("largest", 1) else -x, axis, count)
    return [take(x, places, axis, by_element=True), places]


def _softmax(call: FloatCall) -> Strided:
    x, axes = call.x, [call.get("axis", -1)]
    if call.opset < 13:
        axes = range(x.ndim)[call.get("axis", 1) :]
    below = x - reduce("max", x, axes)
    powers = apply("exp", below)
    if call.node.op_type == "Softmax":
        return powers / _sum(powers, axes)
    return below - apply("log", _sum(powers, axes))


def _cumulative_sum(call: FloatCall) -> Strided:
    """A product with a triangle of ones. Whole numbers must be small enough to stay exact."""
    x, (axis,) = call[0], call.numbers(1)
    require_fit((x.shape[axis], 64 * x.shape[axis]), "its triangle")
    ones = np.triu(np.ones((x.shape[axis],) * 2), call.get("exclusive", 0))
    lines = cast(x, FLOAT).swapaxes(axis, -1)
    triangle = lines.constant(ones.T if call.get("reverse") else ones)
    sums = matmul(lines, triangle).swapaxes(axis, -1)
    if x.dtype == FLOAT:
        return sums
    is_exact = compare("less", _sum(magnitude(cast(x, FLOAT)), [axis]), 2**24)
    return cast(choose(is_exact, sums, np.inf), x.dtype)  # the run then fails


def _standardised(call: FloatCall, x: Strided, axes: Axes, centres: bool = True) -> Strided:
    x = x - _mean(x, axes) if centres else x
    return x / apply("sqrt", _mean(x * x, axes) + call.get("epsilon", 1e-5))


def _layer_norm(call: FloatCall) -> Strided:
    axes, centres = range(call.x.ndim)[call.get("axis", -1) :], "Layer" in call.node.op_type
    y = _standardised(call, call.x, axes, centres) * call[1]
    return y + call[2] if call.optional(2) else y


def _by_channel(call: FloatCall) -> list[Strided]:
    return [part.reshape(-1, *[1] * (call.x.ndim - 2)) for part in call.all[1:]]


def _group_norm(call: FloatCall) -> Strided:
    x, (gain, shift) = call.x, _by_channel(call)
    call.require(gain.size == x.shape[1], "a gain for each group, as before opset 21")
    groups = x.reshape(len(x), call.get("num_groups", x.shape[1]), -1)
    return _standardised(call, groups, [2]).reshape(x.shape) * gain + shift


def _batch_norm(call: FloatCall) -> Strided:
    call.require(not call.get("training_mode"), "training_mode")
    gain, shift, mean, variance = _by_channel(call)
    factor = gain / apply("sqrt", variance + call.get("epsilon", 1e-5))
    return call.x * factor + (shift - mean * factor)


def _lp_norm(call: FloatCall) -> Strided:
    length = _REDUCTIONS[f"ReduceL{call.get('p', 2)}"](call.x, [call.get("axis", -1)])
    return choose(compare("equal", length, 0), 0, call.x / length)


RULES: dict[str, FloatRule] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_norm),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _group_norm),
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "GlobalAveragePool": lambda c: _mean(c.x, range(2, c.x.ndim)),
    "GlobalMaxPool": lambda c: reduce("max", c.x, range(2, c.x.ndim)),
    "TopK": _top_k,
    "CumSum": _cumulative_sum,
}
