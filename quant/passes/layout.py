"""Removes the Transposes that a channels-last model has around its convolutions.

Operators that work in any layout (`layout_rules`) form regions, joined by the tensors that they
share. A whole region moves to the layout that leaves the fewest Transposes at its edge. On a tie
it takes the layout of the convolutions beside it, so what remains sits at the model's boundary.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir
import scipy
from onnx_ir.passes import common

from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of, sole_consumer
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.qdq import encoding_in
from .layout_rules import Movable, Operand, is_product, movable
from .permutations import Perm, compose, dims_of, inverse, is_identity, is_weight, rearranged_weight

# Each reader of a tensor, seen through any Transposes, and the layout that it reads it in.
Demands = dict[Operand, Perm]

_LAYOUTS_TRIED = 4  # per region, the commonest at its edge; a bound keeps the pass linear


def cancel_transposes(model: ir.Model) -> bool:
    """Rewrites `model` in place, keeping its inputs and outputs. Returns whether it changed."""
    graph = model.graph
    if not any(_perm_of(node) for node in graph):
        return False
    builder = Builder(graph)
    with _outputs_as_readers(builder):
        sources = dict.fromkeys(_source(node.outputs[0])[0] for node in graph if _perm_of(node))
        changes = [_merge_transposes(builder, source) for source in sources]
        regions = _regions(graph)
        anchored = _anchored_nodes(regions)
        changes += [_choose_layout(builder, region, anchored) for region in regions]
        changes += [_fold_into_weights(builder, node) for node in list(graph)]
        changes += [_replace_by_reshape(builder, node) for node in list(graph)]
    if any(changes):
        graph.sort()
        common.RemoveUnusedNodesPass()(model)
    return any(changes)


@contextmanager
def _outputs_as_readers(builder: Builder) -> Iterator[None]:
    """Lets the graph's outputs be rewired like any node's inputs, then restores their names."""
    graph = builder.graph
    declared = [(value, value.name, value.shape, value.type) for value in graph.outputs]
    caller = ir.Node("", "", list(graph.outputs), num_outputs=0)
    yield
    replaced: dict[ir.Value, ir.Value] = {}
    for index, (old, name, shape, dtype) in enumerate(declared):
        new = caller.inputs[index]
        caller.replace_input_with(index, None)
        if new is not None and new is not old and old not in replaced:
            if new.producer() is None or new.is_graph_output():
                new = builder.op("Identity", new)
            old.name = builder.unique(name or "")
            new.name, new.shape, new.type = name, shape, dtype
            replaced[old] = new
        graph.outputs[index] = replaced.get(old, old)


def _perm_of(node: ir.Node | None) -> Perm:
    """The order of axes of a Transpose of a run-time tensor of known rank; else empty."""
    if node is None or not is_op(node, "Transpose"):
        return ()
    source = node.inputs[0]
    if source is None or not source.shape or constant_of(source) is not None:
        return ()
    axes = list(range(len(source.shape)))
    perm = tuple(attribute(node, "perm", axes[::-1]))
    return perm if sorted(perm) == axes else ()


def _source(value: ir.Value | None) -> tuple[ir.Value, Perm]:
    """The tensor, itself not transposed from another, of which `value` is a layout."""
    assert value is not None
    layout = tuple(range(len(value.shape or _perm_of(value.producer()))))
    while (producer := value.producer()) is not None and (perm := _perm_of(producer)):
        value, layout = producer.inputs[0], compose(perm, layout)
        assert value is not None
    return value, layout


def _readers(source: ir.Value) -> tuple[Demands, list[ir.Node]]:
    """What is asked of `source`, and the Transposes that now provide it."""
    demands: Demands = {}
    transposes: list[ir.Node] = []
    pending = [(source, tuple(range(len(dims_of(source)))))]
    while pending:
        value, layout = pending.pop()
        for node, index in value.uses():
            if node.graph is source.graph and (perm := _perm_of(node)):
                transposes.append(node)
                pending.append((node.outputs[0], compose(layout, perm)))
            else:
                demands[node, index] = layout
    return demands, transposes


def _provide(builder: Builder, source: ir.Value, demands: Demands, old: Sequence[ir.Node]) -> None:
    """Meets `demands` with one Transpose per layout, in place of the `old` ones."""
    for node in old:
        node.replace_input_with(0, None)
    builder.graph.remove(old)
    layouts: dict[Perm, ir.Value] = {}
    for (node, index), perm in demands.items():
        if not is_identity(perm) and perm not in layouts:
            name = f"{name_of(source)}_transposed"
            layouts[perm] = value = builder.op("Transpose", source, name=name, perm=list(perm))
            value.shape, value.type = ir.Shape([dims_of(source)[a] for a in perm]), source.type
        node.replace_input_with(index, layouts.get(perm, source))


def _merge_transposes(builder: Builder, source: ir.Value) -> bool:
    demands, transposes = _readers(source)
    needed = {perm for perm in demands.values() if not is_identity(perm)}
    if len(transposes) == len(needed) and all(node.inputs[0] is source for node in transposes):
        return False
    _provide(builder, source, demands, transposes)
    return True


def _regions(graph: ir.Graph) -> list[list[Movable]]:
    members = [found for node in graph if (found := movable(node))]
    joined = scipy.cluster.hierarchy.DisjointSet(range(len(members)))
    first_seen: dict[ir.Value | None, int] = {}
    for number, member in enumerate(members):
        for value in (*(node.inputs[index] for node, index in member.inputs), *member.outputs):
            joined.merge(number, first_seen.setdefault(value, number))
    regions: dict[int, list[Movable]] = {}
    for number, member in enumerate(members):
        regions.setdefault(joined[number], []).append(member)
    return list(regions.values())


def _anchored_nodes(regions: Sequence[Sequence[Movable]]) -> set[ir.Node | None]:
    """The nodes of the regions that share a tensor, untransposed, with a convolution or pool."""
    anchored: set[ir.Node | None] = set()
    for region in regions:
        uses = [use for member in region for use in member.inputs]
        made = [value for member in region for value in member.outputs]
        producers = (value.producer() for node, index in uses if (value := node.inputs[index]))
        readers = (node for value in made for node, _ in value.uses())
        if any(has_trait(node, Trait.CHANNELS_FIRST) for node in (*producers, *readers)):
            anchored.update((node for node, _ in uses), (value.producer() for value in made))
    return anchored


def _choose_layout(
    builder: Builder, region: Sequence[Movable], anchored: set[ir.Node | None]
) -> bool:
    uses = dict.fromkeys(use for member in region for use in member.inputs)
    made = dict.fromkeys(value for member in region for value in member.outputs)
    sources = {**dict.fromkeys(_source(node.inputs[index])[0] for node, index in uses), **made}
    readers = {source: _readers(source) for source in sources}
    ranks = {len(dims_of(source)) for source in sources}
    if len(ranks) != 1:
        return False

    def demands_in(layout: Perm, source: ir.Value) -> Demands:
        undo = inverse(layout) if source in made else range(len(layout))
        return {
            use: compose(tuple(undo), compose(perm, layout) if use in uses else perm)
            for use, perm in readers[source][0].items()
        }

    is_rounded = any(is_op(node, "QuantizeLinear") for node, _ in uses)
    adrift = region[0].inputs[0][0] not in anchored

    def cost(layout: Perm) -> tuple[int, ...]:
        """Counts of Transposes, the most important first: those that move data, all of them,
        those beside a convolution, after a MatMul that is then rounded, by an anchored region."""
        parting = near = 0
        moving = count = beside = sum(member.penalty(layout) for member in region)
        for source in sources:
            dims = [dims_of(source)[axis] for axis in layout] if source in made else dims_of(source)
            demands = {s: p for s, p in demands_in(layout, source).items() if not is_identity(p)}
            count += len(set(demands.values()))
            moving += sum(_moves_data(dims, perm) for perm in set(demands.values()))
            for node, _ in demands:
                beside += sum(has_trait(n, Trait.CHANNELS_FIRST) for n in (node, source.producer()))
                parting += is_rounded and is_product(source.producer())
                near += adrift and (node in anchored or source.producer() in anchored)
        return moving, count, beside, parting, near

    cancelling = Counter(
        inverse(perm) if use in uses else perm
        for demands, _ in readers.values()
        for use, perm in demands.items()
        if not is_identity(perm)
    )
    candidates = [perm for perm, _ in cancelling.most_common(_LAYOUTS_TRIED)]
    best = min([tuple(range(ranks.pop())), *candidates], key=cost)
    if is_identity(best):
        return False
    for value in made:
        value.shape = ir.Shape([dims_of(value)[axis] for axis in best])
    for source, (_, transposes) in readers.items():
        _provide(builder, source, demands_in(best, source), transposes)
    for member in region:
        member.adapt(builder, best)
    return True


def _moves_data(dims: Sequence[int | ir.SymbolicDim], perm: Perm) -> bool:
    return not is_identity([axis for axis in perm if dims[axis] != 1])


def _fold_into_weights(builder: Builder, flatten: ir.Node) -> bool:
    """Flatten(Transpose(x)) @ W == Flatten(x) @ W with its rows in the order of x's elements."""
    if not is_op(flatten, "Reshape", "Flatten") or flatten.inputs[0] is None:
        return False
    if not _perm_of(flatten.inputs[0].producer()) or len(flatten.outputs[0].shape or ()) != 2:
        return False
    source, perm = _source(flatten.inputs[0])
    features = [dim for dim in dims_of(source)[1:] if isinstance(dim, int)]
    flat = flatten.outputs[0]
    while (dense := sole_consumer(flat)) and is_op(dense, "QuantizeLinear", "DequantizeLinear"):
        if not _is_per_tensor(dense):
            return False
        flat = dense.outputs[0]
    if dense is None or not is_op(dense, "Gemm", "MatMul") or attribute(dense, "transA"):
        return False
    weight, rows = dense.inputs[1], attribute(dense, "transB", 0)
    if dense.inputs[0] is not flat or weight is None or not is_weight(weight):
        return False
    if len(weight.shape or ()) != 2:
        return False
    if perm[0] or len(features) != len(perm) - 1 or dims_of(weight)[rows] != math.prod(features):
        return False
    scaler = weight.producer()
    if scaler and not _is_per_tensor(scaler) and attribute(scaler, "axis", 1) % 2 == rows:
        return False
    order = np.arange(math.prod(features)).reshape(1, *features).transpose(perm).ravel().argsort()
    dense.replace_input_with(1, rearranged_weight(builder, weight, lambda w: w.take(order, rows)))
    _substitute(builder, flatten, builder.op("Flatten", source, name=name_of(flatten)))
    return True


def _is_per_tensor(quantizer: ir.Node) -> bool:
    return (encoding := encoding_in(quantizer)) is not None and encoding.axis is None


def _replace_by_reshape(builder: Builder, node: ir.Node) -> bool:
    """A Transpose that moves only axes of size 1 leaves the elements in their order."""
    perm, source = _perm_of(node), node.inputs[0] if node.inputs else None
    if not perm or source is None or _moves_data(dims_of(source), perm):
        return False
    target = [dim if isinstance(dim := dims_of(source)[axis], int) else -1 for axis in perm]
    if target.count(-1) > 1 or 0 in target:
        return False
    if producer := made_by(source, "Reshape", "Unsqueeze"):
        source = producer.inputs[0]
    shape = builder.constant(target, f"{name_of(node)}_shape", np.int64)
    _substitute(builder, node, builder.op("Reshape", source, shape, name=name_of(node)))
    return True


def _substitute(builder: Builder, node: ir.Node, result: ir.Value) -> None:
    old = node.outputs[0]
    result.shape, result.type = old.shape, old.type
    for reader, index in list(old.uses()):
        reader.replace_input_with(index, result)
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    builder.graph.remove(node)
