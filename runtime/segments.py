"""Cuts a lowered graph into as few integer and float segments as its dependencies allow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from .errors import ModelError
from .graph.nodes import name_of, values_read
from .lowering.state import Lowering
from .program import Op, Program

Unit = Op | ir.Node


@dataclass(frozen=True)
class FloatSegment:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[ir.Node, ...]


class FloatNode(NamedTuple):
    name: str
    op_type: str


def split_segments(lowering: Lowering) -> list[Program | FloatSegment]:
    """Segments in running order. What depends on no input is left to the float segments."""
    graph = lowering.model.graph
    wanted = [name_of(value) for value in graph.outputs]
    # Float segments have even levels and integer ones odd. Constants have no level.
    levels = {name_of(value): 0 for value in graph.inputs if not value.is_initializer()}
    given = set(levels)
    members: dict[int, list[Unit]] = defaultdict(list)
    units = _in_order(lowering, wanted)
    from_constants = {name for unit in units if isinstance(unit, Op) for name in unit.inputs}
    from_constants.update(wanted)
    for unit in units:
        known = [levels[name] for name in reads(unit) if name in levels]
        if isinstance(unit, Op):
            level = max(known, default=0) | 1
        elif known or from_constants.intersection(_writes(unit)):
            level = max(known, default=0)
            level += level % 2
        else:
            continue
        members[level].append(unit)
        for name in _writes(unit):
            # A value that has left an integer segment can only enter a later one.
            levels[name] = level + (isinstance(unit, Op) and name in lowering.values)

    constants = [name for name in wanted if name not in levels]
    segments: list[Program | FloatSegment] = []
    needed = set(wanted)
    for level in sorted(members, reverse=True):
        made = [name for unit in members[level] for name in _writes(unit)]
        read = dict.fromkeys(name for unit in members[level] for name in reads(unit))
        inside = set(made)
        inputs = tuple(name for name in read if name in levels and name not in inside)
        outputs = tuple(name for name in made if name in needed)
        needed.update(inputs)
        if level % 2:
            ops = tuple(unit for unit in members[level] if isinstance(unit, Op))
            segments.append(Program(inputs, outputs, ops))
        else:
            nodes = _in_order(lowering, list(outputs), stop=given | set(inputs), lowered=False)
            floats = tuple(node for node in nodes if isinstance(node, ir.Node))
            segments.append(FloatSegment(inputs, outputs, floats))
    if constants:
        segments.append(FloatSegment((), tuple(constants), ()))
    return segments[::-1]


def float_nodes_in(segments: Sequence[Program | FloatSegment]) -> list[FloatNode]:
    """Those that depend on an input. The others are computed once."""
    nodes = []
    for segment in segments:
        varying = set(segment.inputs)
        for node in segment.nodes if isinstance(segment, FloatSegment) else ():
            if varying.intersection(reads(node)):
                varying.update(name_of(value) for value in node.outputs)
                nodes.append(FloatNode(name_of(node), node.op_type))
    return nodes


def reads(unit: Unit) -> Sequence[str]:
    return unit.inputs if isinstance(unit, Op) else [*filter(None, map(name_of, values_read(unit)))]


def _writes(unit: Unit) -> list[str]:
    return [unit.output] if isinstance(unit, Op) else [v.name for v in unit.outputs if v.name]


def _in_order(
    lowering: Lowering, wanted: list[str], stop: set[str] | None = None, lowered: bool = True
) -> list[Unit]:
    """Everything that the wanted names depend on, each unit after those that it reads."""
    order: list[Unit] = []
    done, entered = set(stop or ()), set()
    stack: list[str | Unit] = list(reversed(wanted))
    while stack:
        item = stack.pop()
        if isinstance(item, Unit):
            order.append(item)
            done.update(_writes(item))
        elif item not in done and (unit := _maker(lowering, item, lowered)) is not None:
            if item in entered:
                raise ModelError(f"'{item}' depends on itself.\nExport the model again.")
            entered.add(item)
            stack += [unit, *reversed(reads(unit))]
    return order


def _maker(lowering: Lowering, name: str, lowered: bool) -> Unit | None:
    if name in lowering.ops:
        return lowering.ops[name]
    value = lowering.values.get(name)
    if value is None:
        raise ModelError(f"nothing in the graph computes '{name}'.\nExport the model again.")
    return lowering.export(value) if lowered and value in lowering.held else value.producer()
