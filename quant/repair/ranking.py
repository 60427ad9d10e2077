"""Orders the possible repairs by the error that each removes, over the work that it adds."""

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from ...runtime.graph.nodes import name_of
from ..report.layers.attribution import Costs
from ..scheme.partition import Partition

Repair = frozenset[str]  # nodes that go to float together

# Any node in float costs conversions around it: this share of an average layer's work.
_OVERHEAD = 0.25


def rank_repairs(parts: Partition, costs: Costs, only_ends: bool) -> list[Repair]:
    """Each repair is valued as if the earlier ones were made. One layer always stays integer.

    A layer in float loses the error of its weights. A tensor loses its own only once every
    integer operator that writes or reads it is in float. With `only_ends`, a repair is all that
    lies ahead of some layer, or all from some layer on.
    """
    layers = list(map(name_of, parts.layers))
    macs = {name: costs.macs.get(name, 0) for name in layers}
    overhead = _OVERHEAD * sum(macs.values()) / len(layers) or 1
    errors: dict[Repair, float] = defaultdict(float)
    for name in layers:
        errors[frozenset([name])] += costs.weights[name].value
    for nodes, cost in _tensor_errors(parts, costs):
        errors[nodes] += cost
    touching: dict[str, list[Repair]] = defaultdict(list)
    for nodes in errors:
        for name in nodes:
            touching[name].append(nodes)

    kept: set[str] = set()

    def worth(repair: Repair) -> float:
        new = repair - kept
        near = dict.fromkeys(nodes for name in sorted(new) for nodes in touching[name])
        removed = sum(errors[nodes] for nodes in near if nodes - kept <= new)
        return removed / (sum(macs.get(name, 0) + overhead for name in new) or overhead)

    worths = {repair: worth(repair) for repair in (_ends(parts) if only_ends else errors)}
    ranked = []
    while worths:
        best = max(worths, key=worths.__getitem__)
        del worths[best]
        if best <= kept or kept | best >= macs.keys():
            continue
        kept |= best
        ranked.append(best)
        beside = {name for own in best for nodes in touching[own] for name in nodes}
        stale = {nodes for name in beside for nodes in touching[name]} & worths.keys()
        worths.update({repair: worth(repair) for repair in (worths if only_ends else stale)})
    return ranked


def _ends(parts: Partition) -> Iterator[Repair]:
    nodes, layers = list(parts.integer), set(parts.layers[1:])
    for place, node in enumerate(nodes):
        if node in layers:
            yield from (frozenset(map(name_of, end)) for end in (nodes[:place], nodes[place:]))


def _tensor_errors(parts: Partition, costs: Costs) -> Iterator[tuple[Repair, float]]:
    """Each activation's rounding error, with the nodes that must go to float to remove it."""
    values: dict[str, list[ir.Value]] = defaultdict(list)
    for value, owner in parts.owner_of.items():
        values[owner].append(value)
    for members in values.values():
        maker = members[0].producer()
        if maker is not None and maker in parts.absorbed:
            maker = maker.predecessors()[0]
        readers = (reader for value in members for reader in value.consumers())
        movers = {value.producer() for value in members[1:]}  # they follow their input to float
        nodes = [node for node in (maker, *readers) if node in parts.integer and node not in movers]
        cost = sum(costs.tensors[name_of(value)].value for value in members)
        if nodes and cost:
            yield frozenset(name_of(node) for node in nodes if node is not None), cost
