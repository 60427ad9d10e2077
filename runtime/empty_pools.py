"""Refuses inputs so small that a pool has no output, on which onnxruntime ends the process."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from .errors import ModelError
from .graph.nodes import name_of
from .graph.operators import Trait, has_trait
from .graph.shapes import with_fresh_shapes

_LARGEST_SHAPE_CONSTANT = 64  # elements


class PoolGuard:
    """Infers the graph's shapes once for each size of its inputs. Empties `proto`'s weights."""

    def __init__(self, model: ir.Model, proto: onnx.ModelProto) -> None:
        has_pools = any(has_trait(node, Trait.POOLING) for node in model.graph)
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
    model = ir.from_proto(onnx.ModelProto.FromString(serialized))
    for node in with_fresh_shapes(model, shapes).graph:
        made = (node.outputs[0].shape or ())[2:] if has_trait(node, Trait.POOLING) else ()
        if any(isinstance(size, int) and size < 1 for size in made):
            given = ", ".join("x".join(map(str, shape)) for shape in shapes.values())
            raise ModelError(
                f"an input of {given} is too small for {node.op_type} node '{name_of(node)}', "
                "whose window does not fit.\nGive larger inputs, or a larger --input-shape."
            )
