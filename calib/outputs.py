"""What counts as an error in a model's outputs: as a figure, and as a probe for gradients."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from scipy.special import log_softmax, softmax

from ..runtime.graph.nodes import attribute, made_by, name_of
from ..runtime.graph.operators import Trait
from ..runtime.graph.walks import producer_before
from .tensors import Tensors

# A model is often very sure of its calibration images. Softening its scores reveals which
# classes it would confuse on harder ones.
TEMPERATURE = 2.0
_TINY = 1e-30


class Output:
    """One floating-point output. Class scores are judged by KL, anything else by squared error.

    Each branch of a Concat counts the same, so that boxes in pixels do not drown their scores.
    """

    def __init__(self, value: ir.Value) -> None:
        self.name = name_of(value)
        self._node = node = producer_before(value, Trait.KEEPING_VALUES)
        self._made_by = "" if node is None else node.op_type
        self._branches = [Output(branch) for branch in joined_tensors(value)]
        self._axis = attribute(node, "axis", 0) if node and self._branches else 0
        self._shape = value.shape

    def _is_class_scores(self, y: np.ndarray) -> bool:
        is_vector = y.ndim > 1 and y.size > len(y) and y.size == len(y) * max(y.shape[1:])
        return is_vector and self._made_by != "Sigmoid" and not self._branches

    def _parts(self, y: np.ndarray, tensors: Tensors) -> list[tuple["Output", np.ndarray]]:
        """`y` by branch, if their sizes are fixed or `tensors` shows them, and else whole."""
        shapes = (tensors[b.name].shape if b.name in tensors else b._shape for b in self._branches)
        sizes = [None if shape is None else shape[self._axis] for shape in shapes]
        known = [size for size in sizes if isinstance(size, int)]
        if not sizes or len(known) < len(sizes) or sum(known) != y.shape[self._axis]:
            return [(self, y)]
        pieces = np.split(y, np.cumsum(known)[:-1], self._axis)
        return list(zip(self._branches, pieces, strict=True))

    def _energy(self, y: np.ndarray) -> float:
        """What an error is relative to. An empty mask must not make small errors look large."""
        if self._made_by in ("Sigmoid", "Softmax"):
            return y.size / 4 + _TINY
        return float(np.square(y, dtype=np.float64).sum()) + _TINY

    def probe(self, tensors: Tensors, random: np.random.Generator) -> tuple[str, np.ndarray]:
        """A tensor's name, and a random direction whose squared product with an error estimates
        `divergence`."""
        name, y = self.name, tensors[self.name]
        if not self._is_class_scores(y):
            parts = self._parts(y, tensors)
            directions = [
                random.standard_normal(part.shape, np.float32)
                / (len(parts) * own._energy(part)) ** 0.5
                for own, part in parts
            ]
            return name, np.concatenate(directions, self._axis) if parts[1:] else directions[0]
        if self._node is not None and self._made_by == "Softmax":
            name = name_of(self._node.inputs[0])
        logits = tensors[name].reshape(len(y), -1).astype(np.float64)
        p = softmax(logits / TEMPERATURE, axis=1)
        direction = np.sqrt(p) * random.standard_normal(p.shape)
        direction -= p * direction.sum(axis=1, keepdims=True)  # covariance diag(p) - p p^T
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + _TINY
        return name, direction.astype(np.float32).reshape(tensors[name].shape)

    def divergence(self, wanted: Sequence[np.ndarray], got: Sequence[np.ndarray]) -> float:
        if [y.shape for y in wanted] != [y.shape for y in got]:
            return 1.0  # a count of detections changed, say; no better than an output of zeros
        if not all(map(self._is_class_scores, wanted)):
            errors, energies = defaultdict(float), defaultdict(float)
            for a, b in zip(wanted, got, strict=True):
                for (own, x), (_, y) in zip(self._parts(a, {}), self._parts(b, {}), strict=True):
                    errors[own] += float(np.square(x.astype(np.float64) - y).sum())
                    energies[own] += own._energy(x)
            return float(np.mean([error / energies[own] for own, error in errors.items()]))
        pairs = zip(map(self._log_scores, wanted), map(self._log_scores, got), strict=True)
        return float(np.mean([(np.exp(p) * (p - q)).sum(axis=1).mean() for p, q in pairs]))

    def _log_scores(self, y: np.ndarray) -> np.ndarray:
        scores = y.reshape(len(y), -1).astype(np.float64)
        logits = np.log(scores + _TINY) if self._made_by == "Softmax" else scores
        return log_softmax(logits / TEMPERATURE, axis=1)


def joined_tensors(output: ir.Value) -> list[ir.Value]:
    """The branches of an output that is a Concat of computed tensors."""
    node = made_by(output, "Concat")
    joined = list(node.inputs) if node else []
    parts = [part for part in joined if part is not None and part.producer() is not None]
    return parts if len(parts) == len(joined) > 1 else []


def float_outputs(model: ir.Model) -> list[Output]:
    floats = [v for v in model.graph.outputs if v.dtype is None or v.dtype.is_floating_point()]
    return [Output(value) for value in floats]


def divergence(model: ir.Model, wanted: Sequence[Tensors], got: Sequence[Tensors]) -> float:
    """How far the outputs `got` are from those `wanted`, over all outputs and samples."""
    return sum(
        output.divergence([y[output.name] for y in wanted], [y[output.name] for y in got])
        for output in float_outputs(model)
    )
