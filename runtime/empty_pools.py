"""Refuses inputs so small that a pool has no output, on which onnxruntime ends the process."""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from .errors import ModelError

_POOLS = ("AveragePool", "MaxPool")
_LARGEST_SHAPE_CONSTANT = 64  # elements


class PoolGuard:
    """Infers the graph's shapes once for each size of its inputs. Empties `proto`'s weights."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        has_pools = any(node.op_type in _POOLS for node in proto.graph.node)
        self._serialized = _without_weights(proto) if has_pools else None
        self._passed: set[object] = set()

    def check(self, inputs: Mapping[str, np.ndarray]) -> None:
        if self._serialized is not None:
            shapes = tuple((name, np.shape(array)) for name, array in inputs.items())
            if shapes not in self._passed:
                _refuse_empty_pools(self._serialized, dict(shapes))
                self._passed.add(shapes)


def _without_weights(proto: onnx.ModelProto) -> bytes:
    held = (a.t for node in proto.graph.node for a in node.attribute if a.HasField("t"))
    for tensor in (*proto.graph.initializer, *held):
        if math.prod(tensor.dims) > _LARGEST_SHAPE_CONSTANT:
            bare = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            bare.data_location = bare.EXTERNAL
            tensor.CopyFrom(bare)
    return proto.SerializeToString()


def _refuse_empty_pools(serialized: bytes, shapes: Mapping[str, tuple[int, ...]]) -> None:
    proto = onnx.ModelProto.FromString(serialized)
    del proto.graph.value_info[:], proto.graph.output[:]
    for value in proto.graph.input:
        if value.name in shapes:
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
    try:
        graph = onnx.shape_inference.infer_shapes(proto).graph
    except onnx.shape_inference.InferenceError:
        return  # onnxruntime says what is wrong
    sizes = {value.name: value.type.tensor_type.shape.dim[2:] for value in graph.value_info}
    for node in graph.node:
        made = sizes.get(node.output[0], ()) if node.op_type in _POOLS else ()
        if any(size.HasField("dim_value") and size.dim_value < 1 for size in made):
            given = ", ".join("x".join(map(str, shape)) for shape in shapes.values())
            raise ModelError(
                f"an input of {given} is too small for {node.op_type} node "
                f"'{node.name or node.output[0]}', whose window does not fit.\n"
                "Give larger inputs, or a larger --input-shape."
            )
