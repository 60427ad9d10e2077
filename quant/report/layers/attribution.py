"""Measures how much each rounding in an INT8 file adds to the error of the model's outputs.

Each error is computed alone, on the float tensors, and carried to the outputs by a gradient.
One forward and one backward pass thus serve all layers.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ....calib.backward import backpropagate, tensors_for_backward
from ....calib.budget import MemoryBudget
from ....calib.losses import Objective
from ....calib.tasks import objective_of
from ....calib.tensors import Tensors
from ....datasets import Sample
from ....runtime import FloatExecutor
from ....runtime.graph.building import Builder
from ....runtime.graph.foreign import runnable
from ....runtime.graph.nodes import is_op, name_of
from .matching import Match, match_layers
from .rounded import RoundedTensor, RoundingTally, find_rounded

_BY_CHANCE = 2.5  # a mean of 12 squared normals is within this factor of 1, 96 times in 100


@dataclass
class Cost:
    """Two estimates of the squared error at the outputs that one rounding causes.

    `apart` assumes that the channels' errors are independent, and varies little. `together` sees
    errors that cancel or add up, but is noisy. `value` is `apart`, kept near `together`.
    """

    apart: float = 0
    together: float = 0

    @classmethod
    def of(cls, gradient: np.ndarray, error: np.ndarray) -> Self:
        gradient, error = np.atleast_2d(gradient, error)
        rows = (array.reshape(*error.shape[:2], -1) for array in (gradient, error))
        sums = np.vecdot(*rows).astype(np.float64)
        both = np.square(sums).sum(), np.square(sums.sum(axis=1)).sum()
        return cls(*np.nan_to_num(both, posinf=1e200).tolist())

    @property
    def value(self) -> float:
        return min(max(self.apart, self.together / _BY_CHANCE), self.together * _BY_CHANCE)


@dataclass
class Costs:
    """By the float graph's names."""

    weights: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))  # by layer
    tensors: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    roundings: dict[str, RoundingTally] = field(default_factory=dict)
    macs: dict[str, int] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        for ours, theirs in ((self.weights, other.weights), (self.tensors, other.tensors)):
            for name, cost in theirs.items():
                ours[name].apart += cost.apart
                ours[name].together += cost.together
        self.macs = other.macs | self.macs
        for name, rounding in other.roundings.items():
            if self.roundings.setdefault(name, rounding) is not rounding:
                self.roundings[name].merge(rounding)

    @property
    def total(self) -> float:
        return sum(cost.value for cost in (*self.weights.values(), *self.tensors.values()))


@dataclass(frozen=True)
class Attribution:
    matches: list[Match]
    unpaired: list[str]
    rounded: list[RoundedTensor]
    costs: Costs


def attribute_error(
    simplified: ir.Model,
    int8_model: ir.Model,
    samples: Sequence[Sample],
    threads: int,
    task: str | None = None,
) -> Attribution:
    """`simplified` is the float model."""
    model = runnable(simplified)
    matches, unpaired = match_layers(model, int8_model)
    rounded, costs = find_rounded(model, matches), Costs()
    if matches:
        budget = MemoryBudget(model, max(samples, key=lambda sample: sample.input_bytes))
        probe = _Probe(model, objective_of(model, samples, task), matches, rounded, budget.is_tight)
        at_once = min(threads, -(-2 * budget.at_once // 3))  # the errors take half as much again
        with threadpool_limits(1), ThreadPoolExecutor(at_once) as pool:
            for found in pool.map(probe.costs, range(len(samples)), samples):
                costs.merge(found)
    return Attribution(matches, unpaired, rounded, costs)


class _Probe:
    def __init__(
        self,
        model: ir.Model,
        objective: Objective,
        matches: Sequence[Match],
        rounded: Sequence[RoundedTensor],
        lean: bool,
    ) -> None:
        self._model, self._rounded = model, {tensor.name: tensor for tensor in rounded}
        self._matches = {name_of(match.node.outputs[0]): match for match in matches}
        self._objective = objective
        extended = model.clone()
        builder = Builder(extended.graph)
        copy_of = dict(zip(model.graph, extended.graph, strict=True))
        self._errors = {
            name: _add_error_layer(builder, copy_of[match.node], match)
            for name, match in self._matches.items()
        }
        inputs = set(map(name_of, model.graph.inputs))
        wanted = [*tensors_for_backward(model), *self._rounded, *self._errors.values()]
        computed = [name for name in dict.fromkeys(wanted) if name not in inputs]
        self._executor = FloatExecutor(extended, outputs=computed, lean=lean)

    def costs(self, index: int, sample: Sample) -> Costs:
        tensors, costs = dict(sample.inputs) | self._executor.run(sample.inputs), Costs()
        with np.errstate(all="ignore"):
            for name, gradient in backpropagate(
                self._model, self._objective, tensors, np.random.default_rng(index)
            ):
                self._charge(costs, name, gradient, tensors)
        return costs

    def _charge(self, costs: Costs, name: str, gradient: np.ndarray, tensors: Tensors) -> None:
        """Its errors are as large as the tensor, and are gone before the next gradient is made."""
        if match := self._matches.get(name):
            error, layer = tensors.pop(self._errors[name]), name_of(match.node)
            costs.macs[layer] = error.size * match.weights.rows.shape[2]
            if is_op(match.node, "MatMul"):
                costs.weights[layer] = Cost.of(gradient.T[None], error.T[None])
            else:
                costs.weights[layer] = Cost.of(gradient, error)
        if name in self._rounded and np.isfinite(tensors[name]).all():
            costs.roundings[name], error = RoundingTally.of(self._rounded[name], tensors[name])
            costs.tensors[name] = Cost.of(gradient, error)


def _add_error_layer(builder: Builder, layer: ir.Node, match: Match) -> str:
    """A twin of `layer` whose weights are the errors of the stored ones. Returns its output."""
    twin = builder.node(layer.op_type, layer.inputs[:2], f"{name_of(layer)}.error")
    twin.attributes.update(layer.attributes)
    name = name_of(twin.outputs[0])  # a MatMul's passes to the Add of its bias
    match.weight_error.store(twin, builder)
    return name
