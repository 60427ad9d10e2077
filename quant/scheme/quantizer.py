"""The whole job on a graph: simplify, calibrate, try each step, keep those that help."""

import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ...calib.collect import collect
from ...calib.statistics import Statistics
from ...datasets import Sample
from ...runtime import ModelError
from ..formats import runnable
from ..formats.boundary_forms import leading_steps
from ..formats.finishing import RANGES_KEY
from ..graph import is_op, name_of
from ..passes import simplify
from .drift import correct_drift
from .equalise import equalised_weights
from .grid import TOP, Grid
from .holdout import FEWEST_SAMPLES, Holdout
from .judge import Judge
from .partition import FloatOp, Partition, matches, partition
from .pixel_grid import PixelGrid, put_pixels_on_grid
from .plan import Plan, Planner, request_for
from .rewrite import rewrite
from .rounding import RoundedWeights
from .search import Step, search, steps_for, with_every_step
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


@dataclass(frozen=True)
class Layer:
    name: str
    op_type: str
    weight_sqnr_db: float
    dead_channels: int  # outputs that were the same on every sample


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    fitted: int
    held_back: list[Sample]
    steps: list[Step]
    float_ops: list[FloatOp]
    layers: list[Layer]
    warnings: list[str]


def is_quantized(model: ir.Model) -> bool:
    return any(
        node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear", "QGemm")
        or node.op_type.startswith("QLinear")
        or node.op_type.endswith("Integer")
        for node in model.graph.all_nodes()
    )


def survey(model: ir.Model) -> list[FloatOp]:
    """What would stay in float."""
    return partition(simplify(model)).float_ops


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
    layers = set(map(name_of, _checked_partition(simplified, settings).layers))
    model, holdout = (
        simplified.clone(),
        Holdout(count, _SAMPLES_TO_RERUN * (settings.effort == "best")),
    )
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


def sketch(model: ir.Model, settings: Settings) -> ir.Model:
    """The graph that quantizing will give, with placeholders for its numbers. It needs no data,
    so a writer can try it before calibration."""
    model = simplify(model)
    parts = _checked_partition(model, settings)
    grids = {
        name: Grid(np.float32(min(site.ceiling, 8) / TOP), 0 if site.ceiling < np.inf else 128)
        for name, site in parts.sites.items()
    }
    layers = {}
    for layer in parts.layers:
        weights = equalised_weights(layer, parts, {})
        codes, scales = np.zeros(weights.filters.shape, np.int8), np.ones_like(weights.bias)
        layers[layer] = RoundedWeights(codes, scales / TOP, np.zeros_like(weights.bias))
    return rewrite(model, parts, Plan(grids | fixed_scales(parts, settings.targets), layers, {}))


def quantize_graph(
    model: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
) -> Quantized:
    model = simplify(model)
    with threadpool_limits(1):  # a BLAS rounds differently with each number of threads
        calibrated = calibrate(model, samples, count, settings)
        planner, held_back = calibrated.planner, calibrated.holdout.held_back
        steps = steps_for(settings.effort, settings.ranges)
        judge = Judge(model, held_back, settings.threads) if held_back and steps else None
        plan, taken = search(
            f"{planner.method} ranges and bias correction",
            steps,
            planner.plan,
            calibrated.correct_drift if calibrated.holdout.rerun else None,
            judge and (lambda plan: judge.divergence(calibrated.candidate(plan))),
            settings.progress,
        )
    result, parts, statistics = calibrated.rewrite(plan), planner.parts, planner.statistics
    result.metadata_props[RANGES_KEY] = _unrounded_ranges(parts, statistics)
    warnings = []
    if steps and judge is None:
        warnings.append(
            f"with {statistics.samples} samples there are too few to hold any back, so every step "
            f"was taken unchecked. Give at least {FEWEST_SAMPLES}."
        )
    return Quantized(
        model=result,
        fitted=statistics.samples,
        held_back=held_back,
        steps=taken,
        float_ops=_listed_float_ops(calibrated, settings.targets),
        layers=[_describe(layer, parts, plan, statistics) for layer in parts.layers],
        warnings=warnings,
    )


def _checked_partition(model: ir.Model, settings: Settings) -> Partition:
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
            "there is nothing to quantize: no convolution or dense layer with constant float "
            "weights is left.\nCheck the model with `eightfold inspect`, and any --keep-float."
        )
    return parts


def _holds(grid: Grid, statistics: Statistics, name: str) -> bool:
    """Arrays may leave the range of pixels after a first sample that did not."""
    low, high = statistics.extremes[name].range
    return low + grid.zero_point > -1 and high + grid.zero_point < TOP + 1


def _unrounded_ranges(parts: Partition, statistics: Statistics) -> str:
    """For formats that must round the last layers too."""
    names = [name_of(parts.result_of(layer)) for layer in parts.layers]
    return json.dumps({n: statistics.extremes[n].range for n in names if n not in parts.sites})


def _listed_float_ops(calibrated: Calibrated, target: Target) -> list[FloatOp]:
    """Bringing pixels to their grid is part of quantizing the input. For a plain input, the
    writer makes integers of what leads from there to the first rounding."""
    parts, leading = calibrated.planner.parts, set()
    for steps in map(leading_steps, calibrated.model.graph.inputs if target.plain_input else ()):
        if steps and steps[-1].outputs[0] in parts.site_of:
            leading.update(map(name_of, steps))
    for name in calibrated.planner.fixed_grids:
        node = parts.sites[name].value.producer()
        while node is not None and node not in parts.integer:
            leading.add(name_of(node))
            node = next(iter(node.predecessors()), None)
    return [op for op in parts.float_ops if op.name not in leading]


def _describe(layer: ir.Node, parts: Partition, plan: Plan, statistics: Statistics) -> Layer:
    rows = equalised_weights(layer, parts, plan.factors).rows
    rounded = plan.layers[layer]
    signal, noise = (
        np.square(part).sum(dtype=np.float64) + 1e-60
        for part in (rows, rows - rounded.dequantized())
    )
    dead = np.count_nonzero(rounded.codes.reshape(len(rounded.scales), -1), axis=1) == 0
    seen = statistics.extremes[name_of(parts.result_of(layer))]
    if len(seen.high) == len(dead):
        dead |= seen.high == seen.low
    return Layer(
        name_of(layer), layer.op_type, float(10 * np.log10(signal / noise)), int(dead.sum())
    )
