"""Types and shapes of a graph's values, all at once or node by node as a reader adds them."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from ..graph import name_of

_LARGEST_SHAPE_OPERAND = 64  # elements; the values of larger constants cannot decide a shape


def infer_graph(model: ir.Model) -> None:
    """Follows computed shapes too, as nothing has folded them yet. Declared outputs stay."""
    declared = {value: value.shape for value in model.graph.outputs if value.shape is not None}
    opset = model.opset_imports[""]
    model.opset_imports[""] = max(opset, 14)  # whose Reshape means the same, and follows them
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
    model.opset_imports[""] = opset
    for value, shape in declared.items():
        value.shape = shape


def infer_outputs(node: ir.Node) -> None:
    """Sets what follows from the node's inputs. Raises ValueError if they do not fit it."""
    assert node.graph is not None
    opset = node.graph.opset_imports[""]
    types: dict[str, onnx.TypeProto] = {}
    data: dict[str, onnx.TensorProto] = {}
    for value in filter(None, node.inputs):
        if value.dtype is None:
            return
        dims = None if value.shape is None else [_plain(size) for size in value.shape]
        types[name_of(value)] = onnx.helper.make_tensor_type_proto(value.dtype, dims)
        if value.const_value is not None and value.const_value.size <= _LARGEST_SHAPE_OPERAND:
            data[name_of(value)] = ir.serde.serialize_tensor(value.const_value)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            ir.serde.serialize_node(node),
            types,
            data,
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        RuntimeError,
    ) as error:
        shapes = ", ".join(f"{x.dtype} {x.shape}" for x in filter(None, node.inputs))
        raise ValueError(f"{node.op_type} of {shapes} fails: {error}") from error
    for value in node.outputs:
        if found := inferred.get(name_of(value)):
            value.type = ir.serde.deserialize_type_proto_for_type(found)
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)
        if any(isinstance(size, int) and size < 0 for size in value.shape or ()):
            raise ValueError(f"its result would have the shape {value.shape}")


def _plain(size: int | ir.SymbolicDim) -> int | str | None:
    return size if isinstance(size, int) else size.value
