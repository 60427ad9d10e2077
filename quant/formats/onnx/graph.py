"""A parsed ONNX model to a checked graph of standard operators."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir
from onnx.checker import ValidationError
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.foreign import TFLITE_DOMAIN
from ....runtime.graph.nodes import name_of
from ....runtime.onnx_file import check_values
from ..common.inference import check_signature
from ..common.limits import MAX_OPERATORS, check_count
from ..common.tidy import put_in_order
from ..common.validity import WITH_BODIES
from . import fused, legacy, qoperators
from .functions import inline_functions
from .opset import settle_opset
from .rewriting import rewrite

EXPANDED = {**legacy.RULES, **fused.RULES, **qoperators.RULES}


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    check_count(len(proto.graph.node), "operators", MAX_OPERATORS)
    model = _deserialize(proto)
    _decode_tensors(model)
    put_in_order(model)
    rewrite(model, legacy.RULES)
    _check_operators(model)
    model = settle_opset(model)
    _decode_tensors(model)  # upgrading the opset makes them protobuf-backed again
    if rewrite(model, fused.RULES):
        rewrite(model, legacy.RULES)
    if rewrite(model, qoperators.RULES):
        qoperators.wrap_movers(model)
    common.RemoveUnusedOpsetsPass()(model)
    return model


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    if proto.functions:
        proto = inline_functions(proto)
    try:
        model = ir.from_proto(proto)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"the graph is not valid ONNX: {_first_cause(error)}\nExport it again."
        ) from error
    if not all(isinstance(name, str | None) for name in _names(model)):  # else protobuf gives bytes
        raise ModelError("it is damaged: a name is not UTF-8 text. Download or export it again.")
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    for value in (*model.graph.inputs, *ir.convenience.create_value_mapping(model.graph).values()):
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
    for node in model.graph.all_nodes():
        is_expanded = (node.domain, node.op_type) in EXPANDED
        is_known = is_expanded or onnx.defs.has(node.op_type, node.domain)
        if not is_known and node.domain not in (fused.MICROSOFT, TFLITE_DOMAIN):
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            raise ModelError(
                f"node '{name_of(node)}' has the unknown operator '{operator}'. "
                "Export the model with standard ONNX operators."
            )
        # A body reads outer names, which one node's check cannot see.
        if node.domain or node.op_type in WITH_BODIES:
            continue
        try:
            check_signature(node, version)
        except (ValidationError, ir.serde.SerdeError) as error:
            raise ModelError(
                f"node '{name_of(node)}' is not a valid {node.op_type} of opset {version}: "
                f"{_first_cause(error)}\nExport the model again."
            ) from error


def _decode_tensors(model: ir.Model) -> None:
    """Decodes each tensor once: a protobuf-backed one would copy its bytes at every look."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        assert value.const_value is not None
        value.const_value = tensor = _decoded(value.const_value, name_of(value))
        value.shape, value.type = ir.Shape(tensor.shape.numpy()), ir.TensorType(tensor.dtype)
    for node in model.graph.all_nodes():
        for name, found in list(node.attributes.items()):
            if found.is_ref() or found.value is None:
                raise ModelError(
                    f"the attribute {name} of node '{node.name}' has no value. Export it again."
                )
            if found.type == ir.AttributeType.TENSOR:
                node.attributes.add(ir.AttrTensor(name, _decoded(found.value, node.name or name)))


def _decoded(tensor: ir.TensorProtocol, name: str) -> ir.TensorProtocol:
    check_values(tensor, name)
    try:
        if min(tensor.shape.numpy(), default=0) < 0:
            raise ValueError(tensor.shape)
        array = tensor.numpy()
        is_text = tensor.dtype == ir.DataType.STRING
        return tensor if is_text else ir.Tensor(array, tensor.dtype, name=tensor.name)
    except (ValueError, TypeError, AssertionError) as error:
        raise ModelError(
            f"the data of tensor '{name}' does not fit its shape and type. Export the model again."
        ) from error
