"""Tensors whose data an ONNX model keeps in other files."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from ....runtime import ModelError
from ..common.files import is_beside, read_weights
from ..common.limits import check_made, check_size


def external_tensors(part: Message) -> Iterator[onnx.TensorProto]:
    """At any depth: in attributes, bodies, functions and sparse tensors too."""
    if isinstance(part, onnx.TensorProto):
        if part.data_location == onnx.TensorProto.EXTERNAL:
            yield part
    elif not isinstance(part, onnx.ValueInfoProto):
        for field, value in part.ListFields():
            if field.message_type is not None:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from external_tensors(inner)


def data_file(tensor: onnx.TensorProto, model_path: Path) -> Path:
    location = _entries(tensor).get("location", "")
    if isinstance(location, str) and is_beside(file := model_path.parent / location, model_path):
        return file
    raise ModelError(
        f"tensor '{tensor.name}' keeps its data in {location!r}, outside the model's folder. "
        "Save the model again with its data beside it."
    )


def load_external_data(proto: onnx.ModelProto, path: Path) -> None:
    spans: dict[Path, list[tuple[onnx.TensorProto, int, int]]] = {}
    for tensor in external_tensors(proto):
        file, entries = data_file(tensor, path), _entries(tensor)
        try:
            start = int(entries.get("offset", 0))
            length = int(entries.get("length") or ir.serde.TensorProtoTensor(tensor).nbytes)
            if min(start, length) < 0:
                raise ValueError
        except (ValueError, TypeError, OverflowError) as error:
            raise ModelError(
                f"tensor '{tensor.name}' has no valid offset and length in {file.name}. "
                "Export the model again."
            ) from error
        spans.setdefault(file, []).append((tensor, start, start + length))
    total = sum(end - start for tensors in spans.values() for _, start, end in tensors)
    check_size(total, "its external data")
    needed = {file: max(end for _, _, end in tensors) for file, tensors in spans.items()}
    check_made(total, "its external data", sum(needed.values()))  # tensors may overlap
    for file, tensors in spans.items():
        data = read_weights(file, needed[file])
        for tensor, start, end in tensors:
            tensor.raw_data = data[start:end].tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}
