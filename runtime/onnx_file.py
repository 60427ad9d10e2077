"""Reads an .onnx file for a Session, with its 8-bit weights left in the file.

protobuf copies every weight once to parse it and again to hand it over, which takes longer than
packing them for the kernels. So they are cut out first, and protobuf parses the rest.
"""

import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from .errors import ModelError

_ADVICE = "Session reads .onnx files; give other formats to eightfold.quant.load_model first."
_EIGHT_BIT: dict[int, type] = {onnx.TensorProto.INT8: np.int8, onnx.TensorProto.UINT8: np.uint8}
_UNREADABLE = (DecodeError, ValueError, KeyError, onnx.checker.ValidationError, ir.serde.SerdeError)
_WORTH_CUTTING_BYTES = 16384
_VARINT, _LENGTH_PREFIXED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LISTS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")


def check_values(tensor: ir.TensorProtocol | None, name: str) -> None:
    """onnx_ir would read a tensor that was saved without its data as zeros."""
    if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.size:
        proto = tensor.raw
        if not proto.HasField("raw_data") and not any(getattr(proto, key) for key in _LISTS):
            raise ModelError(f"tensor '{name}' has no values. Export the model with its weights.")


class OnnxFile:
    """The weights of `model` lie in the file, and change with it, until `copy_weights`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._weights: dict[str, np.ndarray] = {}
        try:
            with Path(path).open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            proto = self._parse()
            onnx.load_external_data_for_model(proto, str(Path(path).parent))
            self.model = ir.from_proto(proto)
            self._bind(self._weights)
        except _UNREADABLE as error:
            raise ModelError(f"{path} cannot be read as ONNX: {error}\n{_ADVICE}") from error
        if not self.model.graph.outputs:
            raise ModelError(f"{path} holds no ONNX graph.\n{_ADVICE}")
        for name, value in self.model.graph.initializers.items():
            check_values(value.const_value, name)
        self.release()

    def release(self) -> None:
        """Gives back the memory of what was read. What is needed again is read again."""
        if sys.platform != "win32":
            self._map.madvise(mmap.MADV_DONTNEED)

    def copy_weights(self) -> None:
        self._bind({name: array.copy() for name, array in self._weights.items()})
        self.release()

    def _bind(self, weights: dict[str, np.ndarray]) -> None:
        for name, array in weights.items():
            self.model.graph.initializers[name].const_value = ir.Tensor(array, name=name)

    def _parse(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        for graph in _cut(memoryview(self._map), proto, "graph"):
            for initializer in _cut(graph, proto.graph, "initializer"):
                tensor = proto.graph.initializer.add()
                for raw in _cut(initializer, tensor, "raw_data"):
                    if dtype := _EIGHT_BIT.get(tensor.data_type):
                        self._weights[tensor.name] = np.frombuffer(raw, dtype).reshape(tensor.dims)
                    else:
                        tensor.raw_data = bytes(raw)
        # Notes on initializers repeat what their tensors say, and are slow to read.
        stored, notes = {t.name for t in proto.graph.initializer}, proto.graph.value_info
        for index in reversed(range(len(notes))):
            if notes[index].name in stored:
                del notes[index]
        return proto


def _cut(data: memoryview, message: Message, field: str) -> list[memoryview]:
    """Parses `data` into `message`, except the large values of one field, which it returns."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _LENGTH_PREFIXED
    values, parsed = [], 0
    for key, start, value_start, end in _fields(data):
        if key == wanted and end - value_start >= _WORTH_CUTTING_BYTES:
            message.MergeFromString(bytes(data[parsed:start]))
            values.append(data[value_start:end])
            parsed = end
    message.MergeFromString(bytes(data[parsed:]))
    return values


def _fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    start = 0
    while start < len(data):
        key, at = _varint(data, start)
        if key & 7 == _LENGTH_PREFIXED:
            size, at = _varint(data, at)
        elif key & 7 == _VARINT:
            size = _varint(data, at)[1] - at
        elif (size := _FIXED_SIZES.get(key & 7)) is None:
            raise DecodeError("it is not in protobuf's binary form")
        if at + size > len(data):
            raise DecodeError("it is cut off")
        yield key, start, at, at + size
        start = at + size


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise DecodeError("it is cut off")
