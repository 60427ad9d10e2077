"""Calls of the float kernels, for what comes before the first integer layer or after the last.

Tensors keep ONNX's order of axes.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.float_runner import FloatRunner
from ....runtime.graph.nodes import attribute, name_of, operand
from ....runtime.graph.norms import NORM_OPSETS, Norm
from ....runtime.graph.operators import Trait, operators_with
from ....runtime.graph.windows import Window
from ....runtime.lowering.state import Lowering
from ....runtime.native_graph import Shape
from ....runtime.ops.resize import ASPECT_POLICIES, COORDINATES, Sampling, neighbours
from ....runtime.segments import FloatSegment, reads
from .listing import Buffer, Calls, around, window
from .moves import rearranged

# erfc(z) is this polynomial in 1 / (1 + step * z), times exp(-z^2): Abramowitz and Stegun, 7.1.26.
_ERFC_STEP = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class FloatTensor(NamedTuple):
    """A float tensor that depends on the model's input."""

    buffer: Buffer
    shape: Shape
    dtype: np.dtype = np.dtype(np.float32)  # the graph's; in C it is float


def compute(
    body: Calls, kernel: str, shape: Shape, *inputs: Buffer, **settings: Any
) -> FloatTensor:
    output = Buffer.of(np.float32, shape)
    body.add(kernel, *inputs, output, **settings)
    return FloatTensor(output, shape)


def moved(body: Calls, x: FloatTensor, arrange: Callable[[np.ndarray], np.ndarray]) -> FloatTensor:
    numbers = arrange(np.arange(x.buffer.size).reshape(x.shape))
    return FloatTensor(rearranged(body, [x.buffer], numbers), numbers.shape)


def blended(body: Calls, x: FloatTensor, places: list[np.ndarray]) -> FloatTensor:
    """A linear resize. `places` says for each axis where in the input each output lies."""
    for axis, at in reversed(list(enumerate(places))):
        if not np.array_equal(at, np.arange(x.shape[axis])):
            pairs, weights = neighbours(at, x.shape[axis])
            shape = (*x.shape[:axis], len(at), *x.shape[axis + 1 :])
            settings = {"axis": around(x.shape, axis), "pairs": pairs.astype(np.int32)}
            settings |= {"weights": weights, "outputs": len(at)}
            x = compute(body, "float_blend", shape, x.buffer, **settings)
    return x


class Section:
    """Adds a float segment's calls, and its results to `tensors`."""

    def __init__(self, body: Calls, lowering: Lowering, tensors: dict[str, FloatTensor]) -> None:
        self.body, self.lowering, self.tensors = body, lowering, tensors
        self.arrays: dict[str, np.ndarray] = {}  # the constants' values, and the others' shapes

    def add(self, segment: FloatSegment) -> None:
        nodes, varying = [], set(segment.inputs)
        for node in segment.nodes:
            if node.op_type != "Shape" and not varying.isdisjoint(reads(node)):
                _require(node, node.domain == "" and node.op_type in OPERATORS, "")
                varying.update(map(name_of, node.outputs))
                nodes.append(node)
        given = {name: self.tensors[name] for name in segment.inputs}
        self.arrays = {name: np.zeros(x.shape, x.dtype) for name, x in given.items()}
        self.arrays |= self.run(segment.nodes, self.arrays) if segment.nodes else {}
        for node in nodes:
            self.body.layer = name_of(node)
            inputs = [v for v in node.inputs if v and name_of(v) in varying]
            checked = node.outputs if node.op_type == "Cast" else [*inputs, *node.outputs]
            _require(node, all(self.array(v).dtype.kind == "f" for v in checked), " on integers")
            result = OPERATORS[node.op_type](self, node)
            results = [result] if isinstance(result, FloatTensor) else result
            for value, tensor in zip(node.outputs, results, strict=True):
                self.tensors[name_of(value)] = tensor._replace(shape=self.array(value).shape)
        for name in segment.outputs:
            self.tensors[name] = self.tensor(self.lowering.values[name])

    def run(
        self, nodes: tuple[ir.Node, ...], inputs: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        outputs = tuple(value.name for node in nodes for value in node.outputs if value.name)
        runner = FloatRunner(FloatSegment(tuple(inputs), outputs, nodes), self.lowering, threads=1)
        return runner.run(inputs)

    def array(self, value: ir.Value | None) -> np.ndarray:
        assert value is not None
        stored = value.const_value
        return self.arrays[name_of(value)] if stored is None else stored.numpy()

    def tensor(self, value: ir.Value | None) -> FloatTensor:
        assert value is not None
        if found := self.tensors.get(name_of(value)):
            return found
        return _held(self.array(value))

    def constant(self, node: ir.Node, index: int, default: Any = ()) -> np.ndarray:
        if (value := operand(node, index)) is None:
            return np.asarray(default)
        _require(node, name_of(value) not in self.tensors, f" with a computed operand {index}")
        return self.array(value)

    def shape(self, node: ir.Node) -> Shape:
        return self.array(node.outputs[0]).shape


def _require(node: ir.Node, holds: object, form: str) -> None:
    if not holds:
        raise ModelError(
            f"node '{name_of(node)}' stays in float, and C has no float {node.op_type}{form}. "
            "Cut the model before it (onnx.utils.extract_model), and do the rest in your program."
        )


def _move(section: Section, node: ir.Node) -> list[FloatTensor]:
    """Runs the node on its elements' indices to learn where each goes. Index 0 is a Pad's zero."""
    data = {"Concat": node.inputs, "Pad": node.inputs[:3:2]}.get(node.op_type, node.inputs[:1])
    inputs = {name_of(v): section.array(v) for v in node.inputs if v and v.const_value is None}
    sources, count = [Buffer.holding(np.zeros(1, np.float32))], 1
    for value in dict.fromkeys(filter(None, data)):
        x = section.tensor(value)
        numbers = np.arange(count, count := count + x.buffer.size, dtype=np.float32)
        inputs[name_of(value)] = numbers.reshape(x.shape)
        sources.append(x.buffer)
    _require(node, count <= 2**24, " of so many elements")
    return [
        FloatTensor(rearranged(section.body, sources, numbers.astype(np.int64)), numbers.shape)
        for numbers in section.run((node,), inputs).values()
    ]


def _mapped(body: Calls, function: str, x: FloatTensor, **settings: float) -> FloatTensor:
    fields = {"alpha": 1.0, "low": -math.inf, "high": math.inf} | settings
    return compute(
        body, "float_unary", x.shape, x.buffer, **fields, function=function, size=x.buffer.size
    )


def _unary(function: str, settings: Callable[..., dict[str, Any]] = lambda *_: {}) -> Callable:
    def add(section: Section, node: ir.Node) -> FloatTensor:
        x = section.tensor(node.inputs[0])
        return _mapped(section.body, function, x, **settings(section, node))

    return add


def _clip_settings(section: Section, node: ir.Node) -> dict[str, Any]:
    low, high = section.constant(node, 1, -math.inf), section.constant(node, 2, math.inf)
    return {"low": min(low.item(), high.item()), "high": high.item()}


def _hard_sigmoid_settings(_: Section, node: ir.Node) -> dict[str, Any]:
    line = {"alpha": attribute(node, "alpha", 0.2), "beta": attribute(node, "beta", 0.5)}
    return line | {"low": 0.0, "high": 1.0}


def _combined(body: Calls, operation: str, a: FloatTensor, b: FloatTensor) -> FloatTensor:
    shape = np.broadcast_shapes(a.shape, b.shape, (1,))
    views = (np.broadcast_to(np.empty(x.shape, np.int8), shape) for x in (a, b))
    axes = np.column_stack([shape, *(view.strides for view in views)]).astype(np.int32)
    settings = {"operation": operation, "size": math.prod(shape), "rank": len(axes), "axes": axes}
    return compute(body, "float_binary", shape, a.buffer, b.buffer, **settings)


def _binary(section: Section, node: ir.Node) -> FloatTensor:
    result, *others = map(section.tensor, node.inputs)
    for other in others:
        result = _combined(section.body, node.op_type.upper(), result, other)
    return result


def _square(section: Section, node: ir.Node) -> FloatTensor:
    _require(node, section.constant(node, 1).ravel().tolist() == [2], " but the square")
    x = section.tensor(node.inputs[0])
    return _combined(section.body, "MUL", x, x)


def _held(array: np.ndarray) -> FloatTensor:
    return FloatTensor(Buffer.holding(array.astype(np.float32, order="C")), array.shape)


def _norm(section: Section, node: ir.Node) -> FloatTensor:
    """Such as that of the model's input, in a first block whose norm comes before its layers."""
    body, x, norm = section.body, section.tensor(node.inputs[0]), Norm.of(node)
    _require(node, norm, " with these operands")
    assert norm is not None
    lines = FloatTensor(x.buffer, norm.lines(section.array(node.inputs[0])).shape)

    def mean(rows: FloatTensor) -> FloatTensor:
        settings = {"axis": around(rows.shape, 1), "factor": 1 / rows.shape[1]}
        shape = (rows.shape[0], 1)
        return compute(body, "float_reduce", shape, rows.buffer, takes_largest=False, **settings)

    if norm.centres:
        lines = _combined(body, "SUB", lines, mean(lines))
    variance = _mapped(body, "LINE", mean(_combined(body, "MUL", lines, lines)), beta=norm.epsilon)
    scores = _combined(body, "DIV", lines, _mapped(body, "SQRT", variance))._replace(shape=x.shape)
    gain, shift = map(_held, norm.affine(len(x.shape)))
    return _combined(body, "ADD", _combined(body, "MUL", scores, gain), shift)


def _gelu(section: Section, node: ir.Node) -> FloatTensor:
    x = section.tensor(node.inputs[0])
    mapped, times = partial(_mapped, section.body), partial(_combined, section.body, "MUL")
    if attribute(node, "approximate") == "tanh":
        slope = (8 / math.pi) ** 0.5
        cubic = times(x, mapped("LINE", times(x, x), alpha=0.044715 * slope, beta=slope))
        return times(x, mapped("SIGMOID", cubic))
    size = mapped("ABS", x)
    divisor = mapped("LINE", size, alpha=_ERFC_STEP * 0.5**0.5, beta=1.0)
    series = _held(np.array(_ERFC_TERMS[:1]))
    for term in (*_ERFC_TERMS[1:], 0.0):
        series = mapped("LINE", _combined(section.body, "DIV", series, divisor), beta=term)
    tail = times(series, mapped("EXP", mapped("LINE", times(x, x), alpha=-0.5)))
    lost = times(tail, mapped("LINE", size, alpha=0.5))
    return _combined(section.body, "SUB", mapped("LINE", x, low=0.0), lost)


def _softmax(section: Section, node: ir.Node) -> FloatTensor:
    x = section.tensor(node.inputs[0])
    settings = {"axis": around(x.shape, attribute(node, "axis", -1))}
    settings |= {"gives_logarithms": node.op_type == "LogSoftmax"}
    return compute(section.body, "float_softmax", x.shape, x.buffer, **settings)


def _reduce(section: Section, node: ir.Node) -> FloatTensor:
    x = section.tensor(node.inputs[0])
    axes = attribute(node, "axes") or section.constant(node, 1).tolist()
    if not axes and not attribute(node, "noop_with_empty_axes"):
        axes = range(2 * node.op_type.startswith("Global"), len(x.shape))
    is_mean = node.op_type in ("ReduceMean", "GlobalAveragePool")
    is_length = node.op_type == "ReduceL2"
    x = _combined(section.body, "MUL", x, x) if is_length else x
    for axis in axes:
        settings = {"axis": around(x.shape, axis), "takes_largest": "Max" in node.op_type}
        settings |= {"factor": 1 / x.shape[axis] if is_mean else 1.0}
        shape = (*x.shape[:axis], 1, *x.shape[axis:][1:])
        x = compute(section.body, "float_reduce", shape, x.buffer, **settings)
    return _mapped(section.body, "SQRT", x) if is_length else x


def _resize(section: Section, node: ir.Node) -> FloatTensor | list[FloatTensor]:
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel")
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    mode = attribute(node, "mode", "nearest")
    is_known = coordinates in COORDINATES and policy in ASPECT_POLICIES and mode != "cubic"
    _require(node, is_known and not attribute(node, "antialias"), " in this mode")
    scales, sizes = (tuple(section.constant(node, index).tolist()) for index in (2, 3))
    if mode == "nearest":
        return _move(section, node)
    x, axes = section.tensor(node.inputs[0]), tuple(attribute(node, "axes", ())) or None
    places = Sampling(scales, sizes, axes, coordinates, policy).places(x.shape)
    return blended(section.body, x, places)


def _layer(section: Section, node: ir.Node) -> FloatTensor:
    """A Conv, or a Gemm or MatMul, which runs as a Conv on images of a single pixel."""
    x, weights = section.tensor(node.inputs[0]), section.constant(node, 1)
    shape = section.shape(node)
    bias = section.constant(node, 2, 0) * attribute(node, "beta", 1)
    if node.op_type == "Conv":
        _require(node, weights.ndim <= 4, " in three dimensions")
        before, after = ((s[0], *(1, *s[2:])[-2:], s[1]) for s in (x.shape, shape))
        spans = Window.of(node, weights.shape[2:]).native_fields(x.shape)
    else:
        is_plain = weights.ndim == 2 and bias.size in (1, *bias.shape[-1:])
        _require(node, is_plain and not attribute(node, "transA"), " with these operands")
        rows = weights if attribute(node, "transB") else weights.T
        weights = rows * attribute(node, "alpha", 1)
        before, after = ((math.prod(s[:-1]), 1, 1, s[-1]) for s in (x.shape, shape))
        spans = [1, 1, 1, 0] * 2
    section.body.macs += math.prod(after[:3]) * weights.size
    settings = {"window": window(before, after, spans), "groups": attribute(node, "group", 1)}
    settings |= {"filters": len(weights), "weights": weights.astype(np.float32)}
    settings |= {"bias": np.broadcast_to(bias.ravel(), len(weights)).astype(np.float32)}
    return compute(section.body, "float_conv", shape, x.buffer, **settings)


_RENAMES = operators_with(Trait.RESHAPING | Trait.CASTING)
_MOVES = "Concat DepthToSpace Expand Gather Pad Slice SpaceToDepth Split Tile Transpose"
_REDUCTIONS = "GlobalAveragePool GlobalMaxPool ReduceL2 ReduceMax ReduceMean ReduceSum"

OPERATORS: dict[str, Callable[[Section, ir.Node], FloatTensor | list[FloatTensor]]] = {
    **dict.fromkeys(_RENAMES, lambda s, n: FloatTensor(s.tensor(n.inputs[0]).buffer, s.shape(n))),
    **dict.fromkeys(_MOVES.split(), _move),
    **dict.fromkeys(_REDUCTIONS.split(), _reduce),
    **dict.fromkeys(NORM_OPSETS, _norm),
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "PRelu", "Sub"), _binary),
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _layer),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **{name: _unary(name.upper()) for name in ("Abs", "Exp", "Log", "Sigmoid", "Sqrt", "Tanh")},
    "Clip": _unary("LINE", _clip_settings),
    "Gelu": _gelu,
    "HardSigmoid": _unary("LINE", _hard_sigmoid_settings),
    "HardSwish": _unary("HARD_SWISH"),
    "LeakyRelu": _unary("LEAKY", lambda _, node: {"alpha": attribute(node, "alpha", 0.01)}),
    "Neg": _unary("LINE", lambda *_: {"alpha": -1.0}),
    "Pow": _square,
    "Relu": _unary("LINE", lambda *_: {"low": 0.0}),
    "Resize": _resize,
}
