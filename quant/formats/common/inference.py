"""The types and shapes of one node's outputs, which also checks the node."""

import onnx
import onnx_ir as ir

from ....runtime.graph.nodes import attribute, name_of, operand
from .limits import LARGEST_SHAPE_OPERAND, MAX_OPERANDS, check_count, check_shape
from .requirements import check_operands

# Before this opset, ONNX counts a pool's last window even if it starts in the padding.
# No runtime does.
_TRUE_CEIL_MODE_OPSET = 22


def infer_outputs(node: ir.Node) -> None:
    """Sets what follows from the node's inputs. Raises ValueError if they do not fit it."""
    assert node.graph is not None
    opset = node.graph.opset_imports[""]
    check_count(max(len(node.inputs), len(node.outputs)), "operands", MAX_OPERANDS)
    try:
        check_signature(node, opset)
        check_operands(node)
        inferred = _inferred(node, opset)
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        onnx.defs.SchemaError,
        RuntimeError,
        ValueError,
    ) as error:
        shapes = ", ".join(f"{x.dtype} {x.shape}" for x in filter(None, node.inputs))
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise ValueError(f"{node.op_type} of {shapes} fails: {cause}") from error
    for value in node.outputs:
        if found := inferred.get(name_of(value)):
            value.type = ir.serde.deserialize_type_proto_for_type(found)
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)
        check_value(value)


def check_signature(node: ir.Node, opset: int) -> None:
    """Raises ValidationError unless the operator has such inputs, outputs and attributes."""
    context = onnx.checker.C.CheckerContext()  # pyright: ignore[reportAttributeAccessIssue]
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    onnx.checker.check_node(ir.serde.serialize_node(node), context)


def check_value(value: ir.Value) -> None:
    sizes = [size if isinstance(size, int) else 1 for size in value.shape or ()]
    if min(sizes, default=0) < 0:
        raise ValueError(f"'{value.name}' would have the shape {value.shape}")
    check_shape(sizes, item_bytes(value), f"tensor '{value.name}'")


def item_bytes(value: ir.Value) -> float:
    unsized = (None, ir.DataType.UNDEFINED, ir.DataType.STRING)
    return 8 if value.dtype is None or value.dtype in unsized else value.dtype.itemsize


def _inferred(node: ir.Node, opset: int) -> dict[str, onnx.TypeProto]:
    if attribute(node, "ceil_mode"):
        opset = max(opset, _TRUE_CEIL_MODE_OPSET)
    types: dict[str, onnx.TypeProto] = {}
    data: dict[str, onnx.TensorProto] = {}
    for value in filter(None, node.inputs):
        if not isinstance(value.type, ir.TensorType):
            return {}
        dims = None if value.shape is None else [_plain(size) for size in value.shape]
        types[name_of(value)] = onnx.helper.make_tensor_type_proto(value.type.dtype, dims)
        if value.const_value is not None and value.const_value.size <= LARGEST_SHAPE_OPERAND:
            data[name_of(value)] = ir.serde.serialize_tensor(value.const_value)
    if node.op_type == "Pad" and (axes := operand(node, 3)) and axes.dtype == ir.DataType.INT32:
        data.pop(name_of(axes), None)  # the specification allows these, but inference does not
    return onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opset),
        ir.serde.serialize_node(node),
        types,
        data,
        opset_imports=[onnx.helper.make_opsetid("", opset)],
    )


def _plain(size: int | ir.SymbolicDim) -> int | str | None:
    return size if isinstance(size, int) else size.value
