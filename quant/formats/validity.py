"""Refuses a graph that no runtime would run, so that later stages can trust its shapes."""

import math

import numpy as np
import onnx_ir as ir

from ...runtime import FloatExecutor, ModelError
from ..graph import attribute, is_op, name_of
from ..passes.shapes import size_of
from .inference import LARGEST_SHAPE_OPERAND, check_value, infer_outputs, item_bytes
from .limits import MAX_OPERATORS, check_count, check_made

WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_TAKE_FLOAT_SIZES = ("OneHot", "Range", "Resize", "Upsample")


def check_graph(model: ir.Model) -> None:
    """Also corrects each declared shape that contradicts the graph, as runtimes ignore those.

    The bodies of If and Loop are left to onnxruntime, which is all that looks inside them.
    """
    check_count(len(model.graph), "operators", MAX_OPERATORS)
    walk = _Walk(model.clone())
    for value in model.graph.inputs:
        if value.dtype in (None, ir.DataType.UNDEFINED):
            raise ModelError(f"input '{value.name}' has no type. Export the model again.")
        check_value(value)
    for value in model.graph.initializers.values():
        check_value(value)
    for node, twin in zip(model.graph, walk.model.graph, strict=True):
        try:
            walk.visit(twin)
            for declared, found in zip(node.outputs, twin.outputs, strict=True):
                _reconcile(declared, found)
        except ModelError as error:
            raise ModelError(f"node '{name_of(node)}' ({node.op_type}): {error}") from error
        except ValueError as error:
            raise ModelError(
                f"node '{name_of(node)}' is not valid: {error}. Export the model again."
            ) from error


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
        self._open_sizes: dict[ir.Value, np.ndarray] = {}  # of a Shape, with -1 where open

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
        """A Shape, or the part of one that a Gather or Slice picks, may be known already."""
        x, y = node.inputs[0], node.outputs[0]
        if is_op(node, "Shape") and x is not None and x.shape is not None:
            whole = [size_of(x, axis) for axis in range(len(x.shape))]
            part = whole[attribute(node, "start") : attribute(node, "end")]
            sizes = np.array([-1 if size is None else size for size in part], np.int64)
        elif is_op(node, "Gather", "Slice") and x in self._open_sizes and len(node.inputs) > 1:
            picks = [v.const_value.numpy() for v in node.inputs[1:] if v and v.const_value]
            if len(picks) < len(node.inputs) - 1 or not picks[0].size:
                return False
            bounds = [pick.flat[0] for pick in picks[:2] + picks[3:]]
            sizes = np.asarray(self._open_sizes[x][slice(*bounds) if picks[1:] else picks[0]])
        else:
            return False
        if sizes.min(initial=0) < 0:
            self._open_sizes[y] = sizes
        else:
            y.const_value = ir.Tensor(sizes, name=y.name)
        return y.const_value is not None

    def _compute(self, values: list[ir.Value]) -> None:
        wanted = [
            value
            for value in dict.fromkeys(values)
            if value in self._fixed and value.const_value is None
            if _bytes(value) <= LARGEST_SHAPE_OPERAND * item_bytes(value)
        ]
        if not wanted:
            return
        nodes: dict[ir.Node, None] = {}
        constants: dict[ir.Value, None] = {}
        pending = list(wanted)
        while pending:
            value = pending.pop()
            if value.const_value is not None:
                constants[value] = None
            elif (node := value.producer()) is not None and node not in nodes:
                nodes[node] = None
                pending += filter(None, node.inputs)
        view = ir.GraphView(
            [],
            wanted,
            nodes=sorted(nodes, key=self._positions.__getitem__),
            initializers=list(constants),
            opset_imports={"": self.model.opset_imports[""]},
            name="sizes",
        )
        part = ir.Model(view, ir_version=max(self.model.ir_version, 4))  # type: ignore[arg-type]
        arrays = FloatExecutor(part, outputs=[*map(name_of, wanted)]).run({})
        for value, array in zip(wanted, arrays.values(), strict=True):
            value.const_value, value.shape = ir.Tensor(array), ir.Shape(array.shape)


def _bytes(value: ir.Value) -> int:
    elements = math.prod(size for size in value.shape or () if isinstance(size, int))
    return math.ceil(elements * item_bytes(value))
