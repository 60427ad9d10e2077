"""The whole job on a graph: simplify, calibrate, try each step, keep those that help."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ...calib.statistics import Statistics
from ...datasets import Sample
from ..formats.finishing import RANGES_KEY
from ..graph import name_of
from ..passes import simplify
from .calibration import Settings, calibrate, checked_partition
from .equalise import equalised_weights
from .grid import TOP, Grid
from .holdout import FEWEST_SAMPLES
from .judge import Judge
from .partition import FloatOp, Partition, partition
from .plan import Plan
from .rewrite import rewrite
from .rounding import RoundedWeights
from .search import Step, search, steps_for
from .shared_grids import fixed_scales
from .summary import Layer, describe, listed_float_ops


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


def sketch(model: ir.Model, settings: Settings) -> ir.Model:
    """The graph that quantizing will give, with placeholders for its numbers. It needs no data,
    so a writer can try it before calibration."""
    model = simplify(model)
    parts = checked_partition(model, settings)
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
        float_ops=listed_float_ops(calibrated, settings.targets),
        layers=[describe(layer, parts, plan, statistics) for layer in parts.layers],
        warnings=warnings,
    )


def _unrounded_ranges(parts: Partition, statistics: Statistics) -> str:
    """For formats that must round the last layers too."""
    names = [name_of(parts.result_of(layer)) for layer in parts.layers]
    return json.dumps({n: statistics.extremes[n].range for n in names if n not in parts.sites})
