"""Chooses ranges, and a factor per channel, by their cost at the model's output.

A tensor has one range, which most of its channels fill only in part. Dividing a channel by a
factor, and multiplying the weights that read it, gives it a range of its own at no cost in speed.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import name_of
from .pair_rule import WEIGHT_LIMIT
from .partition import Partition
from .range_cost import STEPS_PER_OCTAVE, RangeChoice, RangeCost, ratio
from .ties import FIXED, find_ties
from .widths import choose_widths, find_sums

Factors = dict[ir.Value, np.ndarray]
Encodings = dict[str, Encoding]

_SHIFTS = np.arange(-6 * STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE + 1)
_ROUNDS = 4
# Error-feedback rounding cancels most of the weights' rounding cost. About this share remains.
_UNEXPLAINED = 0.3


def range_costs(parts: Partition, statistics: Statistics) -> dict[str, RangeCost]:
    """For the activations that are not always zero and affect the output. Others get min-max."""
    costs = {}
    for name, activation in parts.activations.items():
        effect, extremes = statistics.effects.get(name), statistics.extremes[name]
        if effect is not None and effect.rounding.any() and extremes.magnitude > 0:
            costs[name] = RangeCost(effect, extremes, activation.ceiling, statistics.samples)
    return costs


def encodings_by_effect(parts: Partition, costs: Mapping[str, RangeCost]) -> Encodings:
    offers = {
        name: cost.offers(np.zeros(parts.activations[name].channels, np.intp))
        for name, cost in costs.items()
    }
    choices = choose_widths(offers, find_sums(parts, costs))
    return {name: costs[name].encoding(choice) for name, choice in choices.items()}


@dataclass(frozen=True)
class _WeightCost:
    """A layer's rounding cost. Its scales follow its largest weights, which the factors change."""

    factor_ids: np.ndarray  # [group, input]
    sizes: np.ndarray  # [group, output, input]: the largest weight over the taps
    variances: np.ndarray  # [group, input], summed over the taps
    sensitivity: np.ndarray  # [group, output]

    def slopes(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per input, a and b such that a factor f near `shifts` costs a f^2 + b / f^2."""
        factors = ratio(shifts[self.factor_ids])
        sizes = self.sizes * factors[:, None].astype(np.float32)
        largest = sizes.max(axis=2) + np.float32(1e-30)
        blame = np.square(np.square(sizes / largest[..., None]))  # a soft maximum
        scales = largest / np.float64(WEIGHT_LIMIT)
        per_variance = self.sensitivity * scales**2 * _UNEXPLAINED / 12
        per_output = per_variance * (self.variances / factors**2).sum(axis=1, keepdims=True)
        rising = np.einsum("go,goi->gi", per_output / (blame.sum(axis=2) + 1e-30), blame)
        return rising / factors**2, self.variances * per_variance.sum(axis=1, keepdims=True)


def equalise(
    parts: Partition, statistics: Statistics, costs: Mapping[str, RangeCost]
) -> tuple[Encodings, Factors]:
    """Alternates between choosing the encodings, given the factors, and the reverse."""
    ties, sums = find_ties(parts), find_sums(parts, costs)
    ids = {name: ties.factor_of[activation.value] for name, activation in parts.activations.items()}
    free = np.ones(ties.count, bool)
    free[FIXED] = False
    for name in parts.activations.keys() - costs.keys():
        free[ids[name]] = False
    layers = [_weight_cost(layer, parts, statistics, ties.factor_of) for layer in parts.layers]
    shifts = np.zeros(ties.count, np.intp)

    def best_choices() -> dict[str, RangeChoice]:
        return choose_widths({n: cost.offers(shifts[ids[n]]) for n, cost in costs.items()}, sums)

    for _ in range(_ROUNDS):
        choices = best_choices()
        rising, falling = np.zeros((2, ties.count))
        for layer in filter(None, layers):
            for total, part in zip((rising, falling), layer.slopes(shifts), strict=True):
                np.add.at(total, layer.factor_ids, part)
        table = np.outer(rising, ratio(2 * _SHIFTS)) + np.outer(falling, ratio(-2 * _SHIFTS))
        for name, cost in costs.items():
            np.add.at(table, ids[name], cost.of_shifts(choices[name], _SHIFTS))
        shifts = _SHIFTS[table.argmin(axis=1)] * free
    factors = {value: ratio(shifts[found]) for value, found in ties.factor_of.items()}
    encodings = {name: costs[name].encoding(choice) for name, choice in best_choices().items()}
    return encodings, {value: found for value, found in factors.items() if (found != 1).any()}


def _weight_cost(
    layer: ir.Node, parts: Partition, statistics: Statistics, factor_of: Factors
) -> _WeightCost | None:
    weights, source = Weights.of(layer), layer.inputs[0]
    covariance = statistics.covariances.get(name_of(layer.outputs[0]))
    effect = statistics.effects.get(name_of(parts.result_of(layer)))
    if weights is None or source is None or covariance is None or effect is None:
        return None
    groups, outputs, inputs = weights.filters.shape[:3]
    if inputs == 1 or not factor_of[source].any() or len(effect.rounding) != groups * outputs:
        return None
    return _WeightCost(
        factor_of[source].reshape(groups, inputs),
        np.abs(weights.filters).reshape(groups, outputs, inputs, -1).max(axis=3),
        covariance.variances().reshape(groups, inputs, -1).sum(axis=2) / statistics.samples,
        effect.rounding.reshape(groups, outputs),
    )


def equalised_weights(layer: ir.Node, parts: Partition, factors: Factors) -> Weights:
    """The weights that read and write tensors whose channels are divided by `factors`."""
    weights, source = Weights.of(layer), layer.inputs[0]
    assert weights is not None and source is not None
    written = factors.get(parts.result_of(layer))
    return weights.scaled(factors.get(source), None if written is None else 1 / written)
