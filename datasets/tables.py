"""Reads a list of images, as CSV, TSV or plain text, into names and labels."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from .errors import DataError
from .finder import Finder
from .images import EXTENSIONS, is_image_name
from .labels import plain
from .text_files import SEPARATORS, read_text, split_lines, unquoted

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list")
MAX_FILE_BYTES = 2**27
_SPACES, _WHOLE_LINE = " ", ""  # two more ways to read a line, beside SEPARATORS
_LINES_SAMPLED = 50
_NAME_END = re.compile(rf"""(?:{"|".join(map(re.escape, EXTENSIONS))})\b["']?""", re.I)
_ID_HEADER = re.compile(r"(?:image|img|file|photo|picture) ?(?:id|name|path)?|path|id")
_LABEL_HEADER = re.compile(r"label|class|categor|target|truth|^gt$|^y$")
_OTHER_HEADER = re.compile(
    r"^(?:|#|id|idx|index|no\.?|row|unnamed: \d+|(?:image|img|file) ?id|set|subset)$"
    r"|\b(?:width|height|size|bytes|split|fold|date|notes?|comments?|caption|url|score|pred\w*)\b"
)

_Cells = tuple[int, list[str]]  # a line's number and its cells


class Row(NamedTuple):
    line: int
    image: str
    label: str  # empty if it has none


@dataclass(frozen=True)
class Table:
    """`column` is the labels' header. `fault` is the error to raise if labels are needed."""

    rows: list[Row]
    column: str = ""
    fault: str | None = None

    @property
    def is_headed_otherwise(self) -> bool:
        """Whether the column was taken for the labels only because there is no other."""
        return bool(self.column) and not _LABEL_HEADER.search(plain(self.column))


def read_table(path: Path, finder: Finder) -> Table:
    """It has no rows if the file is some other text."""
    lines = split_lines(read_text(path, MAX_FILE_BYTES), path)
    sample = list(islice(filter(_NAME_END.search, lines), _LINES_SAMPLED))
    if not sample:
        return _table_of_ids(path, lines)
    separator = _separator(sample, finder)
    rows, header = _split(path, lines, separator), (0, [])
    for line, cells in rows:
        column = next((i for i, cell in enumerate(cells) if is_image_name(cell)), None)
        if column is not None and not _is_comment(cells):
            if _is_mistyped(header[1], column):
                raise _no_image(path, *header)
            names = header[1] if separator not in (_SPACES, _WHOLE_LINE) else []
            return _table(path, names, cells, chain([(line, cells)], rows), column, is_image_name)
        if not _is_comment(cells) or len(cells) > 1:
            header = line, cells
    return Table([])


def _table_of_ids(path: Path, lines: Sequence[str]) -> Table:
    """A list of image names without extensions. Without a header it could be one of classes."""
    first = next((line for line in lines if line.strip()), "")
    rows = _split(path, lines, max(SEPARATORS, key=first.count))
    header, top = next(rows, (0, []))[1], next(rows, None)
    named = [index for index, name in enumerate(header) if _ID_HEADER.fullmatch(plain(name))]
    if not named or top is None:
        return Table([])
    column = min(named, key=lambda index: plain(header[index]) == "id")
    return _table(path, header, top[1], chain([top], rows), column, bool)


def _separator(sample: Sequence[str], finder: Finder) -> str:
    """The one that yields the most names of real files, since a name may hold any of them."""

    def name_in(line: str, separator: str) -> str:
        cells = _cells(line, separator)
        for index, cell in enumerate(cells):
            if is_image_name(cell):
                cuts_a_path = separator == _SPACES and index > 0 and re.search(r"[/\\]", cells[0])
                return "" if cuts_a_path or (separator and len(cells) == 1) else cell
        return ""

    ways = (*SEPARATORS, _SPACES, _WHOLE_LINE)
    names = {way: [name for line in sample if (name := name_in(line, way))] for way in ways}
    for is_found in (finder.beside, finder.search, bool):
        counts = {way: sum(bool(is_found(name)) for name in names[way]) for way in ways}
        if any(counts.values()):
            return max(ways, key=counts.__getitem__)
    return _WHOLE_LINE


def _cells(line: str, separator: str) -> list[str]:
    if separator == _WHOLE_LINE:
        return [unquoted(line)]
    if separator != _SPACES:
        return list(map(unquoted, next(csv.reader([line], delimiter=separator), [])))
    line = line.strip()
    for end in _NAME_END.finditer(line):
        if line[end.end() : end.end() + 1].isspace():
            return [unquoted(line[: end.end()]), unquoted(line[end.end() :])]
    return list(map(unquoted, line.split(maxsplit=1)))


def _split(path: Path, lines: Sequence[str], separator: str) -> Iterator[_Cells]:
    """The rows that are not empty."""
    if separator in (_SPACES, _WHOLE_LINE):
        numbered = ((n, line) for n, line in enumerate(lines, 1) if line.strip(SEPARATORS).strip())
        yield from ((number, _cells(line, separator)) for number, line in numbered)
        return
    # Unless it is strict, a quote that is never closed swallows the rest of the file.
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    tight = (padding.sub("", line) for line in lines)
    reader, start = csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            cells = list(map(unquoted, row))
            if any(cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {start}: its quotes do not pair up. Mend them.") from error


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("#") and (cells[0][1:2] in " #" or not is_image_name(cells[0]))


def _is_mistyped(cells: Sequence[str], column: int) -> bool:
    """Whether what stands in the header's place is a row with an unknown extension."""
    return len(cells) > column and bool(re.fullmatch(r"[^#\s]+\.\w{2,3}", cells[column]))


def _no_image(path: Path, line: int, cells: Sequence[str]) -> DataError:
    text = " ".join(cells)[:80]
    return DataError(f"{path}, line {line}: '{text}' names no image. Mend or remove it.")


def _table(
    path: Path,
    header: list[str],
    top: list[str],
    rows: Iterable[_Cells],
    column: int,
    is_name: Callable[[str], bool],
) -> Table:
    """`top` is the first row of data, and `column` the one that names the images."""
    is_title = column == 0 and not any(header[1:])
    header = [] if is_title or not any(header[column : column + 1]) else header
    chosen, fault = _label_column(path, header, top, column) if header else (None, None)
    table = []
    for line, cells in rows:
        if cells == header or _is_comment(cells):
            continue
        place = column if header else next((i for i, c in enumerate(cells) if is_name(c)), 0)
        if place >= len(cells) or not is_name(cells[place]):
            raise _no_image(path, line, cells)
        others = [cell for index, cell in enumerate(cells) if cell and index != place]
        if any(cells[len(header) :]) if header else len(others) > 1:
            fault = fault or (
                f"{path}, line {line}: it has {len(others) + 1} cells, and no header says which is "
                "the label. Add one such as 'image,label', and quote names that hold the separator."
            )
        if header:
            others = [] if chosen is None else cells[chosen : chosen + 1]
        table.append(Row(line, cells[place], others[0] if others else ""))
    if fault:
        return Table([row._replace(label="") for row in table], fault=fault)
    return Table(table, "" if chosen is None else header[chosen])


def _label_column(
    path: Path, header: Sequence[str], top: Sequence[str], images: int
) -> tuple[int | None, str | None]:
    """The label column's index, or an error if it is ambiguous. Neither if there are no labels."""
    names = {index: plain(name) for index, name in enumerate(header) if index != images}
    columns = [index for index, name in names.items() if not _OTHER_HEADER.search(name)]
    narrowings: list[Callable[[int], object]] = [
        lambda index: _LABEL_HEADER.search(names[index]),
        lambda index: names[index] == "label",
        lambda index: _LABEL_HEADER.search(names[index]) and "".join(top[index:][:1]).isdecimal(),
    ]
    for keeps in narrowings:
        columns = list(filter(keeps, columns)) or columns
    if len(columns) == 1:
        return columns[0], None
    if not any(names.values()):
        return None, None
    shown = ", ".join(f"'{name}'" for name in header[:12])
    return None, f"{path}: which of the columns {shown} holds the labels? Name that one 'label'."
