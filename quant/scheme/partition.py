"""Decides which nodes run as integers, and which tensors are rounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import onnx_ir as ir

from ..formats import runnable
from ..graph import constant_of, is_op, name_of, sole_consumer
from ..passes.activations import clamp_of
from ..passes.shapes import rank_of, size_of
from .operators import (
    OPERATORS,
    POINTWISE_ARITHMETIC,
    OpSpec,
    Role,
    data_operands,
    is_scalar_function,
)
from .targets import ANY, Target

_TAIL_SOFTMAX = OpSpec(Role.RESCALE)
_SELECTIONS = ("NonMaxSuppression", "NonZero", "Compress")


@dataclass(frozen=True)
class FloatOp:
    """A node that stays in float."""

    name: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Site:
    """A tensor with a grid of its own. Where it absorbs a Clip, no channel may pass `ceiling`."""

    value: ir.Value
    ceiling: float = math.inf

    @property
    def channels(self) -> int:
        return size_of(self.value, 1) or 1


@dataclass
class Partition:
    integer: dict[ir.Node, OpSpec] = field(default_factory=dict)
    absorbed: set[ir.Node] = field(default_factory=set)  # clamps that saturation stands in for
    unrounded: dict[ir.Value, None] = field(default_factory=dict)  # inside pointwise chains
    sites: dict[str, Site] = field(default_factory=dict)
    site_of: dict[ir.Value, str] = field(default_factory=dict)  # for every rounded tensor
    float_ops: list[FloatOp] = field(default_factory=list)

    @property
    def layers(self) -> list[ir.Node]:
        return [node for node, spec in self.integer.items() if spec.role is Role.LAYER]

    def result_of(self, node: ir.Node) -> ir.Value:
        """A node's output, taken after the clamp that it absorbs."""
        clamp = sole_consumer(node.outputs[0])
        return clamp.outputs[0] if clamp is not None and clamp in self.absorbed else node.outputs[0]

    def add_site(self, value: ir.Value) -> None:
        maker = value.producer()
        bounds = clamp_of(maker) if maker in self.absorbed else None
        self.sites[name_of(value)] = Site(value, bounds[1] if bounds else math.inf)
        self.site_of[value] = name_of(value)


def partition(model: ir.Model, keep_float: Sequence[str] = (), target: Target = ANY) -> Partition:
    """Layers are integer, and so is whatever else can be that lies on a path between two.

    So what follows the last layers, such as a detector's box decoding, stays in float. A
    target with integer ends also gets the tails that are integer all the way to an output.
    """
    nodes = list(model.graph)
    capable, reasons = _capable_nodes(nodes, keep_float, set(map(name_of, runnable(model).graph)))
    layers = {node for node, spec in capable.items() if spec.role is Role.LAYER}
    feeds_a_layer, before_a_layer = set(layers), set()
    for node in reversed(nodes):
        readers = node.successors()
        if node in capable and not feeds_a_layer.isdisjoint(readers):
            feeds_a_layer.add(node)
        if any(reader in layers or reader in before_a_layer for reader in readers):
            before_a_layer.add(node)

    tail = _integer_tail(nodes, capable, keep_float) if target.integer_ends else {}
    capable = {node: spec for node in nodes if (spec := capable.get(node) or tail.get(node))}

    # With one integer part, what follows a MatMul's bias must carry on in integers.
    epilogues = {n for layer in layers for n in _epilogue(layer) if target.one_integer_part}
    resumed = {n for m in epilogues for n in m.successors() if n in feeds_a_layer} - epilogues

    found = Partition()
    for node, spec in capable.items():
        makers = [value.producer() for value in data_operands(node, spec)]
        if _can_be_absorbed(node, found):
            found.absorbed.add(node)
        elif (
            node in layers
            or node in resumed
            or (
                (node in feeds_a_layer or node in tail)
                and any(m in found.integer or m in found.absorbed for m in makers)
            )
        ):
            found.integer[node] = spec
    _place_sites(found, before_a_layer)
    if target.integer_ends:
        _round_ends(found)

    fused = {*found.integer, *found.absorbed, *(n for m in found.layers for n in _epilogue(m))}
    for node in nodes:
        if node not in fused and _computes_floats(node):
            place = (
                "ahead of a layer, on floats" if node in before_a_layer else "after the last layer"
            )
            found.float_ops.append(FloatOp(name_of(node), node.op_type, reasons.get(node, place)))
    return found


def _epilogue(layer: ir.Node) -> list[ir.Node]:
    """A MatMul's bias and the clamp after it. Written in float, they run as part of the layer."""
    add, weights = sole_consumer(layer.outputs[0]), constant_of(layer.inputs[1])
    if add is None or weights is None or not (is_op(layer, "MatMul") and is_op(add, "Add")):
        return []
    bias = constant_of(add.inputs[add.inputs[0] is layer.outputs[0]])
    if bias is None or bias.ndim > (rank_of(layer.inputs[0]) or 1):
        return []
    if bias.size != 1 and not bias.size == bias.shape[-1] == weights.shape[-1]:
        return []
    clamp = sole_consumer(add.outputs[0])
    return [add, clamp] if clamp is not None and clamp_of(clamp) else [add]


def _integer_tail(
    nodes: list[ir.Node], capable: dict[ir.Node, OpSpec], keep_float: Sequence[str]
) -> dict[ir.Node, OpSpec]:
    """The nodes from which only integer ones lead to the outputs, with no layer among them.

    A Concat there joins heads, such as boxes and scores, which one grid would not serve.
    """
    tail: dict[ir.Node, OpSpec] = {}
    for node in reversed(nodes):
        spec = capable.get(node)
        if is_op(node, "Softmax") and not any(matches(node, pattern) for pattern in keep_float):
            spec = _TAIL_SOFTMAX
        if spec is None or spec.role is Role.LAYER or is_op(node, "Concat"):
            continue
        if all(reader in tail or is_op(reader, "Shape") for reader in node.successors()):
            tail[node] = spec
    return tail


def _round_ends(found: Partition) -> None:
    for node, spec in found.integer.items():
        fused = _epilogue(node) if spec.role is Role.LAYER else []
        if fused and fused[-1].outputs[0] in found.site_of:  # rounded after its bias
            continue
        result = found.result_of(node)
        must_round = spec.role is Role.LAYER or result.is_graph_output()
        if must_round and result not in found.site_of:
            found.add_site(result)
        if result.is_graph_output():
            found.unrounded.pop(result, None)


def _computes_floats(node: ir.Node) -> bool:
    """False for the arithmetic on shapes that a model with symbolic sizes carries."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    return node.op_type != "Shape" and any(
        value.dtype is None or value.dtype.is_floating_point() for value in values
    )


def _capable_nodes(
    nodes: list[ir.Node], keep_float: Sequence[str], can_run: set[str]
) -> tuple[dict[ir.Node, OpSpec], dict[ir.Node, str]]:
    """The nodes that have an integer form, and why each of the others has none."""
    capable: dict[ir.Node, OpSpec] = {}
    reasons: dict[ir.Node, str] = {}
    root_of: dict[ir.Value, ir.Value] = {}  # the tensor that a pointwise chain starts from
    may_be_empty = _sized_by_a_selection(nodes)
    for node in nodes:
        spec = OPERATORS.get(node.op_type) if node.domain == "" else None
        operands = data_operands(node, POINTWISE_ARITHMETIC)
        roots = {root_of.get(value, value) for value in operands}
        is_pointwise = node.domain == "" and len(roots) == 1 and is_scalar_function(node)
        if is_pointwise and (spec is None or spec.role is not Role.POINTWISE):
            spec = POINTWISE_ARITHMETIC
        if any(matches(node, pattern) for pattern in keep_float):
            reasons[node] = "kept in float on request"
        elif spec is None:
            reasons[node] = "no integer form"
        elif name_of(node) not in can_run:
            reasons[node] = "it follows an operator that only its own format has"
        elif not spec.accepts(node) or (spec.role is Role.POINTWISE and not is_pointwise):
            reasons[node] = "no integer form with these operands"
        elif not _takes_float32(node, spec):
            reasons[node] = "its input is not float32"
        elif not may_be_empty.isdisjoint(node.inputs):
            reasons[node] = "it reads a selection, which may be empty"
        elif spec.role is Role.LAYER and _reads_probabilities(node, capable):
            reasons[node] = "it decodes probabilities"
        else:
            capable[node] = spec
            if is_pointwise and not _follows_a_rounding(node, capable):
                root_of[node.outputs[0]] = roots.pop()
    return capable, reasons


def _sized_by_a_selection(nodes: list[ir.Node]) -> set[ir.Value]:
    """Such as the regions that a two-stage detector's second stage looks at."""
    found: set[ir.Value] = set()
    for node in nodes:
        if is_op(node, *_SELECTIONS) or not found.isdisjoint(node.inputs):
            found.update(v for v in node.outputs if v.shape is None or not v.shape.is_static())
    return found


def matches(node: ir.Node, pattern: str) -> bool:
    return name_of(node) == pattern or fnmatchcase(name_of(node), pattern)


def _takes_float32(node: ir.Node, spec: OpSpec) -> bool:
    operands = data_operands(node, spec)
    allowed = (ir.DataType.FLOAT, None) if spec.role is Role.LAYER else (ir.DataType.FLOAT,)
    return bool(operands) and all(value.dtype in allowed for value in operands)


def _reads_probabilities(layer: ir.Node, capable: dict[ir.Node, OpSpec]) -> bool:
    """As YOLOv8 does to get box sides: small probabilities matter, and 8 bits would lose them."""
    maker = next(iter(layer.predecessors()), None)
    while maker is not None and maker in capable and capable[maker].role is Role.MOVE:
        maker = next(iter(maker.predecessors()), None)
    return is_op(maker, "Softmax")


def _follows_a_rounding(node: ir.Node, specs: dict[ir.Node, OpSpec]) -> bool:
    """Whether `node` is a Relu, or a Clip from 0, that alone reads a freshly rounded tensor."""
    bounds, source = clamp_of(node), node.inputs[0]
    if bounds is None or bounds[0] != 0 or source is None or sole_consumer(source) is not node:
        return False
    maker = source.producer()
    return maker is not None and maker in specs and specs[maker].role in (Role.LAYER, Role.RESCALE)


def _can_be_absorbed(node: ir.Node, found: Partition) -> bool:
    return _follows_a_rounding(node, found.integer)


def _place_sites(found: Partition, before_a_layer: set[ir.Node]) -> None:
    for node, spec in found.integer.items():
        for value in data_operands(node, spec):
            in_a_chain = spec.role is Role.POINTWISE and value in found.unrounded
            if value not in found.site_of and not in_a_chain:
                found.add_site(value)
        result = found.result_of(node)
        if spec.role is Role.MOVE:
            source = found.site_of[data_operands(node, spec)[0]]
            found.site_of.update(dict.fromkeys(node.outputs[: _data_outputs(node)], source))
        elif spec.role is Role.POINTWISE:
            found.unrounded[result] = None
        elif result is not node.outputs[0] or (node.op_type == "Conv" and node in before_a_layer):
            found.add_site(result)  # onnxruntime runs a Conv as integers only if it is rounded


def _data_outputs(node: ir.Node) -> int:
    return len(node.outputs) if node.op_type == "Split" else 1
