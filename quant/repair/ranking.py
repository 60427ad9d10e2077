"""Orders the possible repairs by the error that each removes, over the time that it adds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import onnx_ir as ir

from ...runtime.graph.nodes import name_of
from ..report.layers.attribution import Costs
from ..scheme.partition import Partition
from ..scheme.work import float_time, widening_time


class Edit(NamedTuple):
    """A node that goes to float, or an activation that gets 16 bits."""

    kind: Literal["float", "wide"]
    name: str


Repair = frozenset[Edit]  # edits that are made together


class _Rounding(NamedTuple):
    """One source of error. Any one of its `cures` removes it."""

    error: float
    cures: tuple[Repair, ...]


def names_in(repair: Repair, kind: str) -> set[str]:
    return {edit.name for edit in repair if edit.kind == kind}


def rank_repairs(parts: Partition, costs: Costs, widenable: Collection[str] = ()) -> list[Repair]:
    """Each repair is valued as if the earlier ones were made. One layer always stays integer.

    A layer in float loses the error of its weights. An activation loses its own with 16 bits, or
    once every integer operator that writes or reads it is in float. For a target with one integer
    part, a repair is all that lies ahead of some layer, or all from some layer on.
    """
    layers, only_ends = _in_float(parts.layers), parts.profile.one_integer_part
    times = {Edit("float", name_of(node)): float_time(node) for node in parts.integer}
    times |= {Edit("wide", name): widening_time(parts, parts.sharing(name)) for name in widenable}
    roundings = list(_roundings(parts, costs, widenable))
    touching: dict[Edit, list[_Rounding]] = defaultdict(list)
    for rounding in roundings:
        for edit in frozenset[Edit]().union(*rounding.cures):
            touching[edit].append(rounding)

    made: set[Edit] = set()

    def near(repair: Repair) -> Iterable[_Rounding]:
        return dict.fromkeys(rounding for edit in sorted(repair) for rounding in touching[edit])

    def cured_by(repair: Repair) -> list[_Rounding]:
        left = (r for r in near(repair - made) if not any(cure <= made for cure in r.cures))
        return [r for r in left if any(cure - made <= repair for cure in r.cures)]

    def worth(repair: Repair) -> float:
        time = sum(times[edit] for edit in sorted(repair - made))
        return sum(rounding.error for rounding in cured_by(repair)) / (time or 1)

    offered = _ends(parts) if only_ends else (cure for r in roundings for cure in r.cures)
    worths = {repair: worth(repair) for repair in offered}
    ranked = []
    while worths:
        best = max(worths, key=worths.__getitem__)
        del worths[best]
        if not cured_by(best) or made | best >= layers:
            continue
        made |= best
        ranked.append(best)
        beside = frozenset[Edit]().union(*(cure for r in near(best) for cure in r.cures))
        stale = {cure for rounding in near(beside) for cure in rounding.cures} & worths.keys()
        worths.update({repair: worth(repair) for repair in (worths if only_ends else stale)})
    return ranked


def _in_float(nodes: Iterable[ir.Node]) -> Repair:
    return frozenset(Edit("float", name_of(node)) for node in nodes)


def _ends(parts: Partition) -> Iterator[Repair]:
    nodes, layers = list(parts.integer), set(parts.layers[1:])
    for place, node in enumerate(nodes):
        if node in layers:
            yield from map(_in_float, (nodes[:place], nodes[place:]))


def _roundings(parts: Partition, costs: Costs, widenable: Collection[str]) -> Iterator[_Rounding]:
    for layer in parts.layers:
        yield _Rounding(costs.weights[name_of(layer)].value, (_in_float([layer]),))
    for name, error in _activation_errors(parts, costs).items():
        wide = frozenset([Edit("wide", name)] if name in widenable else [])
        cures = tuple(filter(None, (wide, _in_float(_around(parts, name)))))
        if error and cures:
            yield _Rounding(error, cures)


def _activation_errors(parts: Partition, costs: Costs) -> dict[str, float]:
    """Only tensors that a layer reads or writes are measured. Any other, such as the one that
    squeeze-and-excite scales, is taken to be as harmful as the mildest that it is made from."""
    errors: dict[str, float] = {}

    def sources(value: ir.Value) -> Iterator[float]:
        maker = value.producer()
        is_integer = maker in parts.integer or maker in parts.absorbed
        for operand in filter(None, maker.inputs if maker is not None and is_integer else ()):
            owner = parts.owner_of.get(operand)
            yield from sources(operand) if owner is None else [errors.get(owner, 0)]

    for name, activation in parts.activations.items():
        names = [name_of(value) for value in parts.sharing(name)]
        measured = [costs.tensors[own].value for own in names if own in costs.tensors]
        errors[name] = sum(measured) if measured else min(sources(activation.value), default=0)
    return errors


def _around(parts: Partition, name: str) -> list[ir.Node]:
    """The nodes that must go to float for an activation not to be rounded."""
    members = parts.sharing(name)
    maker = parts.maker_of(members[0])
    readers = (reader for value in members for reader in value.consumers())
    movers = {value.producer() for value in members[1:]}  # they follow their input to float
    return [
        n for n in (maker, *readers) if n is not None and n in parts.integer and n not in movers
    ]
