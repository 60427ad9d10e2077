"""A classifier's outputs, and the file that names them."""

import csv
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .errors import DataError
from .literals import HOLDERS, read_literal
from .text_files import SEPARATORS, read_text, split_lines, unquoted

MAX_FILE_BYTES = 2**24
_MOST_SPARE_LINES = 1000  # past this, it is some other file and not worth parsing
_ADVICE = "List one class a line, in the order of the model's outputs."
_HEADER = re.compile(
    r"(?:(?:class|label|categor|name|id|synset|wnid|species)(?:es|s|y|ies)?[ _]?)+", re.I
)
_CVAT_COLUMNS = re.compile(r":\d+,\d+,\d+:[^:]*:[^:]*$")  # colour, parts and actions
_NUMBER = r"""["']?(?P<number>\d{1,9})(?:\.0)?["']?"""
_NUMBERED = (
    re.compile(rf"\{{?{_NUMBER}(?: *(?P<mark>[{SEPARATORS}:=])|[.)]? )(?P<name>.+)"),
    re.compile(rf"(?P<name>.+)(?:(?P<mark>[{SEPARATORS}:=]) ?| ){_NUMBER}"),
)


@dataclass(frozen=True)
class Classes:
    """A classifier's outputs. `file` is where the user listed their `names`, if they did.

    `numbered` has each name with the number that the file gives it, as in "1 tench". `lines` are
    those of a numbered file as they stand, since the number may be part of a name.
    """

    count: int
    names: tuple[str, ...] = ()
    file: Path | None = None
    numbered: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()


def read_classes(path: Path, count: int | None) -> Classes:
    """Names in the order of the model's outputs, or each with its number, as lines of text or as
    a list or a map in JSON, Python or YAML. Without a `count`, any number will do."""
    text = read_text(path, MAX_FILE_BYTES)
    if re.search(r"^ *item:? *\{", text, re.MULTILINE):  # its lines would pass for names
        raise DataError(f"{path} is a TensorFlow label map, which is not read. {_ADVICE}")
    likely = count or max(len(re.findall(r"^ *[^#\s]", text, re.MULTILINE)), 2)
    if (data := read_literal(text, path, likely)) is not None:
        classes = _from_literal(data, path)
    else:
        classes = _from_lines(split_lines(text, path), path, likely)
    if count not in (None, classes.count):
        ends = f" ('{classes.names[0]:.60}' to '{classes.names[-1]:.60}')" if classes.names else ""
        raise DataError(
            f"{path} lists {classes.count} classes{ends}, and the model has {count}. {_ADVICE}"
        )
    return classes


def _from_lines(lines: Sequence[str], path: Path, count: int) -> Classes:
    stripped = (_CVAT_COLUMNS.sub("", line).strip() for line in lines)
    # A class may be called "," or "#", so a line is dropped only if there are too many.
    entries = {number: line for number, line in enumerate(stripped, 1) if line}
    if len(entries) > count:
        entries = {n: line for n, line in entries.items() if _bare(line) and line[0] != "#"}
    if len(entries) > count + _MOST_SPARE_LINES:
        raise DataError(f"{path} has {len(entries):,} lines, for {count} classes. {_ADVICE}")
    for pattern in _NUMBERED:
        if classes := _numbered(entries, pattern, path, count):
            return replace(classes, lines=tuple(entries.values()) if len(entries) == count else ())
    names = list(entries.values())
    if len(names) == 1 < count:
        names = [name for name in re.split(f"[{SEPARATORS}]", names[0]) if name.strip()]
    if len(names) > count and _HEADER.fullmatch(_bare(names[-count - 1])):
        names = names[-count:]
    return Classes(len(names), tuple(_bare(name) or name for name in names), path)


def _bare(line: str) -> str:
    return unquoted(line.strip(SEPARATORS + " "))


def _numbered(
    entries: dict[int, str], pattern: re.Pattern[str], path: Path, count: int
) -> Classes | None:
    """The classes, if every line after any header holds a name and its number."""
    rows: dict[int, re.Match[str]] = {}
    strays = []
    for line, text in entries.items():
        if match := pattern.fullmatch(text.strip(SEPARATORS + " ")):
            rows[line] = match
        elif rows:
            strays.append(line)
    if len(rows) < 2 or 2 * len(rows) < len(entries):
        return None
    first = min(rows)
    header = next((entries[line] for line in reversed(entries) if line < first), "")
    pairs = [(int(row["number"]), _name(row, header)) for row in rows.values()]
    marked = all(row["mark"] for row in rows.values())
    # Without a separator, the number may be part of the name, as in "2 stars" and "3 stars".
    repeats = len({name for _, name in pairs}) < 0.9 * len(pairs)
    all_needed = len(rows) < len(entries) == count and not _HEADER.fullmatch(entries[min(entries)])
    if not marked and (repeats or all_needed):
        return None
    if not strays and _count_up(pairs):
        return _in_order(pairs, path)
    if marked and strays:
        raise DataError(f"{path}, line {strays[0]}: it lacks a number or a name. Add it.")
    if max(number for number, _ in pairs) > count:  # names such as "16:9"
        return None
    first_lines: dict[int, int] = {}
    for line, (number, _) in zip(rows, pairs, strict=True):
        if marked and first_lines.setdefault(number, line) != line:
            raise DataError(
                f"{path}, line {line}: class {number} is on line {first_lines[number]} too. "
                "Number each class once."
            )
    return None


def _name(row: re.Match[str], header: str) -> str:
    """A row's class name. Of three or more columns, only those headed as names are used."""
    mark = row["mark"] or ","
    titles = header.split(mark)
    if len(titles) > 2:
        cells = next(csv.reader([row.string], delimiter=mark, skipinitialspace=True))
        named = (cell for cell, title in zip(cells, titles, strict=False) if _HEADER.search(title))
        if name := " ".join(c for c in map(str.strip, named) if not re.fullmatch(_NUMBER, c)):
            return name
    return _bare(row["name"].removesuffix("}"))


def _count_up(pairs: Sequence[tuple[int, str]]) -> bool:
    numbers = sorted(number for number, _ in pairs)
    return any(numbers == list(range(first, first + len(pairs))) for first in (0, 1))


def _in_order(pairs: Sequence[tuple[int, str]], path: Path) -> Classes:
    pairs = sorted(pairs)
    numbered = tuple(f"{number} {name}" for number, name in pairs)
    return Classes(len(pairs), tuple(name for _, name in pairs), path, numbered)


def _from_literal(data: Any, path: Path) -> Classes:
    if isinstance(data, dict):
        holders = (data.get(key) for key in HOLDERS)
        data = next((held for held in holders if isinstance(held, dict | list | tuple)), data)
    if isinstance(data, list | tuple):
        return Classes(len(data), tuple(_entry_name(entry, path) for entry in data), path)
    pairs = []
    if isinstance(data, dict):
        # JSON's keys are text even if they are numbers, so a value that is a true number decides.
        is_by_name = all(type(v) is int and type(k) is str for k, v in data.items())
        if not is_by_name and all(map(_is_number, data)):
            pairs = [(int(number), _entry_name(name, path)) for number, name in data.items()]
        elif all(map(_is_number, data.values())):
            pairs = [(int(number), _entry_name(name, path)) for name, number in data.items()]
    if not pairs or not _count_up(pairs):
        raise DataError(
            f"{path} is not a list of names, nor a map between names and numbers that count from "
            f"0 or 1 without a gap. {_ADVICE}"
        )
    return _in_order(pairs, path)


def _is_number(entry: Any) -> bool:
    return type(entry) is int or (type(entry) is str and bool(re.fullmatch(r"\d{1,9}", entry)))


def _entry_name(entry: Any, path: Path) -> str:
    parts = (
        entry if isinstance(entry, list | tuple) and entry else [entry]
    )  # ["n01440764", "tench"]
    if not all(type(part) in (str, int) for part in parts):
        shown = "null" if entry is None else reprlib.repr(entry)
        raise DataError(f"{path}: {shown:.60} is not a class name. {_ADVICE}")
    return " ".join(map(str, parts)).strip()
