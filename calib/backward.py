"""Backpropagates a random direction in the outputs (a probe) through the graph."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..runtime.graph.nodes import name_of, values_read
from .gradients import CLAMPS, Backward, rule_for
from .losses import Objective
from .tensors import Tensors


def tensors_for_backward(model: ir.Model) -> list[str]:
    """What the forward pass must keep."""
    names = [name_of(value) for value in model.graph.outputs if value.is_initializer()]
    for node in model.graph:
        for value in node.outputs:
            only_clamped = all(
                reader.op_type in CLAMPS and not position and reader.graph is model.graph
                for reader, position in value.uses()
            )
            if value.name and (value.is_graph_output() or not only_clamped):
                names.append(value.name)
            elif value.name and value.uses() and node.op_type not in ("Conv", "Add"):
                names.append(value.name)  # its own rule may read it
    return names


def backpropagate(
    model: ir.Model, objective: Objective, tensors: Tensors, random: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """The gradient of every float tensor that the outputs depend on, last tensor first."""
    pending: Tensors = {}

    def accumulate(name: str, gradient: np.ndarray) -> None:
        if gradient.size:  # a detector may find nothing
            gradient = gradient.astype(np.float32, copy=False)
            pending[name] = pending[name] + gradient if name in pending else gradient

    for loss in objective.losses:
        for name, direction in loss.probe(tensors, random).items():
            accumulate(name, direction)
    for node in reversed(model.graph):
        names = [name_of(value) for value in node.outputs]
        arrived = {name: pending.pop(name) for name in names if name in pending}
        yield from arrived.items()
        is_discrete = any(name in tensors and not _is_float(tensors[name]) for name in names[:1])
        if not arrived and not (is_discrete and node.op_type != "Shape"):
            continue
        for position, value in enumerate(values_read(node)):
            name = name_of(value)
            if value is None or value.const_value is not None:
                continue
            if name in tensors and not _is_float(tensors[name]):
                continue
            gradient = _by_rule(node, position, arrived, tensors)
            if gradient is None:
                gradient = _stand_in(tensors[name], arrived, tensors, random)
            accumulate(name, gradient)
    yield from pending.items()


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def _by_rule(node: ir.Node, position: int, arrived: Tensors, tensors: Tensors) -> np.ndarray | None:
    is_reached = name_of(node.outputs[0]) in arrived or (arrived and node.op_type == "Split")
    rule = rule_for(node) if is_reached else None
    return rule and rule(Backward(node, position, arrived, tensors))


def _stand_in(
    x: np.ndarray, arrived: Tensors, tensors: Tensors, random: np.random.Generator
) -> np.ndarray:
    """For an operator with no rule: noise, sized so that a relative error passes through as is.

    Where no gradient arrives, as at ArgMax, `x` is probed as if it were an output.
    """
    stakes = [np.square(g).mean() * np.square(tensors[name]).sum() for name, g in arrived.items()]
    energy = np.square(x, dtype=np.float64).sum()
    size = np.sqrt((sum(stakes) if arrived else 1) / energy) if energy > 0 else 0
    return random.standard_normal(x.shape, np.float32) * np.float32(size)
