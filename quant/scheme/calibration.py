"""Prepares a simplified graph for its target, and measures it."""

import glob
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

import onnx_ir as ir
from tqdm import tqdm

from ...calib.collect import collect
from ...calib.losses import Objective
from ...calib.statistics import Request, Statistics
from ...calib.tasks import SAMPLES_TO_LOOK_AT, objective_of
from ...calib.workers import Workers
from ...datasets import Sample
from ...datasets.shelf import shelved
from ...runtime import ModelError
from ...runtime.graph.foreign import runnable
from ...runtime.graph.nodes import is_op, name_of
from .centring import centred
from .drift import correct_drift
from .equalise import Encodings
from .holdout import Holdout
from .imposed import natural_encodings, plain_input_encodings, table_encodings
from .partition import Partition, matches, partition
from .pixels import Normalisation, Stem, feed_whole_pixels, find_stems
from .plan import Plan, Planner
from .profiles import DEFAULT_TARGET, PROFILES, Profile
from .rewrite import rewrite
from .scalings import wide_stream, with_scalings
from .search import steps_for, with_every_step
from .watched import before_float_clamps, request_for

_SAMPLES_TO_RERUN = 96
_Form = tuple[ir.Model, Statistics, Encodings]


class StatisticsStore(Protocol):
    """Keeps statistics between runs."""

    def note(self, sample: Sample, is_held_back: bool) -> None: ...

    def statistics(
        self, model: ir.Model, request: Request, measure: Callable[[Request | None], Statistics]
    ) -> Statistics:
        """Must call `measure` exactly once. Given None, it reads the samples but runs no model."""
        ...


@dataclass(frozen=True)
class Settings:
    effort: str = "default"
    ranges: str | None = None  # None: by effect on the output, where the effort allows
    keep_float: tuple[str, ...] = ()
    threads: int = 1
    progress: bool = False
    normalisations: Mapping[str, Normalisation] = field(default_factory=dict)
    profile: Profile = PROFILES[DEFAULT_TARGET]
    workers: Workers | None = None  # None: this machine's `threads`
    stats: StatisticsStore | None = None
    activations: str = "auto"
    task: str | None = None  # None: found from the model and its outputs
    other_profiles: tuple[Profile, ...] = ()  # that the same statistics must serve

    @property
    def chooses_ranges(self) -> bool:
        """Whether ranges are chosen by effect. With 16 bits, the extremes serve as well."""
        return self.ranges is None and self.activations != "16"


@dataclass(frozen=True)
class Calibrated:
    """The float graph as its target needs it, ready for any number of plans."""

    model: ir.Model
    planner: Planner
    judged: Partition  # with any last Softmax in float: rounding it would hide a plan's gains
    _measured: "_Measured"
    _settings: Settings

    @property
    def holdout(self) -> Holdout:
        return self._measured.holdout

    @property
    def objective(self) -> Objective:
        return self._measured.objective

    def with_float(self, names: Collection[str]) -> "Calibrated":
        """The same statistics, with the nodes of exactly these names in float as well.

        `model` stays the same object, unless one of them is a first layer that read pixels.
        """
        kept = (*self._settings.keep_float, *map(glob.escape, names))
        return self._measured.prepared(replace(self._settings, keep_float=kept))

    def for_profile(self, profile: Profile) -> "Calibrated":
        return self._measured.prepared(replace(self._settings, profile=profile))

    def correct_drift(self, plan: Plan) -> Plan:
        parts, threads = self.planner.parts, self.planner.threads
        return correct_drift(self.model, parts, plan, self.holdout.rerun, threads)

    def rewrite(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.planner.parts, plan)

    def candidate(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.judged, plan)


@dataclass
class _Measured:
    """The simplified graph and its statistics, which do not depend on the target."""

    model: ir.Model
    statistics: Statistics
    stems: dict[str, Stem]
    holdout: Holdout
    objective: Objective
    _forms: dict[tuple[tuple[str, ...], int | None], _Form] = field(default_factory=dict)

    def prepared(self, settings: Settings) -> Calibrated:
        profile, kept = settings.profile, _kept(self.model, settings)
        stems = () if profile.plain_input else self.stems
        layers = set(map(name_of, partition(self.model, kept, profile).layers)) if stems else ()
        model, statistics, encodings = self._with_whole_pixels(
            tuple(name for name in stems if name in layers), profile.zero_code
        )
        parts = partition(model, kept, profile)
        rounded = [activation.value for activation in parts.activations.values()]
        rounded += map(parts.result_of, parts.layers)
        statistics = before_float_clamps(statistics, rounded)
        if profile.plain_input:
            encodings = plain_input_encodings(model, parts, settings.normalisations, statistics)
        encodings = encodings | natural_encodings(parts) | table_encodings(parts)
        softmaxes = [
            glob.escape(name_of(node))
            for node in parts.integer
            if is_op(node, "Softmax") and node.outputs[0] not in parts.inner
        ]
        judged = partition(model, (*kept, *softmaxes), profile) if softmaxes else parts
        method = settings.ranges or "minmax"
        is_mixed = settings.activations == "auto" and not profile.only_layer_inputs
        stream = wide_stream(parts) if is_mixed else frozenset()
        planner = Planner(parts, statistics, encodings, method, settings.threads, stream)
        return Calibrated(model, planner, judged, self, settings)

    def _with_whole_pixels(self, stems: tuple[str, ...], zero_code: int | None) -> _Form:
        if (stems, zero_code) not in self._forms:
            model, statistics = self.model.clone(), self.statistics.copy()
            fed = {name: self.stems[name] for name in stems}
            encodings = feed_whole_pixels(model, fed, statistics, zero_code)
            self._forms[stems, zero_code] = model, statistics, encodings
        return self._forms[stems, zero_code]


def calibrate(
    simplified: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
) -> Calibrated:
    """Reads `samples` once. `count` is how many there are, if that is known."""
    checked_partition(simplified, settings)
    recipe = with_every_step(steps_for(settings.effort, settings.chooses_ranges))
    stream = iter(samples)
    head = list(map(shelved, itertools.islice(stream, SAMPLES_TO_LOOK_AT)))
    samples = itertools.chain(head, stream)
    objective = objective_of(runnable(simplified), head, settings.task)
    simplified = prepared_graph(centred(simplified, head), settings)
    widest = reduce(Profile.joined, settings.other_profiles, settings.profile)
    parts = partition(simplified, _kept(simplified, settings), widest)
    request = request_for(simplified, parts, recipe, settings.ranges or "minmax", objective)
    fits_biases = settings.effort == "best" and settings.activations != "16"
    holdout = Holdout(count, _SAMPLES_TO_RERUN * fits_biases)
    store, first = settings.stats, list[Sample]()

    def measure(wanted: Request | None) -> Statistics:
        doing = "calibrating" if wanted else "checking images"
        hidden = None if settings.progress else True
        with tqdm(samples, doing, count, False, unit="image", disable=hidden) as shown:
            to_fit = holdout.to_fit(shown, store.note if store else None)
            first.extend(itertools.islice(to_fit, 1))
            if wanted is None:
                return Statistics(len(first) + sum(1 for _ in to_fit))
            to_fit = itertools.chain(first, to_fit)
            return collect(runnable(simplified), to_fit, wanted, settings.threads, settings.workers)

    statistics = store.statistics(simplified, request, measure) if store else measure(request)
    stems = find_stems(simplified, settings.normalisations, first[0], statistics)
    return _Measured(simplified, statistics, stems, holdout, objective).prepared(settings)


def prepared_graph(simplified: ir.Model, settings: Settings) -> ir.Model:
    return with_scalings(simplified) if settings.activations == "auto" else simplified


def _kept(model: ir.Model, settings: Settings) -> tuple[str, ...]:
    """The patterns to keep in float, plus any layer that they would turn integer. A layer that
    reads a Softmax stays in float, but a node kept in float between the two hides that Softmax."""
    if not settings.keep_float:
        return ()
    gained = set(partition(model, settings.keep_float).layers) - set(partition(model).layers)
    return (*settings.keep_float, *sorted(glob.escape(name_of(layer)) for layer in gained))


def checked_partition(model: ir.Model, settings: Settings) -> Partition:
    for pattern in settings.keep_float:
        if not any(matches(node, pattern) for node in model.graph):
            names = ", ".join(name_of(layer) for layer in partition(model).layers[:3])
            raise ModelError(
                f"no node matches '{pattern}', which was to be kept in float.\n"
                f"Patterns match whole names, with * and ?. The first layers are {names}."
            )
    parts = partition(model, settings.keep_float, settings.profile)
    if not parts.layers:
        raise ModelError(
            "there is nothing to quantize: no convolution or dense layer with constant "
            "float weights is left.\n"
            "Check the model with `eightfold inspect`, and any --keep-float."
        )
    return parts
