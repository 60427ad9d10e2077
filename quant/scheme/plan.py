"""From statistics to a plan: an encoding for every rounded tensor and integers for every layer."""

import copy
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...calib.ranges import choose_range
from ...calib.statistics import Statistics
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import attribute, is_op, name_of
from ...runtime.graph.qdq import is_wide
from .equalise import (
    Factors,
    Ranges,
    cross_gates,
    equalise,
    equalised_weights,
    range_costs,
    ranges_by_effect,
)
from .gates import Gate, without_source_factors
from .imposed import share_concat_encodings
from .partition import Partition
from .placement import zero_code_of
from .range_cost import RangeCost
from .rounding import RoundedWeights, round_by_covariance, round_to_nearest, smallest_scales
from .sharing import sharing_weights
from .widening import widened, worth_widening


@dataclass(frozen=True)
class Recipe:
    """The optional steps that a plan takes."""

    feedback: bool = False
    ranges_by_effect: bool = False
    equalise: bool = False
    gates: bool = False
    search: float = 1  # how much work goes into trying weight scales
    wide: frozenset[str] = frozenset()  # the activations that get 16 bits


@dataclass(frozen=True)
class Plan:
    """Each channel of a tensor in `factors` is stored divided by its factor."""

    encodings: dict[str, Encoding]
    layers: dict[ir.Node, RoundedWeights]
    factors: Factors
    gates: Sequence[Gate] = ()  # those that the factors cross

    @property
    def wide(self) -> list[str]:
        return [name for name, encoding in self.encodings.items() if is_wide(encoding)]


@dataclass
class Planner:
    """Makes plans for several recipes from one set of statistics."""

    parts: Partition
    statistics: Statistics
    imposed: Mapping[str, Encoding]
    method: str = "minmax"
    threads: int = 1
    stream: frozenset[str] = frozenset()  # the activations that have 16 bits in every plan
    # Each layer's last rounding and its inputs, cached because a repair changes only a few layers.
    rounded: dict[str, tuple[Hashable, list[RoundedWeights]]] = field(default_factory=dict)

    @functools.cached_property
    def _costs(self) -> dict[str, RangeCost]:
        costs = range_costs(self.parts, self.statistics, self.stream)
        return {name: cost for name, cost in costs.items() if name not in self.imposed}

    @functools.cached_property
    def _by_effect(self) -> Ranges:
        return ranges_by_effect(self.parts, self._costs)

    @functools.cached_property
    def _equalised(self) -> Ranges:
        return equalise(self.parts, self.statistics, self._costs, self._by_effect)

    @functools.cached_property
    def _across_gates(self) -> Ranges:
        return cross_gates(
            self.parts, self.statistics, self._costs, self._by_effect, self._equalised
        )

    def _ranges(self, recipe: Recipe) -> Ranges:
        if recipe.equalise:
            return self._across_gates if recipe.gates else self._equalised
        return self._by_effect if recipe.ranges_by_effect else Ranges({}, {}, {})

    def worth_widening(self, recipe: Recipe) -> frozenset[str]:
        return worth_widening(self.parts, self._ranges(recipe))

    def plan(self, recipe: Recipe) -> Plan:
        ranges, wide = self._ranges(recipe), (recipe.wide | self.stream) - self.imposed.keys()
        if ungated := [group for group in ranges.gated_groups if group <= wide]:
            ranges = ranges.without_factors(set().union(*ungated), self.parts, self._by_effect)
        factors = ranges.factors
        if self.parts.profile.only_layer_inputs:
            factors = without_source_factors(factors, ranges.gates, self.parts)
        encodings = {
            name: ranges.encodings.get(name) or self._by_own_values(name, activation.ceiling)
            for name, activation in self.parts.activations.items()
        } | dict(self.imposed)
        share_concat_encodings(self.parts, encodings, factors, self.stream.union(self.imposed))

        def rounded(group: Sequence[ir.Node]) -> Iterator[tuple[ir.Node, RoundedWeights]]:
            first, owners = group[0], (self.parts.owner_of[_source(layer)] for layer in group)
            scales = [float(encodings[owner].scale) for owner in owners]
            ends = (factors.get(value) for value in (_source(first), self.parts.result_of(first)))
            given = (recipe.feedback, recipe.search, *scales)
            given += tuple(None if end is None else end.tobytes() for end in ends)
            known = self.rounded.get(name_of(first))
            if known is None or known[0] != given:
                known = given, self._round(group, scales, factors, recipe)
                self.rounded[name_of(first)] = known
            return zip(group, known[1], strict=True)

        shared = sharing_weights(self.parts.layers)
        grouped = {layer for group in shared for layer in group}
        groups = shared + [[layer] for layer in self.parts.layers if layer not in grouped]
        with ThreadPoolExecutor(min(self.threads, 4)) as pool:  # each holds two covariances
            found = dict(itertools.chain.from_iterable(pool.map(rounded, groups)))
        layers = {layer: found[layer] for layer in self.parts.layers}
        for name in wide & encodings.keys():
            activation, cost = self.parts.activations[name], self._costs.get(name)
            own = factors.get(activation.value, np.ones(activation.channels))
            encodings[name] = (
                cost.wide_encoding(own) if cost else widened(encodings[name], activation.ceiling)
            )
        return Plan(encodings, layers, factors, ranges.gates)

    def _by_own_values(self, name: str, ceiling: float) -> Encoding:
        low, high = self.statistics.extremes[name].range
        if name not in self.stream and (histogram := self.statistics.histograms.get(name)):
            low, high = choose_range(self.method, histogram, (low, high))
        # Any range serves a tensor that was zero on every sample.
        high = high if low < high else min(1.0, ceiling)
        return Encoding.covering(low, high, zero_point=zero_code_of(name, self.parts))

    def _round(
        self,
        group: Sequence[ir.Node],
        input_scales: Sequence[float],
        factors: Factors,
        recipe: Recipe,
    ) -> list[RoundedWeights]:
        """The layers of a `group` have the same weights, and get the same codes."""
        each = [equalised_weights(layer, self.parts, factors) for layer in group]
        floor = np.max(list(map(smallest_scales, each, input_scales)), axis=0)
        names, pair_rule = [name_of(n.outputs[0]) for n in group], self.parts.profile.pair_rule
        groups, _, inputs, *kernel = each[0].filters.shape
        read = factors.get(_source(group[0]), np.ones(groups * inputs))
        per_weight = np.repeat(1 / read, math.prod(kernel)).reshape(groups, -1).astype(np.float32)
        means = [
            mean_patch(layer, self.statistics.means[name].value) * per_weight
            for layer, name in zip(group, names, strict=True)
        ]
        seen = [
            c for name in names if recipe.feedback and (c := self.statistics.covariances.get(name))
        ]
        one_scale = self.parts.profile.per_tensor_dense and is_op(group[0], "Gemm", "MatMul")
        if not seen:
            first = round_to_nearest(each[0], floor, means[0], pair_rule, one_scale)
        else:
            covariance = copy.deepcopy(seen[0]) if seen[1:] else seen[0]
            for other in seen[1:]:
                covariance.merge(other)
            first = round_by_covariance(
                each[0], floor, covariance, per_weight, recipe.search, pair_rule, one_scale
            )
        return [first] if len(group) == 1 else list(map(first.for_bias_of, each, means))


def mean_patch(layer: ir.Node, means: np.ndarray) -> np.ndarray:
    """From [input channel, tap] to what `Weights.rows` multiply on average: [group, weight]."""
    weights = Weights.of(layer)
    assert weights is not None
    if layer.op_type == "ConvTranspose":  # each output is reached by a share of the taps
        taps = math.prod(weights.filters.shape[3:])
        means = np.repeat(means, taps) / math.prod(attribute(layer, "strides", ()))
    return means.reshape(len(weights.filters), -1)


def _source(layer: ir.Node) -> ir.Value:
    assert layer.inputs[0] is not None
    return layer.inputs[0]
