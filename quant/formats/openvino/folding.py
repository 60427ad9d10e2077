"""Works out the small inputs that a file computes from constants and known sizes.

OpenVINO's front ends leave such arithmetic in the graph, as in the axes Range(-1, rank) of an MVN.
Only its converter folds it, and NNCF's files have often not been through it.
"""

import math

import numpy as np
import onnx_ir as ir

from ....runtime.graph.building import Builder, empty_model
from ....runtime.graph.nodes import constant_of, is_op
from ...passes.constants import evaluate, known_sizes
from ..common.inference import infer_outputs
from ..common.limits import LARGEST_SHAPE_OPERAND


class Folder:
    """Computes on twins of the nodes, so that the graph itself still follows its input's shape."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._model = empty_model("twins")
        self._builder = Builder(self._model.graph)
        self._twins: dict[ir.Value, ir.Value] = {}
        self._open_sizes: dict[ir.Value, np.ndarray] = {}

    def value_of(self, x: ir.Value) -> np.ndarray | None:
        """None if it is large, or depends on the data or on an open size."""
        self._model.opset_imports[""] = self._graph.opset_imports[""]
        pending = [x]
        while pending:
            value = pending.pop()
            node = value.producer()
            if value in self._twins:
                continue
            if node is None or node.domain or not _may_be_small(value):
                self._twins[value] = self._leaf(value)
            elif is_op(node, "Shape"):
                self._follow(node, [self._leaf(source) for source in filter(None, node.inputs)])
            elif missing := [v for v in filter(None, node.inputs) if v not in self._twins]:
                pending += [value, *missing]
            else:
                self._follow(node, [source and self._twins[source] for source in node.inputs])
        return constant_of(self._twins[x])

    def _leaf(self, value: ir.Value) -> ir.Value:
        if _may_be_small(value) and (array := constant_of(value)) is not None:
            return self._builder.constant(array)
        return ir.Value(name=self._builder.unique("x"), shape=value.shape, type=value.type)

    def _follow(self, node: ir.Node, inputs: list[ir.Value | None]) -> None:
        twin = self._builder.node(node.op_type, inputs, outputs=len(node.outputs))
        twin.attributes.update(node.attributes)
        self._twins.update(zip(node.outputs, twin.outputs, strict=True))
        infer_outputs(twin)  # a size that the file lists could understate the work
        if (sizes := known_sizes(twin, self._open_sizes)) is not None:
            arrays = [sizes]
        elif all(x.const_value is not None for x in filter(None, inputs)) and all(
            y.shape is not None and y.shape.is_static() and _may_be_small(y) for y in twin.outputs
        ):
            arrays = evaluate(self._model, [twin], list(twin.outputs))
        else:
            return
        for value, array in zip(node.outputs, arrays, strict=True):
            self._twins[value] = self._builder.constant(array)


def _may_be_small(value: ir.Value) -> bool:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return math.prod(sizes) <= LARGEST_SHAPE_OPERAND
