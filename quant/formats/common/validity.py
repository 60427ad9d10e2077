"""Refuses a graph that no runtime would run, so that later stages can trust its shapes."""

import math

import numpy as np
import onnx_ir as ir
from onnx.checker import ValidationError

from ....runtime import ModelError
from ....runtime.graph.building import empty_model
from ....runtime.graph.nodes import name_of
from ....runtime.graph.operator_versions import SETTLED_OPSET, drop_newer_attributes, oldest_opset
from ...passes.constants import evaluate, known_sizes
from ...passes.opsets import ir_version_for
from .inference import check_signature, check_value, infer_outputs, item_bytes
from .limits import LARGEST_SHAPE_OPERAND, MAX_OPERATORS, check_count, check_made
from .requirements import check_operands
from .shaped_builder import blaming

WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_TAKE_FLOAT_SIZES = ("OneHot", "Range", "Resize", "Upsample")


def check_graph(model: ir.Model) -> None:
    """Also corrects each declared shape that contradicts the graph, as runtimes ignore those."""
    check_count(len(model.graph), "operators", MAX_OPERATORS)
    walk = _Walk(model.clone())
    for value in model.graph.inputs:
        if value.dtype in (None, ir.DataType.UNDEFINED):
            raise ModelError(f"input '{value.name}' has no type. Export the model again.")
        check_value(value)
    for value in model.graph.initializers.values():
        check_value(value)
    for node in model.graph.all_nodes():
        if not node.domain and (node.graph is not model.graph or node.op_type in WITH_BODIES):
            with blaming(f"node '{name_of(node)}' ({node.op_type})"):
                _check_without_shapes(node, model.opset_imports[""])
    for node, twin in zip(model.graph, walk.model.graph, strict=True):
        with blaming(f"node '{name_of(node)}' ({node.op_type})"):
            walk.visit(twin)
            for declared, found in zip(node.outputs, twin.outputs, strict=True):
                _reconcile(declared, found)


def _check_without_shapes(node: ir.Node, opset: int) -> None:
    """For a node in a body, or with one. A branch that is never taken need not fit the shapes."""
    bodies = {k: a.value for k, a in node.attributes.items() if a.type == ir.AttributeType.GRAPH}
    # A body reads outer names, which one node's check cannot see.
    emptied = {key: ir.Graph([], [], nodes=[], name=key) for key in bodies}
    inputs = [value and ir.Value(name=value.name) for value in node.inputs]
    outputs = [ir.Value(name=value.name) for value in node.outputs]
    attributes = {**node.attributes, **emptied}
    bare = ir.node(node.op_type, inputs, attributes, outputs=outputs, name=node.name)
    ir.Graph([], [], nodes=[bare], opset_imports={"": opset})  # some rules ask for the opset
    try:
        check_signature(bare, opset)
    except (ValidationError, ir.serde.SerdeError) as error:
        raise ValueError(str(error).partition("\n")[0].rstrip(". ")) from error
    check_operands(bare)
    takes = 0 if node.op_type == "If" else len(inputs)
    gives = len(outputs) + (node.op_type == "Loop")  # whether to go on
    for key, body in bodies.items():
        if (len(body.inputs), len(body.outputs)) != (takes, gives):
            raise ValueError(f"its {key} must have {takes} inputs and {gives} outputs")


def _reconcile(declared: ir.Value, found: ir.Value) -> None:
    if found.type is None:
        found.type = declared.type
    elif declared.dtype == ir.DataType.UNDEFINED:
        declared.type = found.type
    if declared.dtype not in (None, found.dtype):
        raise ValueError(f"it gives {found.dtype}, but '{declared.name}' is {declared.dtype}")
    if declared.shape is None:
        return
    if found.shape is None:
        found.shape = declared.shape
    pairs = list(zip(declared.shape, found.shape, strict=False))
    if len(declared.shape) != len(found.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
    ):
        declared.shape = found.shape.copy()
    else:
        found.shape = ir.Shape([b if isinstance(b, int) else a for a, b in pairs])
    check_value(found)


class _Walk:
    """Goes through a copy of the model, computing the small constants that decide shapes."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        for value in model.graph.inputs:
            if value.shape is not None:  # some exporters write an open size as 0
                value.shape = ir.Shape([None if size == 0 else size for size in value.shape])
        weights = model.graph.initializers.values()
        self._fixed = set(weights)  # what does not depend on the input
        self._stored = sum(map(_bytes, weights))
        self._made = 0
        self._positions = {node: at for at, node in enumerate(model.graph)}
        self._open_sizes: dict[ir.Value, np.ndarray] = {}

    def visit(self, node: ir.Node) -> None:
        if node.domain or node.op_type in WITH_BODIES:
            return
        inputs = [value for value in node.inputs if value is not None]
        takes_floats = node.op_type in _TAKE_FLOAT_SIZES
        sizes = [x for x in inputs if takes_floats or x.dtype in _SIZE_TYPES]
        is_fixed = self._fixed.issuperset(inputs) and node.op_type != "DequantizeLinear"
        if not is_fixed:
            self._compute(sizes)
        infer_outputs(node)
        if is_fixed and not all(y.shape is not None and y.shape.is_static() for y in node.outputs):
            self._compute(sizes)
            infer_outputs(node)
        if is_fixed or self._gives_known_sizes(node):
            self._fixed.update(node.outputs)
            self._made += sum(map(_bytes, node.outputs))
            check_made(self._made, "what the graph computes from constants", self._stored)

    def _gives_known_sizes(self, node: ir.Node) -> bool:
        sizes, y = known_sizes(node, self._open_sizes), node.outputs[0]
        if sizes is not None:
            y.const_value = ir.Tensor(sizes, name=y.name)
        return sizes is not None

    def _compute(self, values: list[ir.Value]) -> None:
        wanted = [
            value
            for value in dict.fromkeys(values)
            if value in self._fixed and value.const_value is None
            if _bytes(value) <= LARGEST_SHAPE_OPERAND * item_bytes(value)
        ]
        if not wanted:
            return
        nodes: set[ir.Node] = set()
        pending = list(wanted)
        while pending:
            value = pending.pop()
            node = value.producer()
            if value.const_value is None and node is not None and node not in nodes:
                nodes.add(node)
                pending += filter(None, node.inputs)
        # onnxruntime may not know the model's own opset yet.
        stamp = empty_model("")
        opset = oldest_opset(nodes, self.model.opset_imports[""], SETTLED_OPSET)
        stamp.opset_imports[""], stamp.ir_version = opset, ir_version_for(opset)
        drop_newer_attributes(nodes, opset)
        arrays = evaluate(stamp, sorted(nodes, key=self._positions.__getitem__), wanted)
        for value, array in zip(wanted, arrays, strict=True):
            value.const_value, value.shape = ir.Tensor(array), ir.Shape(array.shape)


def _bytes(value: ir.Value) -> int:
    elements = math.prod(size for size in value.shape or () if isinstance(size, int))
    return math.ceil(elements * item_bytes(value))
