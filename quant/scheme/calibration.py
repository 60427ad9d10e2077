"""Prepares a simplified graph for its targets, and measures it."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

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
from .grid import TOP, Grid
from .holdout import Holdout
from .partition import Partition, matches, partition
from .pixel_grid import PixelGrid, put_pixels_on_grid
from .plan import Plan, Planner, request_for
from .rewrite import rewrite
from .search import steps_for, with_every_step
from .shared_grids import fixed_scales, plain_input_grids
from .targets import ANY, Target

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


@dataclass(frozen=True)
class Calibrated:
    """The float graph as it was measured, ready for any number of plans."""

    model: ir.Model
    planner: Planner
    holdout: Holdout
    judged: Partition  # less any last Softmax, whose 8 bits would hide what tells plans apart

    def correct_drift(self, plan: Plan) -> Plan:
        parts, threads = self.planner.parts, self.planner.threads
        return correct_drift(self.model, parts, plan, self.holdout.rerun, threads)

    def rewrite(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.planner.parts, plan)

    def candidate(self, plan: Plan) -> ir.Model:
        return rewrite(self.model, self.judged, plan)


def calibrate(
    simplified: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
) -> Calibrated:
    """Reads `samples` once. `count` is how many there are, if that is known."""
    layers = set(map(name_of, checked_partition(simplified, settings).layers))
    model = simplified.clone()
    holdout = Holdout(count, _SAMPLES_TO_RERUN if settings.effort == "best" else 0)
    shown = tqdm(samples, "calibrating", count, False, unit="image", disable=not settings.progress)
    with shown:
        to_fit = holdout.to_fit(shown)
        first = list(itertools.islice(to_fit, 1))
        pixels = {} if settings.targets.plain_input else settings.pixel_grids
        grids = put_pixels_on_grid(model, pixels, first[0], layers) if first else {}
        parts = partition(model, settings.keep_float, settings.targets)
        method = settings.ranges or "minmax"
        recipe = with_every_step(steps_for(settings.effort, settings.ranges))
        request, to_fit = request_for(parts, recipe, method), itertools.chain(first, to_fit)
        statistics = collect(runnable(model), to_fit, request, settings.threads)
    grids = {name: grid for name, grid in grids.items() if _holds(grid, statistics, name)}
    if settings.targets.plain_input:
        grids = plain_input_grids(model, parts, settings.pixel_grids, statistics)
    grids |= fixed_scales(parts, settings.targets)
    softmaxes = [name_of(node) for node in parts.integer if is_op(node, "Softmax")]
    kept = (*settings.keep_float, *softmaxes)
    judged = partition(model, kept, settings.targets) if softmaxes else parts
    planner = Planner(parts, statistics, grids, method, settings.threads)
    return Calibrated(model, planner, holdout, judged)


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


def _holds(grid: Grid, statistics: Statistics, name: str) -> bool:
    """Arrays may leave the range of pixels after a first sample that did not."""
    low, high = statistics.extremes[name].range
    return low + grid.zero_point > -1 and high + grid.zero_point < TOP + 1
