"""What counts as an error in a model's outputs: as a figure, and as a probe for gradients."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from scipy.special import log_softmax, softmax

from ..runtime.nodes import name_of
from .nodes import Tensors

# Calibration images are often ones that the model is sure of. Softened, its answers on them
# still show which classes it would confuse on harder ones.
TEMPERATURE = 2.0
_SHAPE_ONLY = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Cast")
_TINY = 1e-30


class Output:
    """One floating-point output. Class scores are judged by KL, anything else by squared error."""

    def __init__(self, value: ir.Value) -> None:
        self.name = name_of(value)
        node = value.producer()
        while node is not None and node.op_type in _SHAPE_ONLY and node.inputs[0] is not None:
            node = node.inputs[0].producer()
        self._node = node
        self._made_by = "" if node is None else node.op_type

    def _is_class_scores(self, y: np.ndarray) -> bool:
        is_vector = y.ndim > 1 and y.size > len(y) and y.size == len(y) * max(y.shape[1:])
        return is_vector and self._made_by != "Sigmoid"

    def _energy(self, y: np.ndarray) -> float:
        """What an error is relative to. An empty mask must not make small errors look large."""
        is_probability = self._made_by in ("Sigmoid", "Softmax")
        return y.size / 4 if is_probability else float(np.square(y, dtype=np.float64).sum()) + _TINY

    def probe(self, tensors: Tensors, random: np.random.Generator) -> tuple[str, np.ndarray]:
        """A tensor and a random direction in it, along which the mean squared error is ours."""
        name, y = self.name, tensors[self.name]
        if not self._is_class_scores(y):
            return name, random.standard_normal(y.shape, np.float32) / self._energy(y) ** 0.5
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
            pairs = zip(wanted, got, strict=True)
            error = sum(np.square(a.astype(np.float64) - b).sum() for a, b in pairs)
            return float(error / sum(map(self._energy, wanted)))
        pairs = zip(map(self._log_scores, wanted), map(self._log_scores, got), strict=True)
        return float(np.mean([(np.exp(p) * (p - q)).sum(axis=1).mean() for p, q in pairs]))

    def _log_scores(self, y: np.ndarray) -> np.ndarray:
        scores = y.reshape(len(y), -1).astype(np.float64)
        logits = np.log(scores + _TINY) if self._made_by == "Softmax" else scores
        return log_softmax(logits / TEMPERATURE, axis=1)


def float_outputs(model: ir.Model) -> list[Output]:
    floats = [v for v in model.graph.outputs if v.dtype is None or v.dtype.is_floating_point()]
    return [Output(value) for value in floats]


def divergence(model: ir.Model, wanted: Sequence[Tensors], got: Sequence[Tensors]) -> float:
    """How far the outputs `got` are from those `wanted`, over all outputs and samples."""
    return sum(
        output.divergence([y[output.name] for y in wanted], [y[output.name] for y in got])
        for output in float_outputs(model)
    )
