"""ONNX files: binary, protobuf text and ONNX's own text, with or without external data."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.parser
import onnx_ir as ir
from google.protobuf import message, text_format

from ...runtime import ModelError
from .files import Contents, check_size, read_text, read_weights
from .foreign import TFLITE_DOMAIN, refuse_foreign
from .onnx_graph import from_proto

TEXT_EXTENSIONS = (".expect", ".textproto", ".prototxt", ".pbtxt", ".txtpb", ".onnxtxt")


def read(path: Path) -> ir.Model:
    proto = _parse(path)
    _load_external_data(proto, path)
    return from_proto(proto)


def write(model: ir.Model, path: Path) -> Contents:
    refuse_foreign(model, TFLITE_DOMAIN)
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
