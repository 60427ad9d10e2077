"""Prepares a simplified graph for its targets, and measures it."""

import glob
import itertools
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir
from tqdm import tqdm

from ...calib.collect import collect
from ...calib.statistics import Statistics
from ...calib.workers import Workers
from ...datasets import Sample
from ...runtime import ModelError
from ..formats import runnable
from ..graph import is_op, name_of
from .drift import correct_drift
from .equalise import Grids
from .holdout import Holdout
from .partition import Partition, matches, partition
from .pixel_grid import PixelGrid, Stem, find_stems, put_pixels_on_grid
from .plan import Plan, Planner
from .rewrite import rewrite
from .search import steps_for, with_every_step
from .shared_grids import fixed_scales, plain_input_grids
from .stats_file import StatsFile
from .targets import ANY, Target
from .watched import before_float_clamps, request_for

EFFORTS = ("fast", "default", "best")

_SAMPLES_TO_RERUN = 96


@dataclass(frozen=True)
class Settings:
    effort: str = "default"
    ranges: str | None = None  # None: by effect on the output, where the effort allows
    keep_float: tuple[str, ...] = ()
    threads: int = 1
    progress: bool = False
    pixel_grids: Mapping[str, PixelGrid] = field(default_factory=dict)
    targets: Target = ANY
    workers: Workers | None = None  # None: this machine's `threads`
    stats: Path | None = None  # read if it exists, and written if not
    preprocessing: str = ""  # how images became the samples, for `stats` to name a change


@dataclass(frozen=True)
class Calibrated:
    """The float graph as its targets need it, ready for any number of plans."""

    model: ir.Model
    planner: Planner
    judged: Partition  # less any last Softmax, whose 8 bits would hide what tells plans apart
    _measured: "_Measured"
    _settings: Settings

    @property
    def holdout(self) -> Holdout:
        return self._measured.holdout

    @property
    def reused(self) -> bool:
        """Whether the statistics came from `Settings.stats`."""
        return self._measured.reused

    def with_float(self, names: Collection[str]) -> "Calibrated":
        """The same statistics, with the nodes of exactly these names in float as well.

        `model` stays the same object, unless one of them is a first layer that read pixels.
        """
        kept = (*self._settings.keep_float, *map(glob.escape, names))
        return self._measured.prepared(replace(self._settings, keep_float=kept))

    def correct_drift(self, plan: Plan) -> Plan:
        parts, threads = self.planner.parts, self.planner.threads
        return correct_drift(self.model, parts, plan, self.holdout.rerun, threads)

    def rewrite(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.planner.parts, plan)

    def candidate(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.judged, plan)


@dataclass
class _Measured:
    """The simplified graph and what the samples did to it, whatever the targets."""

    model: ir.Model
    statistics: Statistics
    stems: dict[str, Stem]
    holdout: Holdout
    reused: bool
    _forms: dict[tuple[str, ...], tuple[ir.Model, Statistics, Grids]] = field(default_factory=dict)

    def prepared(self, settings: Settings) -> Calibrated:
        targets, kept = settings.targets, _kept(self.model, settings)
        stems = () if targets.plain_input else self.stems
        layers = set(map(name_of, partition(self.model, kept, targets).layers)) if stems else ()
        model, statistics, grids = self._on_grid(tuple(name for name in stems if name in layers))
        parts = partition(model, kept, targets)
        rounded = [
            *(site.value for site in parts.sites.values()),
            *map(parts.result_of, parts.layers),
        ]
        statistics = before_float_clamps(statistics, rounded)
        if targets.plain_input:
            grids = plain_input_grids(model, parts, settings.pixel_grids, statistics)
        grids = grids | fixed_scales(parts, targets)
        softmaxes = [glob.escape(name_of(node)) for node in parts.integer if is_op(node, "Softmax")]
        judged = partition(model, (*kept, *softmaxes), targets) if softmaxes else parts
        planner = Planner(parts, statistics, grids, settings.ranges or "minmax", settings.threads)
        return Calibrated(model, planner, judged, self, settings)

    def _on_grid(self, stems: tuple[str, ...]) -> tuple[ir.Model, Statistics, Grids]:
        if stems not in self._forms:
            model, statistics = self.model.clone(), self.statistics.copy()
            grids = put_pixels_on_grid(model, {n: self.stems[n] for n in stems}, statistics)
            self._forms[stems] = model, statistics, grids
        return self._forms[stems]


def calibrate(
    simplified: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
) -> Calibrated:
    """Reads `samples` once. `count` is how many there are, if that is known."""
    checked_partition(simplified, settings)
    parts = partition(simplified, _kept(simplified, settings), settings.targets)
    recipe = with_every_step(steps_for(settings.effort, settings.ranges))
    request = request_for(simplified, parts, recipe, settings.ranges or "minmax")
    holdout = Holdout(count, _SAMPLES_TO_RERUN if settings.effort == "best" else 0)
    flags = f"--effort {settings.effort}" + (f" --ranges {settings.ranges}" * bool(settings.ranges))
    file = settings.stats and StatsFile(
        settings.stats, simplified, request, settings.preprocessing, flags
    )
    reused = file is not None and file.exists
    doing = "checking images" if reused else "calibrating"
    with tqdm(
        samples, doing, count, False, unit="image", disable=None if settings.progress else True
    ) as shown:
        to_fit = holdout.to_fit(shown, file and file.note)
        first = list(itertools.islice(to_fit, 1))
        to_fit = itertools.chain(first, to_fit)
        if file and reused:
            deque(to_fit, maxlen=0)
            statistics = file.load()
        else:
            threads, workers = settings.threads, settings.workers
            statistics = collect(runnable(simplified), to_fit, request, threads, workers)
            if file:
                file.save(statistics)
    stems = find_stems(simplified, settings.pixel_grids, first[0], statistics)
    return _Measured(simplified, statistics, stems, holdout, reused).prepared(settings)


def _kept(model: ir.Model, settings: Settings) -> tuple[str, ...]:
    """The patterns to keep in float. They never make a layer integer that otherwise is not, as
    they would by hiding the Softmax that it reads."""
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
    parts = partition(model, settings.keep_float, settings.targets)
    if not parts.layers:
        raise ModelError(
            "there is nothing to quantize: no 1-D or 2-D convolution or dense layer with constant "
            "float weights is left.\n"
            "Check the model with `eightfold inspect`, and any --keep-float."
        )
    return parts
