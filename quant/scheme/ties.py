"""Finds which channels of which tensors must be scaled by one and the same factor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import scipy

from ...runtime.graph.channels import axis_demanded, channel_axis, channel_count
from ...runtime.graph.nodes import attribute, constant_of, is_op, operand
from ...runtime.graph.operators import Factor, OperatorRow, Role
from ...runtime.graph.shapes import rank_of, size_of
from .gates import Gate
from .partition import Partition, data_operands
from .sharing import sharing_weights

FIXED = 0  # the factor that must stay 1


@dataclass(frozen=True)
class Ties:
    """For each channel of each rounded tensor, the number of its factor."""

    factor_of: dict[ir.Value, np.ndarray]
    count: int


class _Links:
    def __init__(self, parts: Partition) -> None:
        self.ids: dict[ir.Value, np.ndarray] = {}
        self.count = FIXED + 1
        self._edges = [np.zeros((2, 1), np.intp)]
        for value in parts.owner_of:
            channels = channel_count(value)
            self.ids[value] = np.arange(self.count, self.count + (channels or 1))
            self.count += channels or 1
            if channels is None:
                self.fix(value)

    def fix(self, *values: ir.Value) -> None:
        for value in values:
            if value in self.ids:
                self.tie(self.ids[value], np.full_like(self.ids[value], FIXED))

    def tie(self, ours: np.ndarray, theirs: np.ndarray) -> None:
        self._edges.append(np.stack([ours, theirs]))

    def join(self, ours: ir.Value | None, theirs: ir.Value | None) -> None:
        """The two tensors get the same factors, or none."""
        if ours in self.ids and theirs in self.ids and len(self.ids[ours]) == len(self.ids[theirs]):
            self.tie(self.ids[ours], self.ids[theirs])
        else:
            self.fix(*filter(None, (ours, theirs)))

    def components(self) -> Ties:
        ends = np.concatenate(self._edges, axis=1)
        shape = (self.count, self.count)
        links = scipy.sparse.coo_array((np.ones(ends.shape[1]), (ends[0], ends[1])), shape)
        count, labels = scipy.sparse.csgraph.connected_components(links, directed=False)
        labels = (labels - labels[FIXED]) % count
        return Ties({value: labels[ids] for value, ids in self.ids.items()}, count)


def find_ties(parts: Partition, gates: Sequence[Gate] = ()) -> Ties:
    """A factor can vary if layers on both sides absorb it and every node between passes it on."""
    links = _Links(parts)
    for value in parts.owner_of:
        ends = [value.producer(), *(n for n in value.consumers() if not is_op(n, "Shape"))]
        if value.is_graph_output() or any(
            node not in parts.integer and node not in parts.absorbed for node in ends
        ):
            links.fix(value)
    crossed = {node for gate in gates for node in gate.nodes}
    for gate in gates:
        links.join(gate.source, gate.result)
    for first, *others in sharing_weights(parts.layers):
        for layer in others:
            links.join(first.inputs[0], layer.inputs[0])
            links.join(parts.result_of(first), parts.result_of(layer))
    for node, row in parts.integer.items():
        if node in crossed:
            continue
        inputs = data_operands(node, row)
        outputs = list(node.outputs) if node.op_type == "Split" else [parts.result_of(node)]
        if row.role is Role.LAYER:
            links.fix(*(v for v in inputs + outputs if not _has_channels_of(node, v)))
        elif row.factor is Factor.ABSORBED:
            links.fix(*inputs, *(v for v in outputs if not _has_channels_of(node, v)))
        elif not _link(node, row, inputs, outputs, links):
            links.fix(*inputs, *outputs)
    return links.components()


def _has_channels_of(node: ir.Node, value: ir.Value) -> bool:
    """Whether the tensor's channels are those that the node has constants for."""
    return axis_demanded(node, rank_of(value) or 0) in (None, channel_axis(value))


def _link(
    node: ir.Node, row: OperatorRow, inputs: list[ir.Value], outputs: list[ir.Value], links: _Links
) -> bool:
    """Ties the node's input channels to its output channels, if a factor can pass through."""
    if row.factor is Factor.BLOCKED or any(v not in links.ids for v in inputs + outputs):
        return False
    axes = set(map(channel_axis, inputs + outputs))
    if row.factor is Factor.PERMUTED:
        order = attribute(node, "perm", range(rank_of(inputs[0]) or 0)[::-1])
        if len(order) < 2 or order[channel_axis(outputs[0])] != channel_axis(inputs[0]):
            return False
    elif row.factor is Factor.RESHAPED:
        if not _keeps_channels(inputs[0], outputs[0]):
            return False
    elif len(axes) > 1 or len({rank_of(value) for value in inputs + outputs}) > 1:
        return False
    sources, results = ([links.ids[value] for value in side] for side in (inputs, outputs))
    on_channels = attribute(node, "axis", 0) % (rank_of(inputs[0]) or 1) in axes
    if row.factor is Factor.JOINED and on_channels:
        sources = [np.concatenate(sources)]
    elif row.factor is Factor.GATED:
        carrier = int(inputs[0].shape != outputs[0].shape)
        links.fix(inputs[1 - carrier])
        sources = [sources[carrier]]
    elif node.op_type == "Split" and on_channels:
        results = [np.concatenate(results)]
    elif node.op_type == "Slice":
        if (kept := _sliced_channels(node, *axes)) is None:
            return False
        sources = [sources[0][kept]]
    if len({len(ids) for ids in sources + results}) > 1:
        return False
    for ids in sources + results[1:]:
        links.tie(ids, results[0])
    return True


def _keeps_channels(before: ir.Value, after: ir.Value) -> bool:
    """Whether both have the same channels with as many elements in each."""

    def layout(value: ir.Value) -> tuple[int | None, int]:
        inner = range(channel_axis(value) + 1, rank_of(value) or 0)
        return channel_count(value), math.prod(size_of(value, axis) or 0 for axis in inner)

    return layout(before) == layout(after) and all(layout(before))


def _sliced_channels(node: ir.Node, channels: int) -> slice | None:
    if any(value is not None and constant_of(value) is None for value in node.inputs[1:]):
        return None
    starts, ends, axes, strides = (constant_of(operand(node, i)) for i in range(1, 5))
    assert starts is not None and ends is not None
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        if axis % (rank_of(node.inputs[0]) or 1) == channels:
            return slice(int(starts[at]), int(ends[at]), 1 if strides is None else int(strides[at]))
    return slice(None)


def tied_groups(ids: Mapping[str, np.ndarray]) -> list[set[str]]:
    """The tensors that are linked by a shared factor. `ids` are each one's free factors."""
    joined = scipy.cluster.hierarchy.DisjointSet(name for name, own in ids.items() if own.size)
    first_seen: dict[int, str] = {}
    for name, own in ids.items():
        for other in {first_seen.setdefault(number, name) for number in own.tolist()}:
            joined.merge(name, other)
    return sorted(joined.subsets(), key=min)
