"""Chooses ranges, and a factor per channel, by their cost at the model's output.

A tensor has one range, which most of its channels fill only in part. Dividing a channel by a
factor, and multiplying the weights that read it, gives it a range of its own at no cost in speed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import name_of
from .gates import GATE_STEP, Gate, find_gates
from .pair_rule import WEIGHT_LIMIT
from .partition import Partition
from .placement import unrounded_activations, zero_code_of
from .range_cost import STEPS_PER_OCTAVE, RangeChoice, RangeCost, ratio
from .ties import FIXED, find_ties, tied_groups
from .widths import Sums, choose_widths, find_sums
from .work import gate_time, model_time

Factors = dict[ir.Value, np.ndarray]
Encodings = dict[str, Encoding]

_SHIFTS = np.arange(-6 * STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE + 1)
_ROUNDS = 4
_NEGLIGIBLE = 1e-6
# Error-feedback rounding cancels most of the weights' rounding cost. About this share remains.
_UNEXPLAINED = 0.3


def range_costs(
    parts: Partition, statistics: Statistics, skipped: Collection[str] = ()
) -> dict[str, RangeCost]:
    """For the activations that are not always zero and affect the output. Others get min-max."""
    costs, unrounded = {}, unrounded_activations(parts)
    for name, activation in parts.activations.items():
        effect, extremes = statistics.effects.get(name), statistics.extremes[name]
        if name not in skipped and effect and effect.rounding.any() and extremes.magnitude > 0:
            spread, samples = statistics.spreads[name], statistics.samples
            if name in unrounded:  # it still needs a cost, or no factor would pass through it
                rounding, clipping = _NEGLIGIBLE * effect.rounding, _NEGLIGIBLE * effect.clipping
                effect = replace(effect, rounding=rounding, clipping=clipping)
            ceiling, zero_code = activation.ceiling, zero_code_of(name, parts)
            costs[name] = RangeCost(effect, extremes, spread, ceiling, samples, zero_code)
    return costs


@dataclass(frozen=True)
class _WeightCost:
    """A layer's rounding cost. Its scales follow its largest weights, which the factors change."""

    source: str  # the activation that it reads
    factor_ids: np.ndarray  # [group, input]
    sizes: np.ndarray  # [group, output, input]: the largest weight over the taps
    variances: np.ndarray  # [group, input], summed over the taps
    sensitivity: np.ndarray  # [group, output]

    def cost(self, shifts: np.ndarray) -> float:
        return float((self.slopes(shifts)[1] / ratio(2 * shifts[self.factor_ids])).sum())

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


@dataclass(frozen=True)
class Ranges:
    """`costs` are what each activation is expected to cost at the output. Each of `groups` holds
    activations whose factors are tied."""

    encodings: Encodings
    factors: Factors
    costs: dict[str, float]
    groups: Sequence[set[str]] = ()
    gates: Sequence[Gate] = ()

    @property
    def gated_groups(self) -> list[set[str]]:
        results = {name_of(gate.result) for gate in self.gates}
        return [group for group in self.groups if group & results]

    def without_factors(self, names: set[str], parts: Partition, plain: "Ranges") -> "Ranges":
        """`names` are whole groups. They get the encodings of `plain`."""
        factors = {v: f for v, f in self.factors.items() if parts.owner_of[v] not in names}
        return replace(
            self,
            encodings=self.encodings | {name: plain.encodings[name] for name in names},
            factors=factors,
            gates=[gate for gate in self.gates if gate.source in factors],
        )


def ranges_by_effect(parts: Partition, costs: Mapping[str, RangeCost]) -> Ranges:
    shifts = {name: np.zeros(parts.activations[name].channels, np.intp) for name in costs}
    return _ranges(costs, shifts, find_sums(parts, costs))


def _choices(
    costs: Mapping[str, RangeCost], shifts: Mapping[str, np.ndarray], sums: Sums
) -> dict[str, RangeChoice]:
    return choose_widths({name: cost.offers(shifts[name]) for name, cost in costs.items()}, sums)


def _ranges(costs: Mapping[str, RangeCost], shifts: Mapping[str, np.ndarray], sums: Sums) -> Ranges:
    choices = _choices(costs, shifts, sums)
    encodings = {name: costs[name].encoding(choice) for name, choice in choices.items()}
    return Ranges(encodings, {}, {name: choice.cost for name, choice in choices.items()})


def equalise(
    parts: Partition,
    statistics: Statistics,
    costs: Mapping[str, RangeCost],
    plain: Ranges,
    gates: Sequence[Gate] = (),
) -> Ranges:
    """Alternates between choosing the encodings, given the factors, and the reverse. A group of
    tied activations keeps its factors only if it then costs less than it does in `plain`."""
    ties, sums = find_ties(parts, gates), find_sums(parts, costs)
    ids = {name: ties.factor_of[activation.value] for name, activation in parts.activations.items()}
    free = np.ones(ties.count, bool)
    free[FIXED] = False
    for name in parts.activations.keys() - costs.keys():
        free[ids[name]] = False
    layers = [
        cost
        for layer in parts.layers
        if (cost := _weight_cost(layer, parts, statistics, ties.factor_of))
    ]
    shifts = np.zeros(ties.count, np.intp)

    def by_name() -> dict[str, np.ndarray]:
        return {name: shifts[ids[name]] for name in costs}

    for _ in range(_ROUNDS):
        choices = _choices(costs, by_name(), sums)
        rising, falling = np.zeros((2, ties.count))
        for layer in layers:
            for total, part in zip((rising, falling), layer.slopes(shifts), strict=True):
                np.add.at(total, layer.factor_ids, part)
        table = np.outer(rising, ratio(2 * _SHIFTS)) + np.outer(falling, ratio(-2 * _SHIFTS))
        for name, cost in costs.items():
            np.add.at(table, ids[name], cost.of_shifts(choices[name], _SHIFTS))
        shifts = _SHIFTS[table.argmin(axis=1)] * free

    found = _ranges(costs, by_name(), sums)
    groups = tied_groups({name: ids[name][free[ids[name]]] for name in costs})
    gains = {name: plain.costs[name] - found.costs[name] for name in costs}
    for layer in (layer for layer in layers if layer.source in gains):
        gains[layer.source] += layer.cost(0 * shifts) - layer.cost(shifts)
    losing = (group for group in groups if sum(gains[name] for name in sorted(group)) < 0)
    if losers := set().union(*losing):
        shifts[np.concatenate([ids[name] for name in losers])] = 0
        found = _ranges(costs, by_name(), sums)
    factors = {value: ratio(shifts[i]) for value, i in ties.factor_of.items() if shifts[i].any()}
    return replace(
        found, factors=factors, groups=groups, gates=[g for g in gates if g.source in factors]
    )


def cross_gates(
    parts: Partition,
    statistics: Statistics,
    costs: Mapping[str, RangeCost],
    plain: Ranges,
    uncrossed: Ranges,
) -> Ranges:
    """Equalises across the gates that are worth their time. `uncrossed` crosses none."""
    gates = find_gates(parts)
    every = equalise(parts, statistics, costs, plain, gates)
    if parts.profile.only_layer_inputs:  # there a gate is a float Mul, fused with the function
        return every
    offers = []
    for group in every.groups:
        if inside := [gate for gate in every.gates if name_of(gate.result) in group]:
            gain = sum(uncrossed.costs[name] - every.costs[name] for name in sorted(group))
            gain -= sum(_own_cost(gate, statistics) for gate in inside)
            offers.append((gain, sum(map(gate_time, inside)), inside))
    # 1% more time must remove 1% of the loss, which grows with each gate that is left out.
    remaining, kept = sum(every.costs.values()), []
    whole = model_time(parts) + sum(map(gate_time, every.gates))
    for gain, time, inside in sorted(offers, key=lambda offer: offer[0] / offer[1]):
        if gain / remaining > time / whole:
            kept += inside
        else:
            remaining += max(gain, 0)
    if len(kept) == len(every.gates):
        return every
    return equalise(parts, statistics, costs, plain, kept) if kept else uncrossed


def _own_cost(gate: Gate, statistics: Statistics) -> float:
    """That of the roundings inside a gate. They multiply x, so small values feel them less."""
    name = name_of(gate.result)
    extremes = statistics.extremes[name]
    steps = GATE_STEP * np.maximum(extremes.high, -extremes.low).clip(max=3) / 3
    return float(statistics.effects[name].rounding @ steps**2 / 12)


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
        parts.owner_of[source],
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
