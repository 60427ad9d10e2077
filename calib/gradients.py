"""The gradient rules: from the gradient at a node's output to that at one of its inputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from scipy.special import expit

from ..runtime.graph.nodes import attribute, name_of
from ..runtime.graph.norms import NORM_OPSETS, Norm
from ..runtime.graph.operators import Trait, has_trait, row_of
from ..runtime.graph.windows import Window
from ..runtime.ops.cut import DepthToSpace, SpaceToDepth
from . import _measure
from .patches import conv_gradient, patches_of, runs_of
from .tensors import Tensors, array_of, dense


class Backward(NamedTuple):
    """A node, which of its inputs is asked about, and the gradients at its outputs."""

    node: ir.Node
    position: int
    arrived: Tensors
    tensors: Tensors

    @property
    def g(self) -> np.ndarray:
        return self.arrived[name_of(self.node.outputs[0])]

    def input(self, position: int) -> np.ndarray:
        return array_of(self.node.inputs[position], self.tensors)

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and self.node.inputs[position] is not None

    def attribute(self, name: str, default: float) -> float:
        return attribute(self.node, name, default)

    @property
    def x(self) -> np.ndarray:
        return self.input(self.position)

    @property
    def y(self) -> np.ndarray:
        return array_of(self.node.outputs[0], self.tensors)


Rule = Callable[[Backward], np.ndarray | None]


def _conv(s: Backward) -> np.ndarray | None:
    if s.position:
        return None
    x, w, groups = s.x, s.input(1), int(s.attribute("group", 1))
    taps = Window.of(s.node, w.shape[2:]).over(x.shape[2:], s.g.shape[2:])
    return conv_gradient(taps, w.reshape(groups, len(w) // groups, -1), s.g)


def _conv_transpose(s: Backward) -> np.ndarray | None:
    if s.position:
        return None
    x, w, groups = s.x, s.input(1), int(s.attribute("group", 1))
    taps = Window.of(s.node, w.shape[2:]).over(s.g.shape[2:], x.shape[2:])
    rows = w.reshape(groups, len(w) // groups, -1)
    result = np.empty((len(x), *rows.shape[:2], math.prod(x.shape[2:])), np.float32)
    for image, own in zip(s.g, result, strict=True):
        for places, patches in patches_of(taps, image):
            own[:, :, places] = rows @ patches.reshape(groups, rows.shape[2], -1)
    return result.reshape(x.shape)


def _product(s: Backward) -> np.ndarray | None:
    if s.position == 2:
        return _summed_to(s.g, s.x.shape)
    other = s.input(1 - s.position)
    if min(other.ndim, s.x.ndim) < 2:
        return None
    flipped = s.attribute("transA", 0), s.attribute("transB", 0)
    other = other if flipped[1 - s.position] else other.swapaxes(-1, -2)
    result = (other @ s.g if s.position else s.g @ other) * s.attribute("alpha", 1.0)
    return _summed_to(result.swapaxes(-1, -2) if flipped[s.position] else result, s.x.shape)


def _pool(s: Backward) -> np.ndarray:
    x, y = s.x, s.y
    taps = Window.of(s.node, attribute(s.node, "kernel_shape")).over(x.shape[2:], y.shape[2:])
    if s.node.op_type == "AveragePool":
        count = math.prod(taps.kernel)
        return conv_gradient(taps, np.full((x.shape[1], 1, count), 1 / count, np.float32), s.g)
    maps = [dense(array.reshape(*x.shape[:2], -1)) for array in (x, y, s.g)]
    result = np.zeros_like(maps[0])
    _measure.add_max_pool_gradient(
        maps[0], maps[1], maps[2], runs_of(taps), taps.strides[-1], result
    )
    return result.reshape(x.shape)


def _global_maximum(s: Backward) -> np.ndarray:
    result = np.zeros((*s.x.shape[:2], math.prod(s.x.shape[2:])), np.float32)
    first = s.x.reshape(result.shape).argmax(axis=2, keepdims=True)
    np.put_along_axis(result, first, s.g.reshape(first.shape), axis=2)
    return result.reshape(s.x.shape)


def _blocks(inverse: type[DepthToSpace | SpaceToDepth]) -> Rule:
    """Each of the two operators undoes the other, in the same mode."""

    def rule(s: Backward) -> np.ndarray:
        block, is_crd = attribute(s.node, "blocksize"), attribute(s.node, "mode") == "CRD"
        return inverse("", (), "", block, is_crd).arrange(s.g)

    return rule


def _mean(s: Backward) -> np.ndarray:
    x, shape = s.x, s.g.shape
    if s.g.ndim != x.ndim:
        axes = s.input(1) if s.has(1) else attribute(s.node, "axes", range(x.ndim))
        shape = np.expand_dims(s.g, tuple(int(axis) % x.ndim for axis in axes)).shape
    return np.broadcast_to(s.g.reshape(shape) * np.float32(s.g.size / x.size), x.shape)


def _concat(s: Backward) -> np.ndarray:
    axis = int(s.attribute("axis", 0))
    start = sum(s.input(earlier).shape[axis] for earlier in range(s.position))
    return np.split(s.g, [start, start + s.x.shape[axis]], axis)[1]


def _split(s: Backward) -> np.ndarray | None:
    names = [name_of(value) for value in s.node.outputs]
    if not all(name in s.tensors for name in names):
        return None
    parts = [s.arrived[n] if n in s.arrived else np.zeros_like(s.tensors[n]) for n in names]
    return np.concatenate(parts, int(s.attribute("axis", 0)))


def _slice(s: Backward) -> np.ndarray:
    starts, ends = s.input(1).tolist(), s.input(2).tolist()
    axes = s.input(3) if s.has(3) else range(len(starts))
    strides = s.input(4) if s.has(4) else [1] * len(starts)
    result = np.zeros(s.x.shape, np.float32)
    index = [slice(None)] * result.ndim
    for axis, *part in zip(axes, starts, ends, strides, strict=True):
        index[axis] = slice(*part)
    result[tuple(index)] = s.g
    return result


def _gather(s: Backward) -> np.ndarray:
    result, axis = np.zeros(s.x.shape, np.float32), int(s.attribute("axis", 0)) % s.x.ndim
    places = np.arange(result.size).reshape(result.shape).take(s.input(1), axis)
    np.add.at(result.reshape(-1), places, s.g)
    return result


def _pad(s: Backward) -> np.ndarray | None:
    pads = s.input(1).reshape(2, -1)
    if s.has(3) or (pads < 0).any():
        return None
    return s.g[tuple(slice(at, at + size) for at, size in zip(pads[0], s.x.shape, strict=True))]


def _resize(s: Backward) -> np.ndarray:
    """As for nearest-neighbour resizing, which is close enough for the other modes."""
    result = s.g
    for axis, size in enumerate(s.x.shape):
        if (resized := result.shape[axis]) != size:
            result = _summed_back(result, axis, np.arange(resized) * size // resized, size)
    return result


def _summed_back(g: np.ndarray, axis: int, sources: np.ndarray, size: int) -> np.ndarray:
    """Adds each entry along `axis` to its place in `sources`, which do not fall."""
    result = np.zeros((*g.shape[:axis], size, *g.shape[axis + 1 :]), np.float32)
    before, (times, rest) = (slice(None),) * axis, divmod(len(sources), size)
    turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
    for turn in range(turns.max() + 1):
        if rest:
            result[*before, sources[turns == turn]] += g[*before, turns == turn]
        else:
            result += g[*before, turn::times]
    return result


def _softmax(s: Backward) -> np.ndarray:
    axis = int(s.attribute("axis", -1))
    return s.y * (s.g - (s.g * s.y).sum(axis=axis, keepdims=True))


def _norm(s: Backward) -> np.ndarray | None:
    if s.position or (norm := Norm.of(s.node)) is None:
        return None
    x, g = norm.lines(s.x), norm.lines(s.g * norm.affine(s.x.ndim)[0])
    if norm.centres:
        x, g = x - x.mean(axis=1, keepdims=True), g - g.mean(axis=1, keepdims=True)
    variance = np.square(x).mean(axis=1, keepdims=True) + np.float32(norm.epsilon)
    along = (g * x).mean(axis=1, keepdims=True) / variance
    return ((g - x * along) / np.sqrt(variance)).reshape(s.x.shape)


def _gelu_slope(s: Backward) -> np.ndarray:
    """With tanh for the normal distribution function, which is ten times as quick."""
    x, squares = s.x, np.square(s.x)
    below = 0.5 + 0.5 * np.tanh(x * (0.79788 + 0.035677 * squares))
    return below + x * np.exp(-0.5 * squares.clip(max=100)) / math.sqrt(2 * math.pi)


def _clip_slope(s: Backward) -> np.ndarray:
    low, high = s.input(1) if s.has(1) else -np.inf, s.input(2) if s.has(2) else np.inf
    return (low < s.y) & (s.y < high)


def _summed_to(g: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Undoes broadcasting."""
    if g.shape == shape:
        return g
    aligned = (1,) * (g.ndim - len(shape)) + shape
    return g.sum(axis=tuple(i for i, size in enumerate(aligned) if size == 1)).reshape(shape)


def _slope(derivative: Callable[[Backward], np.ndarray | float]) -> Rule:
    return lambda s: _summed_to(s.g * derivative(s), s.x.shape)


def _slope_of_formula(s: Backward) -> np.ndarray:
    """By central differences, so that a new activation function needs no rule of its own."""
    formula, step = row_of(s.node).formula, np.maximum(np.abs(s.x), 1) / 256
    assert formula is not None
    return (formula(s.node, s.x + step) - formula(s.node, s.x - step)) / (2 * step)


def _reshape(s: Backward) -> np.ndarray:
    return s.g.reshape(s.x.shape)


# These read their output alone, so the forward pass need not keep their input.
CLAMPS = ("Relu", "Clip")

RULES: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _product,
    "MatMul": _product,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "GlobalAveragePool": _mean,
    "ReduceMean": _mean,
    "GlobalMaxPool": _global_maximum,
    "DepthToSpace": _blocks(SpaceToDepth),
    "SpaceToDepth": _blocks(DepthToSpace),
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "Softmax": _softmax,
    **dict.fromkeys(NORM_OPSETS, _norm),
    "Transpose": lambda s: s.g.transpose(
        np.argsort(attribute(s.node, "perm", range(s.g.ndim)[::-1]))
    ),
    "Relu": lambda s: s.g * (s.y > 0),
    "Clip": lambda s: s.g * _clip_slope(s),
    "Add": lambda s: _summed_to(s.g, s.x.shape),
    "Sub": _slope(lambda s: -1 if s.position else 1),
    "Mul": _slope(lambda s: s.input(1 - s.position)),
    "Div": _slope(lambda s: -s.y / s.x if s.position else 1 / s.input(1)),
    "Max": _slope(lambda s: s.x == s.y),
    "Min": _slope(lambda s: s.x == s.y),
    "Neg": _slope(lambda s: -1),
    "Abs": _slope(lambda s: np.sign(s.x)),
    "Exp": _slope(lambda s: s.y),
    "Erf": _slope(lambda s: np.exp(-s.x * s.x) * (2 / math.sqrt(math.pi))),
    "Tanh": _slope(lambda s: 1 - s.y * s.y),
    "Sigmoid": _slope(lambda s: s.y * (1 - s.y)),
    "Softplus": _slope(lambda s: expit(s.x)),
    "Gelu": _slope(_gelu_slope),
    "HardSigmoid": _slope(lambda s: ((s.y > 0) & (s.y < 1)) * s.attribute("alpha", 0.2)),
    "HardSwish": _slope(lambda s: np.where(s.x < 3, (s.x > -3) * (s.x / 3 + 0.5), 1)),
    "LeakyRelu": _slope(lambda s: np.where(s.x > 0, 1, s.attribute("alpha", 0.01))),
    "PRelu": lambda s: None if s.position else s.g * np.where(s.x > 0, 1, s.input(1)),
}


def rule_for(node: ir.Node) -> Rule | None:
    if has_trait(node, Trait.RESHAPING | Trait.CASTING):
        return _reshape
    has_formula = has_trait(node, Trait.UNARY) and row_of(node).formula
    fallback = _slope(_slope_of_formula) if has_formula else None
    return None if node.domain else RULES.get(node.op_type, fallback)
