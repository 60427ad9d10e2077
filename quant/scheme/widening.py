"""Gives 16 bits to the few activations that need them, or to all."""

import math
from collections.abc import Collection

import onnx_ir as ir

from ...runtime.graph.encoding import SMALLEST_SCALE, Encoding, code_range, step_count
from ...runtime.graph.nodes import is_op
from ...runtime.graph.operators import Factor, row_of
from ...runtime.graph.qdq import INT16, UINT16
from .equalise import Encodings, Ranges
from .imposed import share_concat_encodings
from .integer_io import leading_steps
from .partition import Partition
from .stream import has_wide_kernel
from .work import gate_time, model_time, widening_time

_TIME_ALLOWED = 0.1  # of the model's
_LEAST_SHARE, _LEAST_GAIN = 0.01, 0.15  # of the activations' cost: for each one, and for all
_HEADROOM = 2  # room for values larger than those seen


def widenable(parts: Partition) -> set[str]:
    """With integer inputs and outputs, the tensors at the ends stay bytes whatever is planned. So
    do those beside an operator that the target has no 16-bit kernel for."""
    ends = set()
    for value, owner in parts.owner_of.items() if parts.profile.plain_input else ():
        inputs = value.graph.inputs if value.graph is not None else ()
        is_first = any(value.producer() in leading_steps(source) for source in inputs)
        if is_first or value.is_graph_input() or value.is_graph_output():
            ends.add(owner)
    for value, owner in parts.owner_of.items() if parts.profile.only_8_bits else ():
        maker, readers = parts.maker_of(value), value.consumers()
        is_made = maker in parts.integer and takes_any_width(maker, parts)
        if value.is_graph_output() or not (
            is_made and all(_reads_any_width(n, parts) for n in readers)
        ):
            ends.add(owner)
    return parts.activations.keys() - ends


def takes_any_width(node: ir.Node | None, parts: Partition) -> bool:
    """A scaling has a kernel with 16 bits too, which only the partition can tell."""
    row = parts.integer.get(node) if node else None
    return row is not None and (has_wide_kernel(node) or row.factor is Factor.ABSORBED)


def _reads_any_width(node: ir.Node, parts: Partition) -> bool:
    is_unrounded = node in parts.layers and parts.result_of(node) in parts.inner
    return is_op(node, "Shape") or (takes_any_width(node, parts) and not is_unrounded)


def worth_widening(parts: Partition, ranges: Ranges) -> frozenset[str]:
    """The activations that gain most for their time, as far as the time allows, if they hold much
    of the cost. Those whose factors cross a gate go together, and then need no gate."""
    costs, gated = ranges.costs, ranges.gated_groups
    total, whole = sum(costs.values()), model_time(parts) + sum(map(gate_time, ranges.gates))
    offers, free = [], widenable(parts)
    for names in map(sorted, [*gated, *({name} for name in costs.keys() - set().union(*gated))]):
        if (cost := sum(costs[name] for name in names)) > _LEAST_SHARE * total and free >= {*names}:
            values = [value for name in names for value in parts.sharing(name)]
            spared = sum(gate_time(gate) for gate in ranges.gates if gate.result in values)
            time = (widening_time(parts, values) - spared) / whole
            offers.append((time * total / cost, time, cost, names))
    chosen, gained, allowed = set(), 0, _TIME_ALLOWED
    for price, time, cost, names in sorted(offers):
        if price < 1 and time <= allowed:
            chosen, gained, allowed = chosen.union(names), gained + cost, allowed - time
    return frozenset(chosen if gained > _LEAST_GAIN * total else ())


def widened(narrow: Encoding, ceiling: float) -> Encoding:
    """For an activation with no measured effect, whose range is that of its values."""
    finer = step_count(UINT16) // step_count(narrow.dtype)
    scale = narrow.scale * (1 if ceiling < math.inf else _HEADROOM) / finer
    return Encoding(max(scale, SMALLEST_SCALE), narrow.zero_point * finer, UINT16)


def all_widened(narrows: Encodings, parts: Partition, exact: Collection[str]) -> Encodings:
    """From min-max ranges with no factors. The `exact` activations lose nothing at 8 bits."""
    if not parts.profile.one_width:
        return {
            name: narrow if name in exact else widened(narrow, parts.activations[name].ceiling)
            for name, narrow in narrows.items()
        }
    encodings = {}
    for name, narrow in narrows.items():
        activation, magnitude = parts.activations[name], max(map(abs, narrow.range))
        maker = activation.value.producer()
        is_bounded = maker in parts.integer and row_of(maker).natural_encoding
        top = 1 if is_bounded else min(_HEADROOM * magnitude, activation.ceiling)
        encodings[name] = Encoding(max(top / -code_range(INT16)[0], SMALLEST_SCALE), 0, INT16)
    share_concat_encodings(parts, encodings, {}, ())
    return encodings
