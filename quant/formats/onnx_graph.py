"""A parsed ONNX model to a checked graph of standard operators."""

from collections.abc import Iterator

import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime import ModelError
from ..graph import name_of
from . import onnx_fused, onnx_legacy, onnx_qoperators
from .foreign import TFLITE_DOMAIN
from .onnx_opset import settle_opset
from .rewriting import rewrite
from .tidy import put_in_order

EXPANDED = {**onnx_legacy.RULES, **onnx_fused.RULES, **onnx_qoperators.RULES}


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    model = _deserialize(proto)
    put_in_order(model)
    rewrite(model, onnx_legacy.RULES)
    _check_operators(model)
    model = settle_opset(model)
    _decode_initializers(model.graph)
    if rewrite(model, onnx_fused.RULES):
        rewrite(model, onnx_legacy.RULES)
    if rewrite(model, onnx_qoperators.RULES):
        onnx_qoperators.wrap_movers(model)
    common.RemoveUnusedOpsetsPass()(model)
    return model


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        model = ir.from_proto(proto)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"the graph is not valid ONNX: {_first_cause(error)}\nExport it again."
        ) from error
    if not all(isinstance(name, str | None) for name in _names(model)):  # else protobuf gives bytes
        raise ModelError("it is damaged: a name is not UTF-8 text. Download or export it again.")
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    for value in ir.convenience.create_value_mapping(model.graph).values():
        if value.shape is not None:  # some exporters write an open size as -1
            value.shape = ir.Shape(None if isinstance(d, int) and d < 0 else d for d in value.shape)
    return model


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else str(error).partition("\n")[0]


def _names(model: ir.Model) -> Iterator[str | None]:
    yield from (model.graph.name, model.producer_name, *model.opset_imports)
    yield from (*model.metadata_props, *model.metadata_props.values())
    yield from (value.name for value in model.graph.inputs)
    yield from model.graph.initializers
    for node in model.graph.all_nodes():
        yield from (node.name, node.domain, node.op_type, *node.attributes)
        yield from (value.name for value in node.outputs)


def _check_operators(model: ir.Model) -> None:
    version, newest = model.opset_imports.get("", 1), onnx.defs.onnx_opset_version()
    if version not in range(1, newest + 1):
        raise ModelError(
            f"it has opset {version}, and the installed onnx package knows 1 to {newest}. "
            "Upgrade onnx and onnxruntime, or export the model with an older opset."
        )
    context = onnx.checker.C.CheckerContext()  # pyright: ignore[reportAttributeAccessIssue]
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": version}
    for node in model.graph.all_nodes():
        is_known = (
            onnx.defs.has(node.op_type, node.domain) or (node.domain, node.op_type) in EXPANDED
        )
        if not is_known and node.domain not in (onnx_fused.MICROSOFT, TFLITE_DOMAIN):
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            raise ModelError(
                f"node '{name_of(node)}' has the unknown operator '{operator}'. "
                "Export the model with standard ONNX operators."
            )
        has_body = any(found.type == ir.AttributeType.GRAPH for found in node.attributes.values())
        if node.domain or has_body:  # a body reads outer names, which one node's check cannot see
            continue
        try:
            onnx.checker.check_node(ir.serde.serialize_node(node), context)
        except (onnx.checker.ValidationError, ir.serde.SerdeError) as error:
            raise ModelError(
                f"node '{name_of(node)}' is not a valid {node.op_type} of opset {version}: "
                f"{_first_cause(error)}\nExport the model again."
            ) from error


def _decode_initializers(graph: ir.Graph) -> None:
    """Decodes each tensor once: a protobuf-backed one would copy its bytes at every look."""
    for value in graph.initializers.values():
        tensor = value.const_value
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            continue
        try:
            value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
        except (ValueError, TypeError, AssertionError) as error:
            raise ModelError(
                f"the data of tensor '{name_of(value)}' does not fit its shape and type. "
                "Export the model again."
            ) from error
        value.shape, value.dtype = ir.Shape(tensor.shape.numpy()), tensor.dtype
