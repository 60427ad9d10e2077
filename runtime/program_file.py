"""Writes and reads .e8 files. docs/library.md describes them."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from . import _native
from .errors import MALFORMED, ModelError
from .graph.encoding import Encoding
from .graph.nodes import name_of
from .graph.walks import input_encoding, output_encoding
from .linking import Linker
from .lowering import lower
from .native_graph import TYPES, NativeGraph, NativeNode, as_field
from .native_runner import ReadyProgram, executable_of
from .program import Blank
from .segments import FloatNode, float_nodes_in, split_segments

EXTENSION = ".e8"
_MAGIC, _VERSION = b"\x89E8\r\n\x1a\n\0", 1
_WORTH_SHARING_BYTES = 256
_MOST_BYTES = 2**31 - 1


def is_program_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == EXTENSION


def note(kind: str, name: str, /, **fields: Any) -> NativeNode:
    return NativeNode(kind, name, [], 0, {key: as_field(value) for key, value in fields.items()})


def program_bytes(model: ir.Model, notes: Sequence[NativeNode] = ()) -> Iterator[bytes]:
    """The pieces of the file, made when they are asked for. It raises ModelError at once if the
    library cannot run the model, whose inputs must have fixed sizes."""
    given = [value for value in model.graph.inputs if not value.is_initializer()]
    blanks = {name_of(value): _blank_of(value) for value in given}
    lowering, results = lower(model), model.graph.outputs
    segments = split_segments(lowering)
    linker = Linker.of(lowering, segments, list(blanks), list(map(name_of, results)))
    try:
        graph, made = linker.link(blanks)
        executable_of(graph, "portable", _native.ThreadPool(1))  # which checks every node
    except ModelError:
        raise
    except MALFORMED as error:
        raise ModelError(f"the library cannot run it: {error}. Write .onnx instead.") from error
    notes = [
        *(_port("input", v, blanks[name_of(v)], input_encoding(v)) for v in given),
        *(_port("output", v, b, output_encoding(v)) for v, b in zip(results, made, strict=True)),
        *(note("metadata", key, text=text) for key, text in sorted(model.metadata_props.items())),
        *(note("float_node", name, op_type=kind) for name, kind in float_nodes_in(segments)),
        *notes,
    ]
    return _pieces(graph, notes, model)


def _blank_of(value: ir.Value) -> Blank:
    if value.shape is None or value.dtype is None or not value.shape.is_static():
        raise ModelError(f"input '{value.name}' has open sizes. Fill them in with --input-shape.")
    return Blank(value.shape.numpy(), value.dtype.numpy())


def _port(kind: str, value: ir.Value, blank: Blank, encoding: Encoding | None) -> NativeNode:
    return note(
        kind,
        name_of(value),
        type=int(ir.DataType.from_numpy(blank.dtype)),
        shape=np.array(blank.shape, np.int64),
        scale=float(encoding.scale if encoding else 0),
        zero_point=encoding.zero_point if encoding else 0,
    )


class _Directory:
    """Encodes its items, and gathers the arrays that they point to, each of which is kept once."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self.size = 0

    def nodes(self, nodes: Sequence[NativeNode]) -> bytes:
        return _numbers(len(nodes)) + b"".join(map(self._node, nodes))

    def _node(self, node: NativeNode) -> bytes:
        wiring = _numbers(len(node.inputs), *node.inputs, node.output, len(node.fields))
        fields = (
            _text(key) + _numbers(TYPES.index(array.dtype), array.size, self._place(array))
            for key, array in node.fields.items()
        )
        return b"".join([_text(node.kind), _text(node.name), wiring, *fields])

    def _place(self, array: np.ndarray) -> int:
        if (data := array.tobytes()) not in self.offsets:
            self.offsets[data] = self.size
            self.size += len(data) + -len(data) % 4
        if self.size > _MOST_BYTES:
            raise ModelError("an .e8 file holds at most 2 GiB. Use a smaller model.")
        return self.offsets[data]


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _text(text: str) -> bytes:
    data = text.encode(errors="replace")
    return _numbers(len(data)) + _padded(data)


def _pieces(graph: NativeGraph, notes: list[NativeNode], model: ir.Model) -> Iterator[bytes]:
    directory = _Directory()
    parts = [_numbers(len(graph.tensors), *np.ravel(graph.tensors).tolist())]
    parts += (_numbers(len(e), *(slot.number for slot in e)) for e in (graph.inputs, graph.outputs))
    parts.append(directory.nodes(graph.nodes))
    parts.append(directory.nodes([*notes, *_graph_notes(model, directory)]))
    listing = b"".join(parts)
    sizes = struct.pack("<2Q", 48 + len(listing) + directory.size, len(listing))
    checked = [sizes, listing, *map(_padded, directory.offsets)]
    yield _MAGIC + struct.pack("<3Q", _VERSION, *checksum(checked))
    yield from checked


def checksum(pieces: Iterable[bytes]) -> tuple[int, int]:
    """The sum of the 32-bit words, and the sum of its running totals, both modulo 2^64."""
    total = of_totals = 0
    for piece in filter(None, pieces):
        totals = np.frombuffer(piece, "<u4").cumsum(dtype=np.uint64)
        of_totals += total * len(totals) + int(totals.sum())
        total += int(totals[-1])
    return total % 2**64, of_totals % 2**64


def _graph_notes(model: ir.Model, directory: _Directory) -> Iterator[NativeNode]:
    """The model as ONNX, less the weights that the program holds anyway."""
    proto = ir.to_proto(model)
    for tensor in proto.graph.initializer:
        if len(data := tensor.raw_data) < _WORTH_SHARING_BYTES:
            continue
        key = "data"
        if data not in directory.offsets and len(tensor.dims) == 2:
            key, data = "transposed", _transposed(data, *tensor.dims)
        if data in directory.offsets:
            tensor.ClearField("raw_data")
            yield note("weights", tensor.name, **{key: np.frombuffer(data, np.uint8)})
    serialized = proto.SerializeToString(deterministic=True)
    yield note("graph", "", onnx=np.frombuffer(serialized, np.uint8))


def _transposed(data: bytes, rows: int, columns: int) -> bytes:
    if len(data) % (rows * columns):  # elements of less than a byte
        return b"?"
    return np.frombuffer(data, np.uint8).reshape(rows, columns, -1).swapaxes(0, 1).tobytes()


class StoredProgram:
    """An .e8 file. Its methods raise ModelError, which leaves the file to be named."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with _reading():
            self._file = _native.ProgramFile(os.fsencode(path))

    def ports(self, kind: str) -> list[tuple[str, Blank]]:
        """Those of the kind "input" or "output"."""
        with _reading():
            return [(name, _blank_in(fields)) for name, fields in self._file.notes(kind)]

    def float_nodes(self) -> list[FloatNode]:
        with _reading():
            notes = self._file.notes("float_node")
            return [FloatNode(name, fields["op_type"].decode()) for name, fields in notes]

    def load(self, isa: str, pool: _native.ThreadPool) -> ReadyProgram:
        outputs = self.ports("output")
        with _reading():
            return ReadyProgram(self._file.load(isa, pool), outputs)

    def graph(self) -> onnx.ModelProto:
        """What the program was made from."""
        with _reading():
            ((_, fields),), weights = self._file.notes("graph"), dict(self._file.notes("weights"))
            proto = onnx.ModelProto.FromString(fields["onnx"])
            for tensor in proto.graph.initializer:
                if found := weights.get(tensor.name):
                    data = found.get("data") or _transposed(found["transposed"], *tensor.dims[::-1])
                    tensor.raw_data = data
            return proto


def _blank_in(port: dict[str, bytes]) -> Blank:
    shape = tuple(np.frombuffer(port["shape"], "<i4").tolist())
    return Blank(shape, ir.DataType(int.from_bytes(port["type"], "little")).numpy())


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (*MALFORMED, DecodeError) as error:
        is_worded = str(error).startswith("it ")  # by the native reader
        reason = error if is_worded else f"it is damaged: {error}. Copy or write it again."
        raise ModelError(str(reason)) from error
