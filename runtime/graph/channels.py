"""Which axis of a tensor counts its channels: 1 in a feature map, the last in a row of tokens."""

import onnx_ir as ir

from .nodes import attribute, constant_of, is_op
from .operators import Trait, has_trait
from .shapes import rank_of, size_of

_KEY = "channel_axis"


def channel_axis(value: ir.Value) -> int:
    """As `mark_channel_axes` last found it. Copies of the graph keep it, and files do not."""
    return value.meta.get(_KEY, 1)


def channel_count(value: ir.Value) -> int | None:
    return size_of(value, channel_axis(value))


def mark_channel_axes(graph: ir.Graph) -> None:
    """Takes each axis from the operator that makes the tensor, or else from one that reads it.
    If neither needs a particular axis, the tensor inherits that of an operand."""
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        maker, rank = value.producer(), rank_of(value) or 0
        readers = (node for node, position in value.uses() if not position)
        demands = (axis_demanded(node, rank) for node in (maker, *readers))
        value.meta[_KEY] = next(filter(None, demands), None) or _axis_carried(maker, rank) or 1


def axis_demanded(node: ir.Node | None, rank: int) -> int | None:
    if has_trait(node, Trait.CHANNELS_LAST):
        return max(rank - 1, 1)
    return 1 if has_trait(node, Trait.CHANNELS_FIRST) else None


def _axis_carried(node: ir.Node | None, rank: int) -> int | None:
    if node is None or rank < 3:
        return None
    if is_op(node, "Gather") and constant_of(node.inputs[0]) is not None:
        return rank - 1
    if has_trait(node, Trait.RESHAPING):  # it may regroup tokens, or join their channels
        source = node.inputs[0]
        is_last = source and 1 < channel_axis(source) == (rank_of(source) or 0) - 1
        is_moved = size_of(node.outputs[0], -1) == 1 != size_of(source, -1)  # to a map of 1x1
        return rank - 1 if is_last and not is_moved else None
    sources = (v for v in node.inputs if v and constant_of(v) is None and rank_of(v) == rank)
    if (source := next(sources, None)) is None:
        return None
    if has_trait(node, Trait.TRANSPOSING):
        return list(attribute(node, "perm", range(rank)[::-1])).index(channel_axis(source))
    return channel_axis(source)
