"""What the report says of a plan."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ..formats.boundary_forms import leading_steps
from ..graph import name_of
from .calibration import Calibrated
from .equalise import equalised_weights
from .partition import FloatOp, Partition
from .plan import Plan
from .targets import Target


@dataclass(frozen=True)
class Layer:
    name: str
    op_type: str
    weight_sqnr_db: float
    dead_channels: int  # outputs that were the same on every sample


def listed_float_ops(calibrated: Calibrated, target: Target) -> list[FloatOp]:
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


def describe(layer: ir.Node, parts: Partition, plan: Plan, statistics: Statistics) -> Layer:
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
