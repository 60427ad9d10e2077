"""The whole job on a graph: simplify, calibrate, try each step, keep those that help."""

import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ...calib import CalibrationError
from ...calib.collect import collect
from ...calib.statistics import Statistics
from ...datasets import Sample
from ...runtime import ModelError
from ..graph import name_of
from ..passes import simplify
from . import holdout
from .equalise import equalised_weights
from .grid import TOP, Grid
from .judge import Judge
from .partition import FloatOp, Partition, matches, partition
from .pixel_grid import PixelGrid, put_pixels_on_grid
from .plan import Plan, Planner, Recipe, request_for
from .rewrite import rewrite

EFFORTS = ("fast", "default", "best")
RANGES_KEY = "eightfold.unrounded_ranges"

_STEPS = {
    "error-feedback rounding": {"feedback": True},
    "ranges by effect": {"ranges_by_effect": True},
    "equalisation": {"ranges_by_effect": True, "equalise": True},
}


@dataclass(frozen=True)
class Settings:
    effort: str = "default"
    ranges: str | None = None  # None: by effect on the output, where the effort allows
    keep_float: tuple[str, ...] = ()
    threads: int = 1
    progress: bool = False
    pixel_grids: Mapping[str, PixelGrid] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """`divergence` is from the float model on the held-back samples, with this step taken."""

    name: str
    kept: bool
    divergence: float | None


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


def quantize_graph(
    model: ir.Model, samples: Iterable[Sample], count: int | None, settings: Settings
) -> Quantized:
    """Reads `samples` once. `count` is how many there are, if that is known."""
    original = simplify(model)
    layers = _checked_partition(original, settings).layers
    model = original.clone()
    held_back: list[Sample] = []
    shown = tqdm(samples, "calibrating", count, False, unit="image", disable=not settings.progress)
    with shown, threadpool_limits(1):
        to_fit = holdout.split(shown, count, held_back)
        first = next(to_fit, None)
        if first is None:
            raise CalibrationError("there is no sample to calibrate on.\nGive at least one image.")
        stems = [
            copy for node, copy in zip(original.graph, model.graph, strict=True) if node in layers
        ]
        pixel_grids = put_pixels_on_grid(model, settings.pixel_grids, first, stems)
        parts = partition(model, settings.keep_float)
        steps, method = _steps_for(settings), settings.ranges or "minmax"
        everything = Recipe(**{key: True for step in steps.values() for key in step})
        request = request_for(parts, everything, method)
        statistics = collect(model, itertools.chain([first], to_fit), request, settings.threads)
        pixel_grids = {n: g for n, g in pixel_grids.items() if _holds(g, statistics, n)}

        planner = Planner(parts, statistics, pixel_grids, method, settings.threads)
        judge = Judge(original, held_back, settings.threads) if held_back and steps else None
        plan, taken = _search(model, planner, steps, judge, settings.progress)
        result = rewrite(model, parts, plan)

    result.metadata_props[RANGES_KEY] = _unrounded_ranges(parts, statistics)
    warnings = []
    if steps and judge is None:
        warnings.append(
            f"With {statistics.samples} samples there are too few to hold any back, so every step "
            f"was taken unchecked. Give at least {holdout.FEWEST_SAMPLES}."
        )
    return Quantized(
        model=result,
        fitted=statistics.samples,
        held_back=held_back,
        steps=taken,
        float_ops=_listed_float_ops(parts, pixel_grids),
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
    parts = partition(model, settings.keep_float)
    if not parts.layers:
        raise ModelError(
            "there is nothing to quantize: no convolution or dense layer with constant float "
            "weights is left.\nCheck the model with `eightfold inspect`, and any --keep-float."
        )
    return parts


def _steps_for(settings: Settings) -> dict[str, dict[str, bool]]:
    if settings.effort == "fast":
        return {}
    # A range chosen from a tensor's own values would not fit it once equalised.
    return {n: s for n, s in _STEPS.items() if settings.ranges is None or "feedback" in s}


def _holds(grid: Grid, statistics: Statistics, name: str) -> bool:
    """Arrays may leave the range of pixels after a first sample that did not."""
    low, high = statistics.extremes[name].range
    return low + grid.zero_point > -1 and high + grid.zero_point < TOP + 1


def _search(
    model: ir.Model,
    planner: Planner,
    steps: dict[str, dict[str, bool]],
    judge: Judge | None,
    progress: bool,
) -> tuple[Plan, list[Step]]:
    """Starts from the fast plan and keeps each step that brings the model closer to float."""
    base = f"{planner.method} ranges and bias correction"
    if judge is None:
        recipe = Recipe(**{key: True for step in steps.values() for key in step})
        return planner.plan(recipe), [Step(name, True, None) for name in (base, *steps)]
    recipe = Recipe()
    plan = planner.plan(recipe)
    lowest = judge.divergence(rewrite(model, planner.parts, plan))
    taken = [Step(base, True, lowest)]
    for name, step in tqdm(steps.items(), "trying steps", leave=False, disable=not progress):
        candidate = planner.plan(replace(recipe, **step))
        divergence = judge.divergence(rewrite(model, planner.parts, candidate))
        taken.append(Step(name, divergence < lowest, divergence))
        if divergence < lowest:
            recipe, plan, lowest = replace(recipe, **step), candidate, divergence
    return plan, taken


def _unrounded_ranges(parts: Partition, statistics: Statistics) -> str:
    """For formats that must round the last layers too."""
    names = [name_of(parts.result_of(layer)) for layer in parts.layers]
    return json.dumps({n: statistics.extremes[n].range for n in names if n not in parts.sites})


def _listed_float_ops(parts: Partition, pixel_grids: Mapping[str, Grid]) -> list[FloatOp]:
    """Bringing pixels to their grid is part of quantizing the input."""
    leading = set()
    for name in pixel_grids:
        node = parts.sites[name].value.producer()
        while node is not None:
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
    dead = ~rounded.codes.reshape(len(rounded.scales), -1).any(axis=1)
    seen = statistics.extremes[name_of(parts.result_of(layer))]
    if len(seen.high) == len(dead):
        dead |= seen.high == seen.low
    return Layer(
        name_of(layer), layer.op_type, float(10 * np.log10(signal / noise)), int(dead.sum())
    )
