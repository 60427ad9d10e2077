"""The whole job on a graph: simplify, calibrate, try each step, keep those that help."""

import contextlib
import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ...calib.losses import Objective
from ...calib.statistics import Statistics
from ...datasets import Sample
from ...runtime import ModelError
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import name_of
from ..passes import simplify
from .calibration import Calibrated, Settings, calibrate, checked_partition, prepared_graph
from .channel_maps import stored_maps
from .equalise import equalised_weights
from .finishing import stored_ranges
from .gates import find_gates
from .holdout import FEWEST_SAMPLES
from .imposed import natural_encodings, table_encodings
from .integer_io import leading_steps
from .judge import Judge
from .pair_rule import WEIGHT_LIMIT
from .partition import FloatOp, Partition, partition
from .plan import Plan, Planner, Recipe
from .profiles import Profile
from .rewrite import rewrite
from .rounding import RoundedWeights
from .scalings import wide_stream, with_scalings
from .search import (
    DRIFT,
    GATES,
    PROOF,
    SOME_GAIN,
    THOROUGH,
    WIDEN,
    Search,
    Step,
    steps_for,
    with_every_step,
)
from .widening import all_widened, widened


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    held_back: list[Sample]
    steps: list[Step]
    float_ops: list[FloatOp]
    dead_channels: dict[str, tuple[int, int]]  # by layer, with its number of channels
    warnings: list[str]
    wide: list[str]  # the activations that have 16 bits
    objective: Objective


def survey(model: ir.Model) -> list[FloatOp]:
    """What would stay in float."""
    return partition(with_scalings(simplify(model))).float_ops


def sketch(model: ir.Model, settings: Settings) -> ir.Model:
    """The graph that quantizing will give, with placeholders for its numbers. It needs no data,
    so a writer can try it before calibration."""
    model = prepared_graph(simplify(model), settings)
    parts = checked_partition(model, settings)
    encodings = {}
    for name, activation in parts.activations.items():
        low = 0 if parts.absorbed_clamp(activation.value) else -4
        encodings[name] = Encoding.covering(low, min(activation.ceiling, 4))
    layers = {}
    for layer in parts.layers:
        weights = equalised_weights(layer, parts, {})
        codes, scales = np.zeros(weights.filters.shape, np.int8), np.ones_like(weights.bias)
        layers[layer] = RoundedWeights(codes, scales / WEIGHT_LIMIT, np.zeros_like(weights.bias))
    for name in wide_stream(parts) if settings.activations == "auto" else ():
        encodings[name] = widened(encodings[name], parts.activations[name].ceiling)
    encodings |= natural_encodings(parts) | table_encodings(parts)
    if settings.activations == "16":
        encodings = all_widened(encodings, parts, ())
    result = rewrite(model, parts, Plan(encodings, layers, {}))
    result.metadata_props.update(stored_ranges(parts, lambda _: (-4, 4)))
    return result


class Quantizer:
    """Calibrates once, and then gives any number of INT8 models."""

    def __init__(
        self, model: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
    ) -> None:
        self.simplified, self.settings = simplify(model), settings
        with threadpool_limits(1):  # a BLAS rounds differently with each number of threads
            self._calibrated = calibrate(self.simplified, samples, count, settings)
        self.best = self._best()

    def for_profile(self, profile: Profile) -> "Quantizer":
        """Plans again from the same statistics, for one of the settings' `other_profiles`."""
        other = copy.copy(self)
        other.settings = replace(self.settings, profile=profile)
        other._calibrated = self._calibrated.for_profile(profile)
        other.best = other._best()
        return other

    def _best(self) -> Quantized:
        settings, has_gates = self.settings, bool(find_gates(self.parts))
        self._steps = steps_for(settings.effort, settings.chooses_ranges, has_gates)
        with threadpool_limits(1):
            self._recipe, plan, self._taken = self._search()
        self._has_gates = bool(plan.gates)
        return self._finished(self._calibrated, plan)

    @property
    def may_widen(self) -> bool:
        """Whether single activations may get 16 bits."""
        profile = self.settings.profile
        keeps_to_8 = (profile.one_width or profile.only_8_bits) and not self.parts.stream
        return self.settings.activations == "auto" and not (keeps_to_8 or profile.only_layer_inputs)

    @property
    def parts(self) -> Partition:
        return self._calibrated.planner.parts

    def repaired(self, floats: Collection[str], wide: Collection[str] = ()) -> Quantized:
        """With these nodes in float too, and these activations at 16 bits. Steps that the search
        rejected are taken with float nodes, since the layers that they harmed may be among them."""
        calibrated, recipe, steps = self._calibrated, self._recipe, self._taken
        if floats:
            calibrated, recipe = calibrated.with_float(floats), with_every_step(self._steps)
            calibrated.planner.rounded = self._calibrated.planner.rounded
            steps = [Step(s.name, True, None) for s in steps if s.kept or s.name in self._steps]
        with threadpool_limits(1):
            recipe = replace(recipe, wide=self._recipe.wide.union(wide))
            plan = self._plan_for(calibrated.planner, recipe)
            if any(step.kept and step.name == DRIFT for step in steps):
                plan = calibrated.correct_drift(plan)
        return replace(self._finished(calibrated, plan), steps=steps)

    def without_costly_steps(self) -> dict[str, ir.Model]:
        """By step, from the last one back: the model without it and the later ones. Their weights
        are rounded to nearest, as they are only for timing."""
        planner, plans = copy.copy(self._calibrated.planner), {}
        planner.rounded, recipe = {}, replace(self._recipe, feedback=False)
        if recipe.wide:
            recipe = replace(recipe, wide=frozenset())
            plans[WIDEN] = self._plan_for(planner, recipe)
        if self._has_gates:
            plans[next(iter(GATES))] = self._plan_for(planner, replace(recipe, gates=False))
        return {name: self._calibrated.rewrite(plan) for name, plan in plans.items()}

    def _plan_for(self, planner: Planner, recipe: Recipe) -> Plan:
        plan = planner.plan(recipe)
        if self.settings.activations != "16":
            return plan
        pixels = () if planner.parts.profile.plain_input else planner.imposed
        return replace(plan, encodings=all_widened(plan.encodings, planner.parts, pixels))

    def _search(self) -> tuple[Recipe, Plan, list[Step]]:
        calibrated, settings = self._calibrated, self.settings
        plan_for = partial(self._plan_for, calibrated.planner)
        base = f"{calibrated.planner.method} ranges and bias correction"
        if not (self._steps and (held_back := calibrated.holdout.held_back)):
            # Unchecked, correcting the drift could make a deep network several times worse.
            steps = [Step(name, True, None) for name in (base, *self._steps)]
            return (recipe := with_every_step(self._steps)), plan_for(recipe), steps
        judge = Judge(self.simplified, calibrated.objective, held_back, settings.threads)
        search = Search(base, plan_for, lambda plan: judge.errors(calibrated.candidate(plan)))
        usual = {name: changes for name, changes in self._steps.items() if name not in THOROUGH}
        hidden = not settings.progress or None
        for name in tqdm(list(usual), "trying steps", leave=False, disable=hidden):
            is_near = search.divergence <= calibrated.objective.tolerable
            if name in GATES and settings.profile.costly_gates and is_near:
                del usual[name]
            else:
                search.take(name, usual[name])
        is_far = self.may_widen and search.divergence > calibrated.objective.tolerable
        # The costs by effect tell what to widen, even where the ranges chosen by them lost.
        priced = replace(search.recipe, ranges_by_effect=settings.chooses_ranges)
        if is_far and (wide := calibrated.planner.worth_widening(priced)):
            with contextlib.suppress(ModelError):  # a model that cannot take the opset of 16 bits
                search.take(WIDEN, {"wide": wide}, SOME_GAIN)
        search.take_together(usual)
        # The default effort ends here, so these can only improve on it.
        for name in self._steps.keys() & THOROUGH.keys():
            search.take(name, self._steps[name], PROOF)
        if calibrated.holdout.rerun and not settings.profile.only_layer_inputs:
            search.offer(DRIFT, calibrated.correct_drift(search.best), PROOF)
        return search.recipe, search.best, search.steps

    def _finished(self, calibrated: Calibrated, plan: Plan) -> Quantized:
        parts, statistics = calibrated.planner.parts, calibrated.planner.statistics
        result, held_back = calibrated.rewrite(plan), calibrated.holdout.held_back
        ranges = stored_ranges(parts, lambda name: statistics.extremes[name].range)
        result.metadata_props.update(ranges | stored_maps(parts, plan))
        warnings = []
        if self._steps and not held_back:
            warnings.append(
                f"the samples ({statistics.samples}) are too few to hold any back, so the "
                f"steps were taken unchecked. Give at least {FEWEST_SAMPLES}."
            )
        dead = {name_of(n): dead_channels(n, parts, plan, statistics) for n in parts.layers}
        float_ops = listed_float_ops(calibrated)
        return Quantized(
            result,
            held_back,
            self._taken,
            float_ops,
            dead,
            warnings,
            plan.wide,
            calibrated.objective,
        )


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
