"""What counts as an error in a model's outputs: as a figure, and as a probe for gradients.

A probe is a random direction along which the mean squared error is proportional to the figure.
docs/method.md lists the losses.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from .tensors import Tensors

# A model is often very sure of its calibration images. Softening its scores reveals which
# classes it would confuse on harder ones.
TEMPERATURE = 2.0
_TINY = 1e-30
_BOX_WEIGHT = 8  # an error of 1% of a box's size counts like 0.03 in a score's logit
_BACKGROUND_OBJECTS = 1
_LEAST_SCORE = 0.01  # errors in scores far below this change no detection


class Loss(ABC):
    kind: ClassVar[str]
    tolerable: ClassVar[float]  # below this figure, more than 8 bits are not worth their time

    @abstractmethod
    def probe(self, tensors: Tensors, random: np.random.Generator) -> Tensors:
        """A direction in each of the tensors that it watches."""

    @abstractmethod
    def error(self, wanted: Tensors, got: Tensors) -> float:
        """On one sample, whose outputs have the same shapes in both."""


@dataclass(frozen=True)
class ClassScores(Loss):
    """The squared error of the logits, each weighted by its say in the answer.

    `doubt` is the share of plain squared error, for a vector that may not be class scores.
    """

    kind = "classes"
    tolerable = 0.02
    name: str
    logits: str  # the input of its Softmax, or itself
    doubt: float = 0

    def probe(self, tensors: Tensors, random: np.random.Generator) -> Tensors:
        logits = tensors[self.logits].reshape(len(tensors[self.name]), -1).astype(np.float64)
        p = softmax(logits / TEMPERATURE, axis=1)
        direction = np.sqrt(p) * random.standard_normal(p.shape)
        direction -= p * direction.sum(axis=1, keepdims=True)  # covariance diag(p) - p p^T
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + _TINY
        if self.doubt:
            even = random.standard_normal(p.shape) * math.sqrt(self.doubt / p.shape[1])
            direction = math.sqrt(1 - self.doubt) * direction + even
        return {self.logits: direction.astype(np.float32).reshape(tensors[self.logits].shape)}

    def error(self, wanted: Tensors, got: Tensors) -> float:
        exact, rounded = (self._logits_in(outputs) for outputs in (wanted, got))
        p, gap = softmax(exact / TEMPERATURE, axis=1), rounded - exact
        centred = gap - (p * gap).sum(axis=1, keepdims=True)
        weighted = (p * centred**2).sum(axis=1) / ((p * (1 - p)).sum(axis=1) + 1e-12)
        return float((1 - self.doubt) * weighted.mean() + self.doubt * np.square(gap).mean())

    def _logits_in(self, outputs: Tensors) -> np.ndarray:
        scores = outputs[self.name].reshape(len(outputs[self.name]), -1).astype(np.float64)
        return scores if self.logits == self.name else np.log(scores + _TINY)


class _Weighted(Loss):
    """A sum of squared errors, with weights that depend on the float outputs alone."""

    @abstractmethod
    def weights(self, outputs: Tensors) -> Tensors:
        """For each output that it watches, an array that broadcasts to it."""

    def probe(self, tensors: Tensors, random: np.random.Generator) -> Tensors:
        return {
            name: random.standard_normal(tensors[name].shape, np.float32)
            * np.sqrt(weights).astype(np.float32)
            for name, weights in self.weights(tensors).items()
        }

    def error(self, wanted: Tensors, got: Tensors) -> float:
        total = 0.0
        for name, weights in self.weights(wanted).items():
            gaps = np.asarray(np.subtract(wanted[name], got[name], dtype=np.float64))
            gaps *= gaps
            gaps *= weights
            total += float(gaps.sum())
        return total


class Branch(NamedTuple):
    size: int | None  # along the Concat's axis; None for the whole output
    is_probability: bool


@dataclass(frozen=True)
class SquaredError(_Weighted):
    """The squared error relative to the energy. Each branch of a Concat counts the same."""

    kind = "values"
    tolerable = 1e-3
    name: str
    branches: tuple[Branch, ...]
    axis: int = 0

    def weights(self, outputs: Tensors) -> Tensors:
        y, sizes = outputs[self.name], [branch.size or 0 for branch in self.branches]
        if len(sizes) == 1 or sum(sizes) != y.shape[self.axis]:
            is_probability = all(branch.is_probability for branch in self.branches)
            return {self.name: np.asarray(1 / _energy(y, is_probability))}
        parts = zip(np.split(y, np.cumsum(sizes)[:-1], self.axis), self.branches, strict=True)
        each = [1 / (len(sizes) * _energy(part, branch.is_probability)) for part, branch in parts]
        return {
            self.name: np.moveaxis(np.array(np.repeat(each, sizes), ndmin=y.ndim), -1, self.axis)
        }


def _energy(y: np.ndarray, is_probability: bool) -> float:
    """That of probabilities is fixed, or an empty mask would make small errors look large."""
    return (y.size / 4 if is_probability else float(np.square(y, dtype=np.float64).sum())) + _TINY


@dataclass(frozen=True)
class Detections(_Weighted):
    """Rows of a box, then scores. A box's error counts relative to its size, and a row as much as
    it is likely to be an object.

    `names` are the outputs that hold the columns, in order, along `axis`.
    """

    kind = "detections"
    tolerable = 0.01
    names: tuple[str, ...]
    axis: int
    box_form: str  # "corners", "centre", or "offsets" from an anchor, which have no size to go by
    scores: tuple[int, ...]  # the columns that are probabilities of an object or of its class
    has_objectness: bool  # the first of those multiplies the others
    energies: tuple[float, ...] = field(default=(), compare=False)  # of the columns after the box

    def weights(self, outputs: Tensors) -> Tensors:
        parts = [np.moveaxis(outputs[name], self.axis, -1) for name in self.names]
        rows, scores = np.concatenate(parts, axis=-1), list(self.scores)
        p = rows[..., scores].clip(0, 1)
        gate = p[..., :1] if self.has_objectness else np.float32(1)
        likely = gate * p[..., self.has_objectness :].max(axis=-1, keepdims=True)
        # Other images have their objects elsewhere, so every row keeps some weight.
        stake = likely + _BACKGROUND_OBJECTS / rows.shape[-2]
        spread = np.square(rows[..., 4:]).mean(axis=-2, keepdims=True)
        spread = np.maximum(spread, self.energies or 0)
        spread = np.where(spread > 0, spread, 1).astype(np.float32)
        weights = np.concatenate([_BOX_WEIGHT * stake / self._sizes(rows) ** 2, stake / spread], -1)
        weights[..., scores] = gate / (p * (1 - p) + _LEAST_SCORE)
        if self.has_objectness:
            weights[..., scores[0]] = 1 / (p[..., 0] * (1 - p[..., 0]) + _LEAST_SCORE)
        weights /= stake.sum()
        pieces = np.split(weights, np.cumsum([part.shape[-1] for part in parts])[:-1], axis=-1)
        return {n: np.moveaxis(w, -1, self.axis) for n, w in zip(self.names, pieces, strict=True)}

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        """What the error of each of a box's four numbers is relative to."""
        if self.box_form == "offsets":
            return np.array([2, 2, 1, 1], np.float32)
        sides = rows[..., 2:4] - (rows[..., :2] if self.box_form == "corners" else 0)
        return np.tile(np.maximum(sides, np.abs(rows[..., :2]).max() / 100 + 1e-6), 2)


@dataclass(frozen=True)
class Objective:
    """A model's task, and the losses of its outputs. Unless `is_sure`, the task is a guess."""

    task: str
    is_sure: bool
    losses: tuple[Loss, ...]

    @property
    def kinds(self) -> str:
        """What the gradients of a given model depend on. "?" marks a loss with doubt."""
        return " ".join(loss.kind + "?" * bool(getattr(loss, "doubt", 0)) for loss in self.losses)

    @property
    def tolerable(self) -> float:
        return sum(loss.tolerable for loss in self.losses)

    def error(self, wanted: Tensors, got: Tensors) -> float:
        if any(wanted[name].shape != got[name].shape for name in got):
            return 1.0  # say a count of detections changed: scored like an output of zeros
        return sum(loss.error(wanted, got) for loss in self.losses)
