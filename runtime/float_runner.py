"""Runs the float segments of a graph."""

import os
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from .errors import MALFORMED, ModelError
from .float_executor import FloatExecutor, cannot_run
from .lowering.state import Lowering
from .segments import FloatSegment, reads


class FloatRunner:
    """Starts onnxruntime at the first run, when the types of the segment's inputs are known."""

    def __init__(self, segment: FloatSegment, lowering: Lowering, threads: int) -> None:
        source = lowering.model
        self._threads = threads
        self._outputs = segment.outputs
        self._declared = {value.name: value.shape for value in source.graph.inputs}
        # One for each process: a forked child has none of its parent's worker threads.
        self._executors: dict[int, FloatExecutor] = {}
        self._model = ir.Model(
            ir.Graph([], [], nodes=[], opset_imports=dict(source.opset_imports), name="float"),
            ir_version=max(source.ir_version, 4),  # from 4 on, initializers need not be inputs
            functions=list(source.functions.values()),
        )
        self._nodes = list(map(_serialized, segment.nodes))
        used = {name for node in segment.nodes for name in reads(node)}.union(segment.outputs)
        for name, value in source.graph.initializers.items():
            if name in used:
                copy = ir.Value(name=name, const_value=value.const_value)
                self._model.graph.register_initializer(copy)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if os.getpid() not in self._executors:
            try:
                model = self._model_for(inputs)
            except MALFORMED as error:
                raise cannot_run(error) from error
            executor = FloatExecutor(model, self._threads, self._outputs)
            self._executors.setdefault(os.getpid(), executor)
        return self._executors[os.getpid()].run(inputs)

    def _model_for(self, inputs: Mapping[str, np.ndarray]) -> ir.Model:
        proto = ir.to_proto(self._model)
        proto.graph.node.extend(self._nodes)
        for name, array in inputs.items():
            # Sizes noted inside a graph can be stale, so only those of its inputs are passed on.
            shape = self._declared.get(name)
            value = ir.val(name, ir.DataType.from_numpy(array.dtype), shape)
            proto.graph.input.append(ir.serde.serialize_value(value))
        return ir.from_proto(proto)


def _serialized(node: ir.Node) -> onnx.NodeProto:
    try:
        return ir.serde.serialize_node(node)
    except (ir.serde.SerdeError, ValueError) as error:  # its message prints the node's constants
        raise ModelError(
            f"{node.op_type} node '{node.name}' has a malformed attribute.\n"
            "Check the model, or export it again."
        ) from error
