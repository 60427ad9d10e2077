"""Spells each operator that a runtime lacks, or runs badly, in others."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from ....runtime.graph.encoding import INT32
from ...common.operator_sets import OperatorSet
from .network import Network, Operator, Tensor
from .operators import WEIGHTED
from .writing import (
    FLOAT,
    REFUSED,
    TfliteWriting,
    UnwritableError,
    constant,
    ints,
    rounded_constant,
)

Spelling = Callable[[TfliteWriting, Operator], Tensor]

_DATA_AT = {"SELECT_V2": 1, "TRANSPOSE_CONV": 2}  # the input whose type counts, if not the first
_BROADCASTING = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "PRELU", "SELECT_V2")
_BROADCASTING += ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_BROADCASTING += ("LOGICAL_AND", "LOGICAL_OR")
_MOST_SLICES = 32  # that stand in for one GATHER
_LONGEST_MEAN, _FEWEST_CHANNELS = 4096, 8  # Vela's limit on an axis, and the NPU's block
_HIGHEST_POWER = 16
_GELU_REACH = 5  # beyond it, the normal distribution function is within 3e-7 of 0 or 1


def respelled(network: Network, target: OperatorSet) -> Network:
    """An operator with no spelling becomes a `REFUSED` one."""
    network = network if target.has_int64 else _without_int64(network)
    return replace(network, operators=list(_spelled(network.operators, target)))


def _without_int64(network: Network) -> Network:
    narrow = {}
    for o in network.operators:
        for x in filter(None, (*o.inputs, *o.outputs)):
            if x.dtype == np.int64 and not x.encoding:
                data = None if x.data is None else x.data.clip(-(2**31), 2**31 - 1).astype(INT32)
                narrow[x] = replace(x, dtype=INT32, data=data)
    return network.with_tensors(narrow)


def _spelled(operators: Sequence[Operator], target: OperatorSet) -> Iterator[Operator]:
    for o in operators:
        if o.kind == REFUSED or o.custom_options is not None or not (spell := _needed(o, target)):
            yield o
            continue
        w = TfliteWriting(target)
        w.name = o.outputs[0].name
        try:
            y = spell(w, o)
        except UnwritableError as error:
            yield replace(o, kind=REFUSED, options={"fault": f"'{w.name}' ({o.kind}): {error}"})
            continue
        if not w.operators:
            w.move("RESHAPE", y, y.shape, ints(y.shape), new_shape=list(y.shape))
        steps = [*w.operators[:-1], replace(w.operators[-1], outputs=o.outputs)]
        named = [replace(step, name=o.name) if step.kind in WEIGHTED else step for step in steps]
        yield from _spelled(named, target)


def _needed(o: Operator, target: OperatorSet) -> Spelling | None:
    x = _operands(o)[_DATA_AT.get(o.kind, 0)]
    if o.kind == "CAST" and not all(target.has("CAST", t.dtype.name) for t in (x, *o.outputs)):
        return _cast
    if not target.has(o.kind, x.dtype.name):
        return _tile if o.kind == "TILE" else _in_float if x.encoding else _by_formula
    axes, most_axes = len(o.outputs[0].shape), target.most_axes or math.inf
    match o.kind:
        case "CONCATENATION" if len(o.inputs) > (target.most_parts or math.inf):
            return _concatenation
        case "FULLY_CONNECTED" if not target.per_channel_dense and _is_per_channel(o):
            return _dense
        case "GATHER" if target.avoids_gather and 0 < len(_runs(o)) <= _MOST_SLICES:
            return _gather
        case "MEAN" if _columns(o, target) > 1:
            return _mean
        case "TRANSPOSE_CONV" if o.options["activation"] != "NONE":
            return None if target.fuses_into_transposed or not x.encoding else _unfused
        case "TRANSPOSE" if axes > most_axes + 1:
            return _transpose
        case "STRIDED_SLICE" if axes > most_axes:
            return _strided_slice
    return _broadcast if o.kind in _BROADCASTING and axes > most_axes else None


def _operands(o: Operator) -> list[Tensor]:
    return [x for x in o.inputs if x]


def _numbers(x: Tensor) -> list[int]:
    assert x.data is not None
    return x.data.ravel().tolist()


def _like(w: TfliteWriting, o: Operator, inputs: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """The same operator on other tensors."""
    return w.op(o.kind, inputs, shape, o.outputs[0].encoding, o.outputs[0].dtype, **o.options)


def _in_float(w: TfliteWriting, o: Operator) -> Tensor:
    def real(x: Tensor) -> Tensor:
        if x.encoding and x.data is not None:
            return constant(x.encoding.dequantize(x.data), x.name)
        return w.converted(x, None)

    result = o.outputs[0]
    dtype = FLOAT if result.encoding else result.dtype
    y = w.op(o.kind, list(map(real, _operands(o))), result.shape, None, dtype, **o.options)
    return w.converted(y, result.encoding)


def _joined(w: TfliteWriting, parts: Sequence[Tensor], axis: int) -> Tensor:
    first, shape = parts[0], list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return w.move("CONCATENATION", first, shape, *parts[1:], axis=axis) if parts[1:] else first


def _concatenation(w: TfliteWriting, o: Operator) -> Tensor:
    parts, axis, most = _operands(o), o.options["axis"], w.target.most_parts or len(o.inputs)
    groups = [_joined(w, parts[at : at + most], axis) for at in range(0, len(parts), most)]
    return _joined(w, groups, axis)


def _tile(w: TfliteWriting, o: Operator) -> Tensor:
    """By doubling, so that a thousand copies take ten operators."""
    x, counts = _operands(o)
    for axis, count in enumerate(_numbers(counts)):
        once = x
        for bit in f"{count:b}"[1:]:
            x = _joined(w, [x, x, *[once] * int(bit)], axis)
    return x


def _runs(gather: Operator) -> list[range]:
    """Constant indices along one axis, as runs of neighbours."""
    x, indices = _operands(gather)
    if indices.data is None or indices.data.ndim != 1 or not x.encoding or len(x.shape) > 4:
        return []
    runs = np.split(indices.data, np.flatnonzero(np.diff(indices.data) != 1) + 1)
    return [range(run[0], run[-1] + 1) for run in runs if len(run)]


def _gather(w: TfliteWriting, o: Operator) -> Tensor:
    x, axis, parts = _operands(o)[0], o.options["axis"], []
    for run in _runs(o):
        starts, shape = [0] * len(x.shape), list(x.shape)
        starts[axis], shape[axis] = run.start, len(run)
        is_whole = shape == list(x.shape)
        parts.append(x if is_whole else w.move("SLICE", x, shape, ints(starts), ints(shape)))
    return _joined(w, parts, axis)


def _is_per_channel(layer: Operator) -> bool:
    encoding = _operands(layer)[1].encoding
    return encoding is not None and encoding.axis is not None


def _dense(w: TfliteWriting, o: Operator) -> Tensor:
    """Of a model that was planned for another runtime. A 1x1 convolution keeps every code."""
    (x, weights, bias), result = _operands(o), o.outputs[0]
    assert weights.data is not None
    (outputs, inputs), rows = weights.shape, math.prod(x.shape[:-1])
    filters = constant(weights.data[:, None, None], weights.name, weights.encoding)
    options = dict(padding="VALID", stride_h=1, stride_w=1, activation=o.options["activation"])
    operands = [w.reshape(x, [1, 1, rows, inputs]), filters, bias]
    y = w.op("CONV_2D", operands, [1, 1, rows, outputs], result.encoding, None, **options)
    return w.reshape(y, result.shape)


def _columns(mean: Operator, target: OperatorSet) -> int:
    """How many the channels of a global average can be dealt into."""
    x, axes = _operands(mean)
    if len(x.shape) != 4 or _numbers(axes) != [1, 2] or math.prod(x.shape[1:3]) >= _LONGEST_MEAN:
        return 1
    most = min(target.mean_columns, x.shape[3] // _FEWEST_CHANNELS) if x.encoding else 1
    return max((count for count in range(1, most + 1) if x.shape[3] % count == 0), default=1)


def _mean(w: TfliteWriting, o: Operator) -> Tensor:
    """The same sums from the same bytes, but as a row of results, which keeps an NPU busy."""
    x, result, columns = _operands(o)[0], o.outputs[0], _columns(o, w.target)
    batch, height, width, channels = x.shape
    row = [columns, channels // columns]
    operands = [w.reshape(x, [batch, height * width, *row]), ints([1])]
    y = w.op("MEAN", operands, [batch, 1, *row], result.encoding, keep_dims=True)
    return w.reshape(y, result.shape)


def _unfused(w: TfliteWriting, o: Operator) -> Tensor:
    """Adding zero applies the activation, on codes of either width."""
    plain = replace(o, options={**o.options, "activation": "NONE"})
    y = _like(w, plain, _operands(o), o.outputs[0].shape)
    assert y.encoding is not None
    zero = rounded_constant(np.float32(0), y.encoding)
    return w.move(
        "ADD", y, y.shape, zero, activation=o.options["activation"], pot_scale_int16=False
    )


def _reshaped(w: TfliteWriting, x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.data is None:
        return w.reshape(x, shape)
    return replace(x, shape=shape, data=x.data.reshape(shape))


def _check_axes(count: int, most: int | None, spare: int = 0) -> None:
    if most is not None and count > most + spare:
        raise UnwritableError(f"it needs {count} axes, and the limit is {most + spare}")


def _broadcast(w: TfliteWriting, o: Operator) -> Tensor:
    """Merges neighbouring axes along which the same operands repeat."""
    operands, shape = _operands(o), o.outputs[0].shape
    sizes = [[1] * (len(shape) - len(x.shape)) + list(x.shape) for x in operands]
    long = (axis for axis, size in enumerate(shape) if size != 1)
    runs = [list(run) for _, run in itertools.groupby(long, lambda a: [s[a] == 1 for s in sizes])]
    _check_axes(len(runs), w.target.most_axes)
    *merged, whole = ([math.prod(s[a] for a in run) for run in runs] for s in (*sizes, shape))
    inputs = [_reshaped(w, x, own) for x, own in zip(operands, merged, strict=True)]
    return w.reshape(_like(w, o, inputs, whole), shape)


def _transpose(w: TfliteWriting, o: Operator) -> Tensor:
    """Merges the axes that stay neighbours."""
    x, order = _operands(o)
    long = [axis for axis, size in enumerate(x.shape) if size != 1]
    moved = [long.index(axis) for axis in _numbers(order) if axis in long]
    runs = [run.tolist() for run in np.split(moved, np.flatnonzero(np.diff(moved) != 1) + 1)]
    _check_axes(len(runs), w.target.most_axes, spare=1)
    before, after = (
        [math.prod(x.shape[long[a]] for a in r) for r in s] for s in (sorted(runs), runs)
    )
    y = _like(w, o, [_reshaped(w, x, before), ints([sorted(runs).index(r) for r in runs])], after)
    return w.reshape(y, o.outputs[0].shape)


def _strided_slice(w: TfliteWriting, o: Operator) -> Tensor:
    """One axis at a time, with those before it and those after it merged."""
    x, *bounds = _operands(o)
    for axis, (start, stop, step) in enumerate(zip(*map(_numbers, bounds), strict=True)):
        if (kept := range(start, stop, step)) != range(x.shape[axis]):
            ahead, behind = x.shape[:axis], x.shape[axis + 1 :]
            rows, depth = math.prod(ahead), math.prod(behind)
            cut = map(ints, ([0, start, 0], [rows, stop, depth], [1, step, 1]))
            x = _reshaped(w, x, [rows, x.shape[axis], depth])
            x = w.move(o.kind, x, [rows, len(kept), depth], *cut, end_mask=2 * (stop < 0))
            x = w.reshape(x, [*ahead, len(kept), *behind])
    return x


def _cast(w: TfliteWriting, o: Operator) -> Tensor:
    x, dtype = _operands(o)[0], o.outputs[0].dtype
    if x.dtype == np.bool_ and w.target.has("CAST", dtype.name):
        y = w.op("SELECT_V2", [x, *(constant(np.array(n, FLOAT)) for n in (1, 0))], x.shape)
        return w.cast(y, dtype)
    if dtype == np.bool_ and w.target.has("NOT_EQUAL", x.dtype.name):
        return w.op("NOT_EQUAL", [x, constant(np.zeros((), x.dtype))], x.shape, None, dtype)
    raise UnwritableError(f"there is no such operator from {x.dtype} to {dtype}")


def _by_formula(w: TfliteWriting, o: Operator) -> Tensor:
    (x, *others), shape = _operands(o), o.outputs[0].shape

    def f(kind: str, *operands: Tensor | float) -> Tensor:
        tensors = [t if isinstance(t, Tensor) else constant(np.array(t, FLOAT)) for t in operands]
        return w.op(kind, tensors, x.shape)

    match o.kind if x.dtype == FLOAT else None:
        case "GELU":
            inside = f("MINIMUM", f("MAXIMUM", x, -_GELU_REACH), _GELU_REACH)
            square, (y, *lower) = f("MUL", inside, inside), _gelu_series(o.options["approximate"])
            for term in lower:
                y = f("ADD", f("MUL", square, y), term)
            return f("MUL", x, f("LOGISTIC", f("MUL", inside, y)))
        case "POW" if (powers := others[0].data) is not None and powers.size == 1:
            power = powers.item()
            if power % 1:
                return f("SQRT", x) if power == 0.5 else f("EXP", f("MUL", f("LOG", x), power))
            if 0 < abs(power) <= _HIGHEST_POWER:
                y = x
                for _ in range(int(abs(power)) - 1):
                    y = f("MUL", y, x)
                return y if power > 0 else f("DIV", 1, y)
        case "REDUCE_MIN":
            highest = w.op("REDUCE_MAX", [f("NEG", x), *others], shape, **o.options)
            return w.op("NEG", [highest], shape)
    raise UnwritableError(f"there is no such operator for {x.dtype}")


def _gelu_series(by_tanh: bool) -> list[float]:
    """The polynomial p, highest term first, for which GELU is x * logistic(x * p(x^2))."""
    if by_tanh:
        return [term * math.sqrt(8 / math.pi) for term in (0.044715, 1)]
    x = np.linspace(0.01, _GELU_REACH, 100)
    below, above = log_ndtr(x), log_ndtr(-x)
    return np.polyfit(x**2, (below - above) / x, 4, w=x * np.exp((below + above) / 2)).tolist()
