"""Reads and writes FlatBuffer tables by the field names of `schema`."""

import struct
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from ....runtime import ModelError
from .schema import ENUMS, TABLES, Field

MAX_STRING_BYTES = 2**16
_MAX_TABLES = 2**20  # in one vector
_BUFFER_ALIGNMENT = 16
_OFFSET = struct.Struct("<I")


def damaged(detail: str) -> ModelError:
    return ModelError(f"it is incomplete or damaged ({detail}). Download or export it again.")


class FlatTable:
    """Each field is an attribute, decoded when it is asked for.

    Vectors of numbers are read-only views of the file. An enum is its name, or its number where
    the schema has no name for it. An absent table is None.
    """

    def __init__(self, kind: str, data: bytes, pointer: int = 0) -> None:
        """The table that the offset stored at `pointer` leads to: by default, the root."""
        self._kind, self._data, self._pointer = kind, data, pointer

    def __getattr__(self, name: str) -> Any:
        field = TABLES[self._kind][name]
        try:
            start = self._pointer + _OFFSET.unpack_from(self._data, self._pointer)[0]
            return self._decode(flatbuffers.Table(self._data, start), name, field)
        except (struct.error, TypeError, ValueError) as error:
            raise damaged(f"the field {self._kind}.{name} cannot be read") from error

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TABLES[self._kind]}

    def _decode(self, table: flatbuffers.Table, name: str, field: Field) -> Any:
        offset = table.Offset(4 + 2 * field.slot)
        kind = getattr(self, f"{name}_type") if field.type == "union" else field.type
        if field.is_vector or kind == "str":
            start, count = (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)
            return self._vector(kind, start, count)
        if kind in TABLES or field.type == "union":
            is_present = offset and kind in TABLES
            return FlatTable(kind, self._data, table.Pos + offset) if is_present else None
        dtype = np.dtype("u1" if kind in ENUMS else f"<{kind}")
        stored = np.frombuffer(self._data, dtype, 1, table.Pos + offset)[0] if offset else None
        number = dtype.type(field.default if stored is None else stored).item()
        return ENUMS.get(kind, {}).get(number, number)

    def _vector(self, kind: str, start: int, count: int) -> Any:
        if kind in TABLES:
            if count > _MAX_TABLES or start + 4 * count > len(self._data):
                raise ValueError("too many tables")
            return [FlatTable(kind, self._data, start + 4 * index) for index in range(count)]
        if kind != "str":
            return np.frombuffer(self._data, f"<{kind}", count, start)
        # With its closing zero, so that a file cut inside its last string is noticed.
        text = np.frombuffer(self._data, "u1", count + 1, start)[:-1]
        return text[:MAX_STRING_BYTES].tobytes().decode(errors="replace")


def pack(kind: str, root: Mapping[str, Any], identifier: bytes) -> bytes:
    """A FlatBuffer from fields by name: a table is a mapping, an enum its name."""
    builder = flatbuffers.Builder()
    builder.Finish(_pack_table(builder, kind, root), identifier)
    return bytes(builder.Output())


def _pack_table(builder: flatbuffers.Builder, kind: str, values: Mapping[str, Any]) -> int:
    fields, offsets = TABLES[kind], {}
    for name, value in values.items():
        field = fields[name]
        inner = values[f"{name}_type"] if field.type == "union" else field.type
        if field.is_vector:
            offsets[name] = _pack_vector(builder, inner, value)
        elif inner == "str":
            offsets[name] = builder.CreateString(value, errors="replace")
        elif inner in TABLES:
            offsets[name] = _pack_table(builder, inner, value)
    builder.StartObject(max((field.slot for field in fields.values()), default=-1) + 1)
    for name, value in values.items():
        field = fields[name]
        if name in offsets:
            builder.PrependUOffsetTRelativeSlot(field.slot, offsets[name], 0)
        elif field.type in ENUMS:
            number = next(n for n, known in ENUMS[field.type].items() if known == value)
            builder.PrependUint8Slot(field.slot, number, field.default)
        else:
            dtype = np.dtype(field.type)
            prepend = getattr(builder, f"Prepend{dtype.name.title()}Slot")
            prepend(field.slot, dtype.type(value).item(), field.default)
    return builder.EndObject()


def _pack_vector(builder: flatbuffers.Builder, kind: str, items: Any) -> int:
    if isinstance(items, bytes):
        builder.Prep(_BUFFER_ALIGNMENT, len(items))
        return builder.CreateByteVector(items)
    if kind not in TABLES:
        return builder.CreateNumpyVector(np.asarray(items, f"<{kind}"))
    tables = [_pack_table(builder, kind, item) for item in items]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return builder.EndVector()
