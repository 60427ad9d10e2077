"""Decides which nodes run as integers, and which tensors are rounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from ...runtime.graph.channels import channel_count
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.foreign import runnable
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import constant_of, is_op, name_of, sole_consumer
from ...runtime.graph.operators import OperatorRow, Role, Trait, formula_operands, has_trait, row_of
from ...runtime.graph.shapes import rank_of
from ...runtime.graph.walks import sized_by_a_selection
from .profiles import DEFAULT_TARGET, PROFILES, Profile

_TAIL_SOFTMAX = OperatorRow(role=Role.RESCALE)
# Arithmetic is pointwise too where all its operands are numbers or stem from one tensor.
_POINTWISE_ARITHMETIC = OperatorRow(role=Role.POINTWISE, operands=None)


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
    absorbed: set[ir.Node] = field(default_factory=set)  # clamps that saturation stands in for
    in_chains: dict[ir.Value, None] = field(default_factory=dict)  # inside pointwise chains
    activations: dict[str, Activation] = field(default_factory=dict)
    owner_of: dict[ir.Value, str] = field(default_factory=dict)
    after_biases: set[ir.Value] = field(default_factory=set)  # rounded after a MatMul's bias
    float_ops: list[FloatOp] = field(default_factory=list)

    @property
    def layers(self) -> list[ir.Node]:
        return [node for node, row in self.integer.items() if row.role is Role.LAYER]

    def result_of(self, node: ir.Node) -> ir.Value:
        """A node's output, taken after the clamp that it absorbs."""
        clamp = sole_consumer(node.outputs[0])
        return clamp.outputs[0] if clamp is not None and clamp in self.absorbed else node.outputs[0]

    def exists_only_rounded(self, value: ir.Value) -> bool:
        """Whether an integer kernel makes it, so that even float nodes read it rounded."""
        maker = value.producer()
        is_integer = maker in self.integer or maker in self.absorbed
        return (is_integer and value not in self.in_chains) or value in self.after_biases

    def sharing(self, name: str) -> list[ir.Value]:
        """The tensors that have this activation's encoding."""
        return [value for value, owner in self.owner_of.items() if owner == name]

    def add_activation(self, value: ir.Value) -> None:
        maker = value.producer()
        bounds = clamp_of(maker) if maker in self.absorbed else None
        self.activations[name_of(value)] = Activation(value, bounds[1] if bounds else math.inf)
        self.owner_of[value] = name_of(value)


def partition(
    model: ir.Model, keep_float: Sequence[str] = (), profile: Profile = PROFILES[DEFAULT_TARGET]
) -> Partition:
    """Layers are integer, and so is whatever else can be that lies on a path between two.

    So what follows the last layers, such as a detector's box decoding, stays in float. A
    target with integer ends also gets the tails that are integer all the way to an output.
    """
    nodes = list(model.graph)
    capable, reasons = _capable_nodes(nodes, keep_float, set(map(name_of, runnable(model).graph)))
    layers = {node for node, row in capable.items() if row.role is Role.LAYER}
    feeds_a_layer, before_a_layer = set(layers), set()
    for node in reversed(nodes):
        readers = node.successors()
        if node in capable and not feeds_a_layer.isdisjoint(readers):
            feeds_a_layer.add(node)
        if any(reader in layers or reader in before_a_layer for reader in readers):
            before_a_layer.add(node)

    tail = _integer_tail(nodes, capable, keep_float) if profile.integer_ends else {}
    capable = {node: row for node in nodes if (row := capable.get(node) or tail.get(node))}

    # With one integer part, what follows a MatMul's bias must carry on in integers.
    epilogues = {n for layer in layers for n in _epilogue(layer) if profile.one_integer_part}
    resumed = {n for m in epilogues for n in m.successors() if n in feeds_a_layer} - epilogues

    found = Partition(profile)
    for node, row in capable.items():
        makers = [value.producer() for value in data_operands(node, row)]
        has_codes = any(maker in found.integer or maker in found.absorbed for maker in makers)
        is_wanted = node in feeds_a_layer or node in tail
        if _follows_a_rounding(node, found.integer):
            found.absorbed.add(node)
        elif node in layers or node in resumed or (is_wanted and has_codes):
            found.integer[node] = row
    _place_activations(found, before_a_layer)
    if profile.integer_ends:
        _round_ends(found)

    fused = {*found.integer, *found.absorbed, *(n for m in found.layers for n in _epilogue(m))}
    for node in nodes:
        if node not in fused and _computes_floats(node):
            is_early = node in before_a_layer
            place = "ahead of a layer, on floats" if is_early else "after the last layer"
            found.float_ops.append(FloatOp(name_of(node), node.op_type, reasons.get(node, place)))
    return found


def _epilogue(layer: ir.Node) -> list[ir.Node]:
    """A MatMul's bias and the clamp after it. Written in float, they run as part of the layer."""
    if (add := matmul_bias_add(layer)) is None:
        return []
    clamp = sole_consumer(add.outputs[0])
    return [add, clamp] if clamp is not None and clamp_of(clamp) else [add]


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
        fused = _epilogue(node) if row.role is Role.LAYER else []
        if fused and fused[-1].outputs[0] in found.owner_of:  # rounded after its bias
            found.after_biases.add(fused[-1].outputs[0])
            continue
        result = found.result_of(node)
        must_round = row.role is Role.LAYER or result.is_graph_output()
        if must_round and result not in found.owner_of:
            found.add_activation(result)
        if result.is_graph_output():
            found.in_chains.pop(result, None)


def _computes_floats(node: ir.Node) -> bool:
    """False for the arithmetic on shapes that a model with symbolic sizes carries."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    return node.op_type != "Shape" and any(
        value.dtype is None or value.dtype.is_floating_point() for value in values
    )


def _capable_nodes(
    nodes: list[ir.Node], keep_float: Sequence[str], can_run: set[str]
) -> tuple[dict[ir.Node, OperatorRow], dict[ir.Node, str]]:
    """The nodes that have an integer form, and why each of the others has none."""
    capable: dict[ir.Node, OperatorRow] = {}
    reasons: dict[ir.Node, str] = {}
    root_of: dict[ir.Value, ir.Value] = {}  # the tensor that a pointwise chain starts from
    may_be_empty, front_ends = sized_by_a_selection(nodes), _ahead_of_a_log(nodes)
    for node in nodes:
        row = row_of(node)
        operands = data_operands(node, _POINTWISE_ARITHMETIC)
        roots = {root_of.get(value, value) for value in operands}
        is_pointwise = len(roots) == 1 and _is_scalar_function(node)
        if is_pointwise and row.role is not Role.POINTWISE:
            row = _POINTWISE_ARITHMETIC
        if any(matches(node, pattern) for pattern in keep_float):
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
    return name_of(node) == pattern or fnmatchcase(name_of(node), pattern)


def _takes_float32(node: ir.Node, row: OperatorRow) -> bool:
    operands = data_operands(node, row)
    allowed = (ir.DataType.FLOAT, None) if row.role is Role.LAYER else (ir.DataType.FLOAT,)
    return bool(operands) and all(value.dtype in allowed for value in operands)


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
    for node, row in found.integer.items():
        for value in data_operands(node, row):
            in_a_chain = row.role is Role.POINTWISE and value in found.in_chains
            if value not in found.owner_of and not in_a_chain:
                found.add_activation(value)
        result = found.result_of(node)
        if row.role is Role.MOVE:
            source = found.owner_of[data_operands(node, row)[0]]
            found.owner_of.update(dict.fromkeys(data_results(node), source))
        elif row.role is Role.POINTWISE:
            found.in_chains[result] = None
        elif result is not node.outputs[0] or (node.op_type == "Conv" and node in before_a_layer):
            # onnxruntime runs a Conv as integers only if its result is rounded.
            found.add_activation(result)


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
