"""From statistics to a plan: an encoding for every rounded tensor and integers for every layer."""

import functools
import math
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...calib.ranges import choose_range
from ...calib.statistics import Statistics
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import attribute, name_of
from .equalise import (
    Encodings,
    Factors,
    encodings_by_effect,
    equalise,
    equalised_weights,
    range_costs,
)
from .imposed import share_concat_encodings
from .partition import Partition
from .range_cost import RangeCost
from .rounding import RoundedWeights, round_by_covariance, round_to_nearest, smallest_scales


@dataclass(frozen=True)
class Recipe:
    """The optional steps that a plan takes."""

    feedback: bool = False
    ranges_by_effect: bool = False
    equalise: bool = False
    search: float = 1  # how much work goes into trying weight scales


@dataclass(frozen=True)
class Plan:
    """Each channel of a tensor in `factors` is stored divided by its factor."""

    encodings: dict[str, Encoding]
    layers: dict[ir.Node, RoundedWeights]
    factors: Factors


@dataclass
class Planner:
    """Makes plans for several recipes from one set of statistics."""

    parts: Partition
    statistics: Statistics
    imposed: Mapping[str, Encoding]
    method: str = "minmax"
    threads: int = 1
    # Each layer's last rounding and its inputs, cached because a repair changes only a few layers.
    rounded: dict[str, tuple[Hashable, RoundedWeights]] = field(default_factory=dict)

    @functools.cached_property
    def _costs(self) -> dict[str, RangeCost]:
        costs = range_costs(self.parts, self.statistics)
        return {name: cost for name, cost in costs.items() if name not in self.imposed}

    def plan(self, recipe: Recipe) -> Plan:
        encodings: Encodings = {}
        factors: Factors = {}
        if recipe.equalise:
            encodings, factors = equalise(self.parts, self.statistics, self._costs)
        elif recipe.ranges_by_effect:
            encodings = encodings_by_effect(self.parts, self._costs)
        encodings = {
            name: encodings.get(name) or self._by_own_values(name, activation.ceiling)
            for name, activation in self.parts.activations.items()
        }
        encodings |= self.imposed
        share_concat_encodings(self.parts, encodings, factors, self.imposed)

        def rounded(layer: ir.Node) -> RoundedWeights:
            input_scale = encodings[self.parts.owner_of[_source(layer)]].scale
            ends = (factors.get(value) for value in (_source(layer), self.parts.result_of(layer)))
            given = (recipe, input_scale, *(None if end is None else end.tobytes() for end in ends))
            known = self.rounded.get(name_of(layer))
            if known is None or known[0] != given:
                known = given, self._round(layer, float(input_scale), factors, recipe)
            self.rounded[name_of(layer)] = known
            return known[1]

        with ThreadPoolExecutor(min(self.threads, 4)) as pool:  # each holds two covariances
            layers = dict(zip(self.parts.layers, pool.map(rounded, self.parts.layers), strict=True))
        return Plan(encodings, layers, factors)

    def _by_own_values(self, name: str, ceiling: float) -> Encoding:
        low, high = self.statistics.extremes[name].range
        if (histogram := self.statistics.histograms.get(name)) is not None:
            low, high = choose_range(self.method, histogram, (low, high))
        # Any range serves a tensor that was zero on every sample.
        return Encoding.covering(low, high if low < high else min(1.0, ceiling))

    def _round(
        self, layer: ir.Node, input_scale: float, factors: Factors, recipe: Recipe
    ) -> RoundedWeights:
        weights = equalised_weights(layer, self.parts, factors)
        floor, pair_rule = smallest_scales(weights, input_scale), self.parts.profile.pair_rule

        name, (groups, _, inputs, *kernel) = name_of(layer.outputs[0]), weights.filters.shape
        read = factors.get(_source(layer), np.ones(groups * inputs))
        per_weight = np.repeat(1 / read, math.prod(kernel)).reshape(groups, -1).astype(np.float32)
        covariance = self.statistics.covariances.get(name) if recipe.feedback else None
        if covariance is None:
            mean = mean_patch(layer, self.statistics.means[name].value)
            return round_to_nearest(weights, floor, mean * per_weight, pair_rule)
        return round_by_covariance(weights, floor, covariance, per_weight, recipe.search, pair_rule)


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
