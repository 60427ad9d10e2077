"""ONNX files: binary, protobuf text and ONNX's own text, with or without external data."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
import onnx.parser
import onnx_ir as ir
from google.protobuf import message, text_format
from onnx_ir.passes import common

from ...runtime import ModelError
from ..graph import name_of
from .files import Contents, check_size, read_text, read_weights
from .foreign import foreign_nodes
from .onnx_opset import upgrade

TEXT_EXTENSIONS = (".expect", ".textproto", ".prototxt", ".pbtxt", ".txtpb", ".onnxtxt")
_RUNTIME_DOMAINS = ("com.microsoft", "com.ms.internal.nhwc")  # onnxruntime's own operators


def read(path: Path) -> ir.Model:
    proto = _parse(path)
    _load_external_data(proto, path)
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
    _check_operators(proto)
    try:
        model = ir.from_proto(upgrade(proto))
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ModelError(f"the graph is not valid ONNX: {cause}. Export it again.") from error
    model.ir_version = max(model.ir_version, 7)  # the first that goes with opset 13
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.RemoveUnusedOpsetsPass()(model)
    _decode_initializers(model.graph)
    return model


def write(model: ir.Model, path: Path) -> Contents:
    for node in foreign_nodes(model):
        raise ModelError(
            f"node '{name_of(node)}' has the operator '{node.op_type}' in a form that only "
            "OpenVINO IR has. Write .xml instead."
        )
    tensors = (value.const_value for value in model.graph.initializers.values())
    check_size(sum(tensor.nbytes for tensor in tensors if tensor is not None), "its weights")
    return {path: [ir.to_proto(model).SerializeToString(deterministic=True)]}


def external_files(path: Path) -> list[Path]:
    try:
        return sorted({file for _, file, _ in _external_tensors(_parse(path), path)})
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _parse(path: Path) -> onnx.ModelProto:
    suffix = path.suffix.lower()
    try:
        if suffix == ".onnxtxt":
            proto = onnx.parser.parse_model(read_text(path))
        elif suffix in TEXT_EXTENSIONS:
            proto = text_format.Parse(read_text(path), onnx.ModelProto())
        else:
            proto = onnx.ModelProto.FromString(path.read_bytes())
    except (text_format.ParseError, onnx.parser.ParseError, RecursionError) as error:
        raise ModelError(
            f"it is not a whole ONNX model in text form: {str(error)[:300]}\n"
            "Mend that place, or export the model again."
        ) from error
    except message.DecodeError as error:
        raise ModelError(
            "it is incomplete, damaged or not an ONNX model. Download or export it again."
        ) from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(
            "it holds no ONNX graph with an opset, so it is incomplete or not an ONNX model. "
            "Download or export it again."
        )
    return proto


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _graphs(inner)


def _external_tensors(
    proto: onnx.ModelProto, path: Path
) -> Iterator[tuple[onnx.TensorProto, Path, dict[str, str]]]:
    # A download cache may link the model and its data into one other folder.
    folders = (path.parent.resolve(), path.resolve().parent)
    for graph in _graphs(proto.graph):
        held = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        for tensor in [*graph.initializer, *held]:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                continue
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            file = path.parent / location
            if "\0" in location or not any(map(file.resolve().is_relative_to, folders)):
                raise ModelError(
                    f"tensor '{tensor.name}' keeps its data in {location!r}, outside the model's "
                    "folder. Save the model again with its data beside it."
                )
            yield tensor, file, entries


def _load_external_data(proto: onnx.ModelProto, path: Path) -> None:
    spans: dict[Path, list[tuple[onnx.TensorProto, int, int]]] = {}
    total = 0
    for tensor, file, entries in _external_tensors(proto, path):
        try:
            start = int(entries.get("offset", 0))
            length = int(entries.get("length") or ir.serde.TensorProtoTensor(tensor).nbytes)
            if min(start, length) < 0:
                raise ValueError
        except (ValueError, TypeError) as error:
            raise ModelError(
                f"tensor '{tensor.name}' has no valid offset and length in {file.name}. "
                "Export the model again."
            ) from error
        spans.setdefault(file, []).append((tensor, start, start + length))
        total += length
    check_size(total, "its external data")
    for file, tensors in spans.items():
        data = read_weights(file, max(end for _, _, end in tensors))
        for tensor, start, end in tensors:
            tensor.raw_data = data[start:end].tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def _check_operators(proto: onnx.ModelProto) -> None:
    for graph in _graphs(proto.graph):
        for node in graph.node:
            domain = "" if node.domain == "ai.onnx" else node.domain
            if domain not in _RUNTIME_DOMAINS and not onnx.defs.has(node.op_type, domain):
                operator = f"{domain}.{node.op_type}" if domain else node.op_type
                raise ModelError(
                    f"node '{node.name or ', '.join(node.output)}' has the unknown operator "
                    f"'{operator}'. Export the model with standard ONNX operators."
                )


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
        value.shape, value.dtype = ir.Shape(tensor.shape), tensor.dtype
