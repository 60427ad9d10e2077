"""The lines of a label list or a class file."""

from pathlib import Path

from .downloads import failed_download
from .errors import DataError

SEPARATORS = "\t,;|"
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 10_000


def read_text(path: Path, max_bytes: int, may_be_empty: bool = False) -> str:
    """With "\\n" for every kind of line end."""
    if may_be_empty and not path.stat().st_size:
        return ""
    if path.stat().st_size > max_bytes:
        raise DataError(f"{path} is over the limit of {max_bytes:,} bytes. Pass a shorter list.")
    if words := failed_download(path):
        raise DataError(f"{path}: {words}")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: it is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        raise DataError(f"{path} holds zero bytes, so it is not plain text. Save it as UTF-8.")
    return text


def split_lines(text: str, path: Path) -> list[str]:
    if text.count("\n") > MAX_LINES:
        raise DataError(f"{path} is over the limit of {MAX_LINES:,} lines. Pass a shorter list.")
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise DataError(
                f"{path}, line {number}: it is over the limit of {MAX_LINE_LENGTH:,} characters. "
                "Put each entry on a line of its own."
            )
    return lines


def unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'":
        return cell[1:-1].replace(cell[0] * 2, cell[0]).strip()
    return cell
