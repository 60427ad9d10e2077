"""Float convolutions and pools. Each reads its padded input through a view of its windows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..graph.windows import Taps, Window
from ..ops.conv_transpose import Fanout
from .elementwise import magnitude, power
from .moves import padded
from .operands import FloatCall, FloatRule
from .strided import Strided, product, reduce


def _windows(x: Strided, taps: Taps, axes: Sequence[int], fill: float) -> Strided:
    """Those of its spatial axes count windows, and each gains a last axis that counts taps."""
    for at in axes:
        x = padded(x, at + 2, taps.before[at], taps.after[at], fill)
    for at in axes:
        reach, stride = (taps.kernel[at] - 1) * taps.dilations[at] + 1, taps.strides[at]
        x = x.held().viewed(partial(sliding_window_view, window_shape=reach, axis=at + 2))
        x = x.cut(at + 2, 0, taps.outputs[at] * stride, stride).cut(-1, 0, None, taps.dilations[at])
    return x


def _taps(x: Strided, window: Window) -> Taps:
    if x.ndim != len(window.kernel) + 2:
        raise ValueError(f"it needs {len(window.kernel) + 2} axes")
    return window.over(x.shape[2:])


def _convolved(call: FloatCall, x: Strided, weights: Strided, window: Window) -> Strided:
    groups, rank = call.get("group", 1), len(window.kernel)
    call.require(x.shape[1] == groups * weights.shape[1], "weights that do not fit its input")
    windows = _windows(x, _taps(x, window), range(rank), 0)
    outputs, order = windows.shape[2 : 2 + rank], np.roll(range(2, 2 + 2 * rank), rank)
    filters = weights.reshape(groups, len(weights) // groups, -1)
    filters = filters.broadcast_to((len(x), *filters.shape))
    y = product(filters, windows.transpose(0, 1, *order), outputs).reshape(len(x), -1, *outputs)
    return y + call[2].reshape(-1, *[1] * rank) if call.optional(2) else y


def _conv_transpose(call: FloatCall) -> Strided:
    """A convolution, by the mirrored kernel, of the input with zeros between its elements."""
    x, weights, groups = call.x, call[1], call.get("group", 1)
    window, rank = Window.of(call.node, weights.shape[2:]), weights.ndim - 2
    extra, wanted = call.get("output_padding") or [0] * rank, call.get("output_shape", ())[-rank:]
    for axis, size in enumerate(call.x.shape[2:], 2):
        at = axis - 2
        fanout = Fanout.of(window, at, size, extra[at], wanted[at] if wanted else None)
        spread = padded(
            x.viewed(partial(np.expand_dims, axis=axis + 1)),
            axis + 1,
            0,
            fanout.stride - 1,
            0,
        )
        x = spread.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
        after = fanout.before + fanout.outputs - size * fanout.stride
        x = padded(x, axis, window.reaches[at] - 1 - fanout.before, after, 0)
        weights = weights.cut(axis, None, None, -1)
    filters = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    plain = Window(window.kernel, (1,) * rank, window.dilations, (0,) * rank, (0,) * rank)
    return _convolved(call, x, filters.reshape(-1, *filters.shape[2:]), plain)


def _pooled(function: str, x: Strided, window: Window, fill: float = 0) -> Strided:
    """One axis at a time."""
    taps = _taps(x, window)
    for at in range(x.ndim - 2):
        y = reduce(function, _windows(x, taps, [at], fill), [-1])
        x = y.reshape(y.shape[:-1])
    return x


def _pool_window(call: FloatCall) -> Window:
    return Window.of(call.node, call.get("kernel_shape"))


def _average_pool(call: FloatCall) -> Strided:
    window, with_padding = _pool_window(call), bool(call.get("count_include_pad"))
    sizes = enumerate(call.x.shape[2:])
    counts = (window.span(axis, size).taps_inside(size, with_padding) for axis, size in sizes)
    return _pooled("add", call.x, window) / np.maximum(math.prod(np.ix_(*counts)), 1)


def _lp_pool(call: FloatCall) -> Strided:
    p = call.get("p", 2)
    return power(_pooled("add", power(magnitude(call.x), p), _pool_window(call)), 1 / p)


def _lrn(call: FloatCall) -> Strided:
    x, size = call.x, call.get("size")
    across = Window((size, 1), (1, 1), (1, 1), ((size - 1) // 2, 0), (size // 2, 0))
    sums = _pooled("add", (x * x).reshape(len(x), 1, x.shape[1], -1), across).reshape(x.shape)
    base = sums * (call.get("alpha", 1e-4) / size) + call.get("bias", 1.0)
    return x / power(base, call.get("beta", 0.75))


RULES: dict[str, FloatRule] = {
    "Conv": lambda c: _convolved(c, c.x, c[1], Window.of(c.node, c[1].shape[2:])),
    "ConvTranspose": _conv_transpose,
    "MaxPool": lambda c: _pooled("max", c.x, _pool_window(c), -np.inf),
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "LRN": _lrn,
}
