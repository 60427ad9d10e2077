"""What every format asks of a file before reading it, and how outputs reach the disk."""

import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ...runtime import ModelError

# The pieces of each file to write. The file that the user named comes first.
Contents = Mapping[Path, Iterable[bytes | memoryview]]

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's and FlatBuffers' limit; holds for all weights together
MAX_TEXT_BYTES = 2**27


def check_is_model_file(path: Path) -> None:
    """Names what often stands in for a model after a failed download."""
    if not path.is_file():
        found = "it is not a file" if path.exists() else "there is no such file"
        raise ModelError(f"{found}. Check the path.")
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise ModelError("the file is empty. Download or export it again.")
    refuse_stand_in(head, "the file")
    check_size(path.stat().st_size, "the file", MAX_MODEL_BYTES)


def refuse_stand_in(head: bytes, subject: str) -> None:
    if head.startswith(b"version https://git-lfs."):
        raise ModelError(f"{subject} is a Git LFS pointer. Fetch its data with `git lfs pull`.")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ModelError(f"{subject} is an HTML page. Download the raw file, not its web page.")


def check_size(size: int, subject: str, limit: int = MAX_MODEL_BYTES) -> None:
    if size > limit:
        raise ModelError(
            f"{subject} takes {size:,} bytes, over the limit of {limit:,}. Use a smaller model."
        )


def read_text(path: Path) -> str:
    check_size(path.stat().st_size, "the text", MAX_TEXT_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"byte {error.start} is not UTF-8 text. Save it as UTF-8.") from error


def read_weights(path: Path, needed: int) -> np.ndarray:
    """The first `needed` bytes of a model's weights file, read-only, for tensors to be views of."""
    subject = f"its weights file {path.name}"
    if not path.is_file():
        raise ModelError(f"{subject} is missing. Put it at {path}.")
    size = path.stat().st_size
    with path.open("rb") as file:
        refuse_stand_in(file.read(256), subject)
    if size < needed:
        raise ModelError(
            f"{subject} is too short: it has {size:,} bytes and the model needs {needed:,}. "
            "It is incomplete or belongs to another model; download or export both again."
        )
    check_size(needed, subject)
    data = np.fromfile(path, np.uint8, needed)
    data.flags.writeable = False
    return data


def write_together(contents: Contents) -> None:
    """Writes all the files or none, and leaves the old ones in place on failure.

    Two renames cannot be one step. So the first file, which names the others, is set aside first
    and arrives last: even after a kill it never stands beside another model's weights.
    """
    token = secrets.token_hex(4)
    drafts = {path: path.with_name(f".{token}-{i}.part") for i, path in enumerate(contents)}
    olds = {path: draft.with_suffix(".old") for path, draft in drafts.items()}
    try:
        for path, pieces in contents.items():
            _write_draft(path, drafts[path], pieces)
        _swap_in(drafts, olds)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    for old in olds.values():
        old.unlink(missing_ok=True)


def _write_draft(path: Path, draft: Path, pieces: Iterable[bytes | memoryview]) -> None:
    if path.exists() and not path.is_file():
        raise ModelError(f"cannot write {path}: it is not a file. Choose another name.")
    try:
        with draft.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _swap_in(drafts: Mapping[Path, Path], olds: Mapping[Path, Path]) -> None:
    try:
        for path in drafts:
            if len(drafts) > 1 and path.exists():
                path.replace(olds[path])
        for path in reversed(list(drafts)):
            drafts[path].replace(path)
    except BaseException:
        for path in reversed(list(drafts)):
            if olds[path].exists():
                olds[path].replace(path)
            elif len(drafts) > 1 and not drafts[path].exists():
                path.unlink()
        raise
