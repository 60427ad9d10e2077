"""What the report says of a plan."""

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ...runtime.graph.nodes import name_of
from .calibration import Calibrated
from .integer_io import leading_steps
from .partition import FloatOp, Partition
from .plan import Plan


def listed_float_ops(calibrated: Calibrated) -> list[FloatOp]:
    """Bringing pixels to their encoding is part of quantizing the input. For a plain input, the
    writer makes integers of what leads from there to the first rounding."""
    parts, leading = calibrated.planner.parts, set()
    for steps in map(
        leading_steps, calibrated.model.graph.inputs if parts.profile.plain_input else ()
    ):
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
