"""What every format asks of a file before reading it."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ....datasets.downloads import failed_download
from ....runtime import ModelError
from .limits import MAX_BRACKETS, MAX_TEXT_BYTES, check_count, check_size

# The pieces of each file to write. A file that names others, as .xml does .bin, comes before them.
Contents = Mapping[Path, Iterable[bytes | memoryview]]


@contextmanager
def naming(subject: Path | str) -> Iterator[None]:
    """Puts `subject`, such as a file's name, before the message of a ModelError."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{subject}: {error}") from error


def check_is_model_file(path: Path) -> None:
    if not path.is_file():
        found = "it is not a file" if path.exists() else "there is no such file"
        raise ModelError(f"{found}. Check the path.")
    if fault := failed_download(path):
        raise ModelError(fault)
    check_size(path.stat().st_size, "the file")


def read_markup(path: Path) -> bytes:
    """Each opening bracket costs a parser about a hundred bytes, so those have a limit too."""
    check_size(path.stat().st_size, "the text", MAX_TEXT_BYTES)
    content = path.read_bytes()
    check_count(sum(map(content.count, b"<[{")), "opening brackets", MAX_BRACKETS)
    return content


def read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_markup(path)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ModelError(f"byte {error.start} is not UTF-8 text. Save it as UTF-8.") from error


def parser_message(error: Exception) -> str:
    """Parsers put the place first and the fault last, and may quote a very long line between."""
    told = error.args[0] if error.args else ""  # ONNX's own gives bytes
    told = told.decode(errors="replace") if isinstance(told, bytes) else str(told)
    text = " ".join(told.split())
    return text if len(text) < 300 else f"{text[:120]} ... {text[-180:]}"


def read_weights(path: Path, needed: int) -> np.ndarray:
    """The first `needed` bytes of a model's weights file, read-only, for tensors to be views of."""
    subject = f"its weights file {path.name}"
    if not os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises for too long a name
        raise ModelError(f"{subject} is missing. Put it at {path}.")
    size = path.stat().st_size
    if needed and (fault := failed_download(path)):
        raise ModelError(f"{subject}: {fault}")
    if size < needed:
        raise ModelError(
            f"{subject} is too short: it has {size:,} bytes and the model needs {needed:,}. "
            "It is cut off or belongs to another model; download or export both again."
        )
    check_size(needed, subject)
    data = np.fromfile(path, np.uint8, needed)
    data.flags.writeable = False
    return data
