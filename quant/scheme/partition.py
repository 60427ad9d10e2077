"""Decides which nodes run as integers, and which tensors are rounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from ...runtime.graph.attention import Attention, attention_from, is_product
from ...runtime.graph.channels import channel_axis, channel_count
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.foreign import runnable
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import attribute, constant_of, is_op, name_of, sole_consumer
from ...runtime.graph.operators import (
    Factor,
    OperatorRow,
    Role,
    Trait,
    formula_operands,
    has_trait,
    row_of,
)
from ...runtime.graph.shapes import rank_of
from ...runtime.graph.walks import sized_by_a_selection
from ..passes.fusions import FUSED_NAMES_KEY
from .profiles import DEFAULT_TARGET, PROFILES, Profile
from .stream import carries, find_stream, scaled_operand

_TAIL_SOFTMAX = OperatorRow(role=Role.RESCALE)
# Arithmetic is pointwise too where all its operands are numbers or stem from one tensor.
_POINTWISE_ARITHMETIC = OperatorRow(role=Role.POINTWISE, operands=None)
_BIAS = OperatorRow(Trait.LINEAR, Role.RESCALE, operands=0)
_IN_ATTENTION = OperatorRow(role=Role.RESCALE, operands=0)
_PRODUCT = OperatorRow(role=Role.RESCALE, operands=2)
_SCALING = OperatorRow(role=Role.RESCALE, factor=Factor.ABSORBED, operands=2)
_JOINED_AGAIN = OperatorRow(role=Role.MOVE, factor=Factor.JOINED, operands=None)


@dataclass(frozen=True)
class FloatOp:
    """A node that stays in float."""

    name: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Activation:
    """A tensor with its own encoding. If saturation replaces a Clip, `ceiling` is its top."""

    value: ir.Value
    ceiling: float = math.inf

    @property
    def channels(self) -> int:
        return channel_count(self.value) or 1


@dataclass
class Partition:
    """`owner_of` names, for every rounded tensor, the activation whose encoding it has."""

    profile: Profile
    integer: dict[ir.Node, OperatorRow] = field(default_factory=dict)
    # A MatMul's bias, and the clamps that saturation stands in for.
    absorbed: set[ir.Node] = field(default_factory=set)
    in_chains: dict[ir.Value, None] = field(default_factory=dict)  # inside pointwise chains
    activations: dict[str, Activation] = field(default_factory=dict)
    owner_of: dict[ir.Value, str] = field(default_factory=dict)
    float_ops: list[FloatOp] = field(default_factory=list)
    stream: set[ir.Value] = field(default_factory=set)  # see stream.py
    attentions: list[Attention] = field(default_factory=list)
    # Never rounded, as one kernel makes and reads them: inside attention, and around a GELU.
    inner: dict[ir.Value, None] = field(default_factory=dict)

    @property
    def layers(self) -> list[ir.Node]:
        return self.with_role(Role.LAYER)

    def with_role(self, role: Role) -> list[ir.Node]:
        return [node for node, row in self.integer.items() if row.role is role]

    def result_of(self, node: ir.Node) -> ir.Value:
        """A node's output, taken after the nodes that it absorbs."""
        while (reader := sole_consumer(node.outputs[0])) is not None and reader in self.absorbed:
            node = reader
        return node.outputs[0]

    def maker_of(self, value: ir.Value) -> ir.Node | None:
        """The inverse of `result_of`."""
        node = value.producer()
        while node is not None and node in self.absorbed:
            node = node.predecessors()[0]
        return node

    def absorbed_clamp(self, value: ir.Value) -> tuple[float, float] | None:
        """The bounds that this tensor's saturation must keep."""
        return clamp_of(value.producer()) if value.producer() in self.absorbed else None

    def exists_only_rounded(self, value: ir.Value) -> bool:
        """Whether an integer kernel makes it, so that even float nodes read it rounded."""
        return self.maker_of(value) in self.integer and value not in self.in_chains

    def sharing(self, name: str) -> list[ir.Value]:
        """The tensors that have this activation's encoding."""
        return [value for value, owner in self.owner_of.items() if owner == name]

    def add_activation(self, value: ir.Value) -> None:
        bounds = self.absorbed_clamp(value)
        self.activations[name_of(value)] = Activation(value, bounds[1] if bounds else math.inf)
        self.owner_of[value] = name_of(value)


def partition(
    model: ir.Model, keep_float: Sequence[str] = (), profile: Profile = PROFILES[DEFAULT_TARGET]
) -> Partition:
    """Layers are integer, and so is whatever else can be that lies on a path between two.

    So what follows the last layers, such as a detector's box decoding, stays in float. A
    target with integer ends also gets the tails that are integer all the way to an output.
    """
    nodes, found = list(model.graph), Partition(profile)
    can_run = set(map(name_of, runnable(model).graph))
    attentions = list(filter(None, map(attention_from, nodes)))
    found.stream = find_stream(nodes, attentions)
    rows = _rows_in_context(nodes, attentions, found.stream)
    capable, reasons = _capable_nodes(nodes, rows, keep_float, can_run)
    _drop_broken_attentions(attentions, capable, reasons)
    layers = {node for node, row in capable.items() if row.role in (Role.LAYER, Role.EMBEDDING)}
    wanted = layers | {node for node in capable if has_trait(node, Trait.NORMALISING)}
    before_a_layer = set()
    for node in reversed(nodes):
        readers = node.successors()
        if node in capable and not wanted.isdisjoint(readers):
            wanted.add(node)
        if any(reader in layers or reader in before_a_layer for reader in readers):
            before_a_layer.add(node)
    wanted |= _moves_after_norms(capable, wanted)

    tail = _integer_tail(nodes, capable, keep_float) if profile.integer_ends else {}
    capable = {node: row for node in nodes if (row := capable.get(node) or tail.get(node))}
    whole = {node: attention for attention in attentions for node in attention.nodes}
    rounding: dict[ir.Node, OperatorRow] = {}  # the integer nodes, and their biases
    for node, row in capable.items():
        operands = whole[node].operands if node in whole else data_operands(node, row)
        has_codes = any(found.maker_of(value) in found.integer for value in filter(None, operands))
        last = whole[node].nodes[-1] if node in whole else node
        is_wanted = last in wanted or last in tail
        if row is _BIAS and node.predecessors()[0] in found.integer:
            found.absorbed.add(node)
            rounding[node] = row
        elif _follows_a_rounding(node, rounding):
            found.absorbed.add(node)
        elif node in layers or (is_wanted and has_codes):
            found.integer[node] = rounding[node] = row
    found.attentions = [a for a in attentions if a.nodes[0] in found.integer]
    _find_inner(found)
    _place_activations(found, before_a_layer)
    if profile.integer_ends:
        _round_ends(found)

    for node in nodes:
        if node not in found.integer and node not in found.absorbed and _computes_floats(node):
            is_early = node in before_a_layer
            place = "ahead of a layer, on floats" if is_early else "after the last layer"
            found.float_ops.append(FloatOp(name_of(node), node.op_type, reasons.get(node, place)))
    return found


def _moves_after_norms(capable: dict[ir.Node, OperatorRow], wanted: set[ir.Node]) -> set[ir.Node]:
    """Those after a last norm, such as the choice of a class token. They round nothing."""
    found: set[ir.Node] = set()
    for node, row in capable.items():
        maker = next(iter(node.predecessors()), None)
        follows = maker in found or (maker in capable and has_trait(maker, Trait.NORMALISING))
        if follows and row.role is Role.MOVE and node not in wanted:
            found.add(node)
    return found


def _find_inner(found: Partition) -> None:
    for attention in found.attentions:
        found.inner.update(dict.fromkeys(node.outputs[0] for node in attention.nodes[:-1]))
    for sums in map(found.result_of, found.layers):
        gelu = None if found.absorbed_clamp(sums) else sole_consumer(sums)
        if gelu is not None and gelu in found.integer and is_op(gelu, "Gelu"):
            scaling = sole_consumer(gelu.outputs[0])
            if scaling is not None and found.integer.get(scaling) is _SCALING:
                found.inner.update(dict.fromkeys((sums, gelu.outputs[0])))


def _integer_tail(
    nodes: list[ir.Node], capable: dict[ir.Node, OperatorRow], keep_float: Sequence[str]
) -> dict[ir.Node, OperatorRow]:
    """The nodes from which only integer ones lead to the outputs, with no layer among them.

    A Concat there joins heads, such as boxes and scores, which one encoding would not serve.
    """
    tail: dict[ir.Node, OperatorRow] = {}
    for node in reversed(nodes):
        row = capable.get(node)
        if is_op(node, "Softmax") and not any(matches(node, pattern) for pattern in keep_float):
            row = _TAIL_SOFTMAX
        if row is None or row.role is Role.LAYER or is_op(node, "Concat"):
            continue
        if all(reader in tail or is_op(reader, "Shape") for reader in node.successors()):
            tail[node] = row
    return tail


def _round_ends(found: Partition) -> None:
    for node, row in found.integer.items():
        result = found.result_of(node)
        must_round = row.role is Role.LAYER or result.is_graph_output()
        if must_round and result not in found.owner_of and result not in found.inner:
            found.add_activation(result)
        if result.is_graph_output():
            found.in_chains.pop(result, None)


def _computes_floats(node: ir.Node) -> bool:
    """False for the arithmetic on shapes that a model with symbolic sizes carries."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    return node.op_type != "Shape" and any(
        value.dtype is None or value.dtype.is_floating_point() for value in values
    )


def _rows_in_context(
    nodes: list[ir.Node], attentions: Sequence[Attention], stream: set[ir.Value]
) -> dict[ir.Node, OperatorRow]:
    """For the nodes whose neighbours give them an integer form that their operator lacks."""
    rows: dict[ir.Node, OperatorRow] = {}
    for node in nodes:
        scaled = scaled_operand(node) if stream else None
        if is_product(node):
            rows[node] = _PRODUCT
        elif add := matmul_bias_add(node):
            rows[add] = _BIAS
        elif scaled and (
            {scaled, node.outputs[0]} & stream or is_op(scaled.producer(), "Gelu", "Gather")
        ):
            rows[node] = _SCALING
        elif is_op(node, "Add", "Sub", "Concat") and node.outputs[0] in stream and carries(node):
            # Such as a class token, or the embedding of positions.
            rows[node] = replace(row_of(node), accepts=_has_finite_constants)
    for attention in attentions:
        rows |= dict.fromkeys(attention.nodes[1:-1], _IN_ATTENTION)
    return rows


def _has_finite_constants(node: ir.Node) -> bool:
    return all(
        c is None or (c.size and np.isfinite(c).all()) for c in map(constant_of, node.inputs)
    )


def _drop_broken_attentions(
    attentions: list[Attention], capable: dict[ir.Node, OperatorRow], reasons: dict[ir.Node, str]
) -> None:
    """Attention is one kernel, so it stays in float whole."""
    for attention in attentions:
        if reason := next((reasons[node] for node in attention.nodes if node in reasons), None):
            for node in attention.nodes:
                capable.pop(node, None)
                reasons[node] = reason


def _capable_nodes(
    nodes: list[ir.Node],
    rows: dict[ir.Node, OperatorRow],
    keep_float: Sequence[str],
    can_run: set[str],
) -> tuple[dict[ir.Node, OperatorRow], dict[ir.Node, str]]:
    """The nodes that have an integer form, and why each of the others has none."""
    capable: dict[ir.Node, OperatorRow] = {}
    reasons: dict[ir.Node, str] = {}
    root_of: dict[ir.Value, ir.Value] = {}  # the tensor that a pointwise chain starts from
    may_be_empty, front_ends = sized_by_a_selection(nodes), _ahead_of_a_log(nodes)
    for node in nodes:
        row = rows.get(node) or row_of(node)
        operands = data_operands(node, _POINTWISE_ARITHMETIC)
        roots = {root_of.get(value, value) for value in operands}
        is_pointwise = (
            len(roots) == 1 and row not in (_BIAS, _IN_ATTENTION) and _is_scalar_function(node)
        )
        if is_pointwise and row.role is not Role.POINTWISE:
            row = _POINTWISE_ARITHMETIC
        if row is _BIAS and node.predecessors()[0] in capable:
            capable[node] = row
        elif any(matches(node, pattern) for pattern in keep_float):
            reasons[node] = "kept in float on request"
        elif row.role is Role.FLOAT:
            reasons[node] = "no integer form"
        elif name_of(node) not in can_run:
            reasons[node] = "it follows an operator that only its own format has"
        elif not row.accepts(node) or (row.role is Role.POINTWISE and not is_pointwise):
            reasons[node] = "no integer form with these operands"
        elif not _takes_float32(node, row):
            reasons[node] = "its input is not float32"
        elif node in front_ends:
            reasons[node] = "it leads to a Log, which needs small values exactly"
        elif not may_be_empty.isdisjoint(node.inputs):
            reasons[node] = "it reads a selection, which may be empty"
        elif row.role is Role.LAYER and _reads_probabilities(node, capable):
            reasons[node] = "it decodes probabilities"
        else:
            capable[node] = row
            if is_pointwise and not _follows_a_rounding(node, capable):
                root_of[node.outputs[0]] = roots.pop()
    return capable, reasons


def _ahead_of_a_log(nodes: list[ir.Node]) -> set[ir.Node]:
    """A front end such as a spectrogram: what leads to a Log with no activation function between.
    Its values span many orders of magnitude, and the quiet ones matter as much as the loud."""
    found: set[ir.Node] = set()
    for node in reversed(nodes):
        bends = has_trait(node, Trait.CURVED | Trait.PROPORTIONAL) or is_op(node, "Exp", "Softmax")
        bends |= (bounds := clamp_of(node)) is not None and bounds[1] < math.inf
        if is_op(node, "Log") or (not bends and not found.isdisjoint(node.successors())):
            found.add(node)
    return found


def matches(node: ir.Node, pattern: str) -> bool:
    names = (name_of(node), *node.meta.get(FUSED_NAMES_KEY, ()))
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _takes_float32(node: ir.Node, row: OperatorRow) -> bool:
    operands = data_operands(node, row)
    allowed = (ir.DataType.FLOAT, None) if row.role is Role.LAYER else (ir.DataType.FLOAT,)
    return bool(operands or row.operands == 0) and all(v.dtype in allowed for v in operands)


def _reads_probabilities(layer: ir.Node, capable: dict[ir.Node, OperatorRow]) -> bool:
    """Whether it reads a Softmax, as in YOLOv8's boxes. 8 bits would lose small probabilities."""
    maker = next(iter(layer.predecessors()), None)
    while maker is not None and maker in capable and capable[maker].role is Role.MOVE:
        maker = next(iter(maker.predecessors()), None)
    return is_op(maker, "Softmax")


def _follows_a_rounding(node: ir.Node, rows: dict[ir.Node, OperatorRow]) -> bool:
    """Whether `node` is a Relu, or a Clip from 0, that alone reads a requantized result."""
    bounds, source = clamp_of(node), node.inputs[0]
    if bounds is None or source is None or sole_consumer(source) is not node:
        return False
    maker = source.producer() if 0 == bounds[0] < bounds[1] else None
    return maker is not None and maker in rows and rows[maker].role in (Role.LAYER, Role.RESCALE)


def _place_activations(found: Partition, before_a_layer: set[ir.Node]) -> None:
    for node, row in list(found.integer.items()):
        for value in data_operands(node, row):
            in_a_chain = row.role is Role.POINTWISE and value in found.in_chains
            if value not in found.owner_of and value not in found.inner and not in_a_chain:
                found.add_activation(value)
        result = found.result_of(node)
        if _joins_one_tensor(node, found):
            row = found.integer[node] = _JOINED_AGAIN
        if result in found.inner:
            continue
        # onnxruntime runs a Conv as integers only if its result is rounded.
        must_round = node.op_type == "Conv" and node in before_a_layer
        must_round |= row.role is Role.EMBEDDING or row.factor is Factor.ABSORBED or row is _PRODUCT
        if row.role is Role.MOVE:
            source = found.owner_of[data_operands(node, row)[0]]
            found.owner_of.update(dict.fromkeys(data_results(node), source))
        elif row.role is Role.POINTWISE:
            found.in_chains[result] = None
        elif must_round or found.absorbed_clamp(result):
            found.add_activation(result)


def _joins_one_tensor(node: ir.Node, found: Partition) -> bool:
    """Whether it is a Concat of positions that share one encoding, as when windows are shifted."""
    if not is_op(node, "Concat") or found.result_of(node) is not node.outputs[0]:
        return False
    owners = {value and found.owner_of.get(value) for value in node.inputs}
    axis = attribute(node, "axis", 0) % (rank_of(node.outputs[0]) or 1)
    return len(owners) == 1 and None not in owners and axis != channel_axis(node.outputs[0])


def data_operands(node: ir.Node, row: OperatorRow) -> list[ir.Value]:
    operands = node.inputs[: row.operands]
    return [value for value in operands if value is not None and constant_of(value) is None]


def data_results(node: ir.Node) -> Sequence[ir.Value]:
    return node.outputs if node.op_type == "Split" else node.outputs[:1]


def _is_scalar_function(node: ir.Node) -> bool:
    """Whether the node applies one function to every element, its constants being numbers."""
    constants = [c for c in map(constant_of, node.inputs) if c is not None]
    rank = rank_of(node.outputs[0]) or 0
    widens = any(rank_of(v) != rank for v in node.inputs if v and constant_of(v) is None)
    is_number = all(c.size == 1 and c.dtype == np.float32 for c in constants)
    is_table = formula_operands(node) is not None and not is_op(node, "PRelu")  # it has a kernel
    return is_table and is_number and not widens
