"""Prints a listing as NAME.c and NAME.h."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np

from ....runtime import ModelError
from .arena import plan_arena
from .listing import Buffer, Call, Calls, EntryPoint, IoTensor, Listing

_INCLUDE = re.compile(r'^#include "(\w+)\.c"\n', re.MULTILINE)
_COLUMNS = 100
_LONGEST_NAME = 80


class Parameter(NamedTuple):
    name: str
    declaration: str
    macro: str  # starts with the function's name, so no other model has it
    capitals: str
    port: IoTensor


def render(listing: Listing, stem: str, preprocessing: str | None) -> tuple[str, str]:
    """The source and the header, for files named `stem`."""
    if not stem.isprintable() or re.search(r"""["'\\]|\?\?""", stem):
        raise ModelError("C cannot include a header of this name. Leave out quotes, \\ and ??.")
    prefix, printer = identifier(stem), _Printer(listing)
    floats = _parameters(listing.floats, prefix, "")
    integers = _parameters(listing.integers, prefix, "_int8")
    used = {buffer for call in listing.calls for buffer in call.buffers}
    fields = {
        "before": printer.statements(listing.before, floats),
        "integer": printer.statements(listing.integer, integers),
        "after": printer.statements(listing.after, floats),
        "prefix": prefix,
        "stem": stem,
        "preprocessing": preprocessing,
        "floats": floats,
        "integers": integers,
        "unused": [parameter.name for parameter in floats if parameter.port.buffer not in used],
        "arguments": [printer.address(parameter.port.buffer, {}) for parameter in integers],
        "kernels": _kernels(["cpu", *(call.kernel for call in listing.calls)]),
        "definitions": printer.definitions,
        "arena_bytes": printer.arena.bytes,
        "constant_bytes": listing.constant_bytes,
        "macs": listing.macs,
    }
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"comment": comment, "literal": literal, "distinct": np.unique}
    environment.filters["whole_if_possible"] = lambda x: int(x) if x % 1 == 0 else x
    environment.filters["checksum"] = lambda shape: zlib.crc32(np.array(shape, "<i4").data) >> 1
    source, header = (
        environment.from_string(_read(f"templates/net.{kind}.jinja")).render(fields)
        for kind in "ch"
    )
    return source, header


def identifier(stem: str) -> str:
    """What a file's functions start with: model_int8 for model.int8.c."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if name[:1].isalpha() else f"net_{name}".rstrip("_")


def comment(text: str, longest: int = _LONGEST_NAME) -> str:
    """Percent-encodes all that could end a // comment, continue it, or open another."""
    return quote(text[-longest:], safe=" /:;,'\"[]{}", errors="replace")


def literal(value: Any) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, float | np.floating):
        return str(int(value))
    if np.isnan(value):
        raise ModelError("one of its constants is NaN. Check the float model.")
    return str(np.nan_to_num(np.float32(value))) + "f"  # C99 has no infinity without math.h


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="ascii")


def _kernels(names: Sequence[str]) -> list[str]:
    """The text of each kernel file once, after those that it includes."""
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        text = _read(f"kernels/{name}.c")
        for included in _INCLUDE.findall(text):
            add(included)
        texts[name] = _INCLUDE.sub("", text).strip()

    for name in dict.fromkeys(names):
        add(name)
    return list(texts.values())


def _c_type(dtype: np.dtype) -> str:
    return "float" if dtype == np.float32 else f"{dtype.name}_t"


def _parameters(entry: EntryPoint, prefix: str, ending: str) -> list[Parameter]:
    found = []
    for role, ports, const in (("input", entry.inputs, "const "), ("output", entry.outputs, "")):
        for index, port in enumerate(ports):
            name = f"{role}{index}" if len(ports) > 1 else role
            declaration = f"{const}{_c_type(port.buffer.dtype)} *{name}"
            macros = f"{prefix}_run{ending}_{name.upper()}", f"{prefix}{ending}_{name}".upper()
            found.append(Parameter(name, declaration, *macros, port))
    return found


class _Printer:
    """Prints calls, and collects the definitions of the constants that they use."""

    def __init__(self, listing: Listing) -> None:
        self.arena = plan_arena(listing)
        self.definitions: list[str] = []
        self._arrays: dict[tuple[np.dtype, bytes], str] = {}
        self._counts: Counter[str] = Counter()

    def statements(self, body: Calls, parameters: Sequence[Parameter]) -> list[tuple[str, str]]:
        """The name of the layer and the C statement, for each call."""
        names = {parameter.port.buffer: parameter.name for parameter in parameters}
        return [(call.layer, self._statement(call, names)) for call in body.calls]

    def address(self, buffer: Buffer, parameters: Mapping[Buffer, str]) -> str:
        if buffer in parameters:
            return parameters[buffer]
        if buffer.constant is not None:
            return self._array("constant", buffer.constant)
        return f"arena.{buffer.dtype.name}s + {self.arena.offsets[buffer] // buffer.dtype.itemsize}"

    def _statement(self, call: Call, parameters: Mapping[Buffer, str]) -> str:
        name, struct = self._name(call.kernel), call.kernel.title().replace("_", "")
        fields = "".join(f"    {field},\n" for field in self._fields(call.settings))
        self.definitions.append(f"static const {struct} {name} = {{\n{fields}}};")
        addresses = (self.address(buffer, parameters) for buffer in call.buffers)
        return f"{call.kernel}(&{name}, {', '.join(addresses)});"

    def _fields(self, settings: Mapping[str, Any]) -> Iterator[str]:
        for key, value in settings.items():
            if isinstance(value, Mapping):
                yield f".{key} = {{{', '.join(self._fields(value))}}}"
                continue
            is_array = isinstance(value, np.ndarray)
            yield f".{key} = {self._array(key, value) if is_array else literal(value)}"

    def _array(self, role: str, array: np.ndarray) -> str:
        """Equal arrays are defined once."""
        key = array.dtype, array.tobytes()
        if key not in self._arrays:
            name = self._arrays[key] = self._name(role)
            declaration = f"static const {_c_type(array.dtype)} {name}[{array.size}]"
            if array.dtype == np.int8:
                declaration += " WORD_ALIGNED"
            self.definitions.append(f"{declaration} = {{\n{_rows(array)}\n}};")
        return self._arrays[key]

    def _name(self, role: str) -> str:
        self._counts[role] += 1
        return f"{role}_{self._counts[role]}"


def _rows(array: np.ndarray) -> str:
    flat = array.ravel()
    if array.dtype == np.int8:  # millions of weights share 256 strings
        words = np.array(list(map(str, range(-128, 128))), object)[flat + np.int16(128)].tolist()
    else:
        words = list(map(literal, flat))
    count = _COLUMNS // (max(map(len, words)) + 1)
    return "\n".join(",".join(words[i : i + count]) + "," for i in range(0, len(words), count))
