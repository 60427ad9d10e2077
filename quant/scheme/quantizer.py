"""The whole job on a graph: simplify, calibrate, try each step, keep those that help."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ...calib.statistics import Statistics
from ...datasets import Sample
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import name_of
from ..passes import simplify
from .calibration import Calibrated, Settings, calibrate, checked_partition
from .channel_maps import stored_maps
from .equalise import equalised_weights
from .finishing import RANGES_KEY, unrounded_ranges
from .holdout import FEWEST_SAMPLES
from .imposed import natural_encodings
from .integer_io import leading_steps
from .judge import Judge
from .pair_rule import WEIGHT_LIMIT
from .partition import FloatOp, Partition, partition
from .plan import Plan
from .rewrite import rewrite
from .rounding import RoundedWeights
from .search import DRIFT, Step, search, steps_for, with_every_step


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    held_back: list[Sample]
    steps: list[Step]
    float_ops: list[FloatOp]
    dead_channels: dict[str, tuple[int, int]]  # by layer, with its number of channels
    warnings: list[str]


def survey(model: ir.Model) -> list[FloatOp]:
    """What would stay in float."""
    return partition(simplify(model)).float_ops


def sketch(model: ir.Model, settings: Settings) -> ir.Model:
    """The graph that quantizing will give, with placeholders for its numbers. It needs no data,
    so a writer can try it before calibration."""
    model = simplify(model)
    parts = checked_partition(model, settings)
    encodings = {}
    for name, activation in parts.activations.items():
        low = 0 if activation.value.producer() in parts.absorbed else -4
        encodings[name] = Encoding.covering(low, min(activation.ceiling, 4))
    layers = {}
    for layer in parts.layers:
        weights = equalised_weights(layer, parts, {})
        codes, scales = np.zeros(weights.filters.shape, np.int8), np.ones_like(weights.bias)
        layers[layer] = RoundedWeights(codes, scales / WEIGHT_LIMIT, np.zeros_like(weights.bias))
    result = rewrite(model, parts, Plan(encodings | natural_encodings(parts), layers, {}))
    result.metadata_props[RANGES_KEY] = unrounded_ranges(parts, lambda _: (-4, 4))
    return result


class Quantizer:
    """Calibrates once, and then gives any number of INT8 models."""

    def __init__(
        self, model: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
    ) -> None:
        self.simplified, self.settings = simplify(model), settings
        self._steps = steps_for(settings.effort, settings.ranges)
        with threadpool_limits(1):  # a BLAS rounds differently with each number of threads
            self._calibrated = calibrate(self.simplified, samples, count, settings)
            plan, self._taken = self._search()
        self.best = self._finished(self._calibrated, plan)

    @property
    def parts(self) -> Partition:
        return self._calibrated.planner.parts

    def with_float(self, names: Collection[str]) -> Quantized:
        """With these nodes in float too. Steps that the search rejected are taken as well, since
        the layers that they harmed may now be in float."""
        calibrated, taken = self._calibrated.with_float(names), self._taken
        planner = replace(calibrated.planner, rounded=self._calibrated.planner.rounded)
        with threadpool_limits(1):
            plan = planner.plan(with_every_step(self._steps))
            if any(step.kept and step.name == DRIFT for step in taken):
                plan = calibrated.correct_drift(plan)
        steps = [Step(step.name, True, None) for step in taken if step.kept or step.name != DRIFT]
        return replace(self._finished(calibrated, plan), steps=steps)

    def _search(self) -> tuple[Plan, list[Step]]:
        calibrated, held_back = self._calibrated, self._calibrated.holdout.held_back
        can_judge = held_back and self._steps
        judge = Judge(self.simplified, held_back, self.settings.threads) if can_judge else None
        return search(
            f"{calibrated.planner.method} ranges and bias correction",
            self._steps,
            calibrated.planner.plan,
            calibrated.correct_drift if calibrated.holdout.rerun else None,
            judge and (lambda plan: judge.divergence(calibrated.candidate(plan))),
            self.settings.progress,
        )

    def _finished(self, calibrated: Calibrated, plan: Plan) -> Quantized:
        parts, statistics = calibrated.planner.parts, calibrated.planner.statistics
        result, held_back = calibrated.rewrite(plan), calibrated.holdout.held_back
        ranges = unrounded_ranges(parts, lambda name: statistics.extremes[name].range)
        result.metadata_props.update({RANGES_KEY: ranges} | stored_maps(parts, plan.factors))
        warnings = []
        if self._steps and not held_back:
            warnings.append(
                f"the samples ({statistics.samples}) are too few to hold any back, so the "
                f"steps were taken unchecked. Give at least {FEWEST_SAMPLES}."
            )
        dead = {name_of(n): dead_channels(n, parts, plan, statistics) for n in parts.layers}
        float_ops = listed_float_ops(calibrated)
        return Quantized(result, held_back, self._taken, float_ops, dead, warnings)


def listed_float_ops(calibrated: Calibrated) -> list[FloatOp]:
    """The float nodes to report. Those that only prepare an input for its first rounding are
    left out: they are part of quantizing it, or become integer when the model is finished."""
    parts, leading = calibrated.planner.parts, set()
    inputs = calibrated.model.graph.inputs if parts.profile.plain_input else ()
    for steps in map(leading_steps, inputs):
        if steps and steps[-1].outputs[0] in parts.owner_of:
            leading.update(map(name_of, steps))
    for name in calibrated.planner.imposed:
        node = parts.activations[name].value.producer()
        while node is not None and node not in parts.integer:
            leading.add(name_of(node))
            node = next(iter(node.predecessors()), None)
    return [op for op in parts.float_ops if op.name not in leading]


def dead_channels(
    layer: ir.Node, parts: Partition, plan: Plan, statistics: Statistics
) -> tuple[int, int]:
    """How many of a layer's outputs were the same on every sample, and how many it has."""
    rounded = plan.layers[layer]
    dead = np.count_nonzero(rounded.codes.reshape(len(rounded.scales), -1), axis=1) == 0
    seen = statistics.extremes[name_of(parts.result_of(layer))]
    if len(seen.high) == len(dead):
        dead |= seen.high == seen.low
    return int(dead.sum()), len(dead)
