"""Tensors whose data an ONNX model keeps in other files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from .errors import ModelError


class ExternalTensor(NamedTuple):
    proto: onnx.TensorProto
    start: int
    end: int

    def embed(self, data: bytes) -> None:
        self.proto.raw_data = data
        self.proto.ClearField("data_location")
        self.proto.ClearField("external_data")


def embed_external_data(model: onnx.ModelProto, path: Path) -> None:
    """ONNX's own loader refuses links, of which a download cache is made."""
    for file, tensors in tensors_by_file(model, path).items():
        if not file.is_file() or file.stat().st_size < max(tensor.end for tensor in tensors):
            raise ModelError(
                f"its weights file {file.name} is missing or too short. Put all of it at {file}."
            )
        with file.open("rb") as opened:
            for tensor in tensors:
                opened.seek(tensor.start)
                tensor.embed(opened.read(tensor.end - tensor.start))


def tensors_by_file(model: onnx.ModelProto, path: Path) -> dict[Path, list[ExternalTensor]]:
    found: dict[Path, list[ExternalTensor]] = {}
    for tensor in external_tensors(model):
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
        found.setdefault(file, []).append(ExternalTensor(tensor, start, start + length))
    return found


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


def is_beside(file: Path, model_path: Path) -> bool:
    """Whether `file` is under the model's folder, once links are followed."""
    # A download cache may link the model and its data into one other folder.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    return "\0" not in str(file) and any(map(Path(os.path.realpath(file)).is_relative_to, folders))


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}
