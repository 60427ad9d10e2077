"""Puts output files in place whole or not at all, even if the process is killed.

Files are written in a hidden folder beside their destinations, and then renamed. The writer holds
a lock on that folder. A free lock means that the writer died, and `recover` undoes its work.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ...runtime import ModelError
from ..formats.common.files import Contents
from .interrupts import stop_if_asked

_PREFIX = ".eightfold-"
_JOURNAL = "journal-1.json"  # exists while files are being renamed
_OURS = ("lock", "old", "new", _JOURNAL)
_SECONDS_TO_LOCK = 60


def write_together(contents: Contents) -> None:
    """Writes all the files or none, and leaves the old ones in place on failure.

    Two renames cannot be one step. So the old files are set aside in order and the new ones arrive
    in reverse: a model never stands beside another model's weights.
    """
    with contextlib.ExitStack() as stack:
        folders: dict[Path, Path] = {}
        drafts: dict[Path, Path] = {}
        for path, pieces in contents.items():
            if path.exists() and not path.is_file():
                raise ModelError(f"cannot write {path}: it is not a file. Choose another name.")
            with _failing_as(path):
                if (parent := path.parent.resolve()) not in folders:
                    folders[parent] = stack.enter_context(scratch_folder(parent))
                drafts[parent / path.name] = folders[parent] / path.name
                _write(folders[parent] / path.name, pieces)
        stop_if_asked()
        journals = [folder.with_name(_JOURNAL) for folder in folders.values()]
        if len(drafts) > 1:
            for (parent, folder), journal in zip(folders.items(), journals, strict=True):
                ours = {d.name: _identity(d) for d in drafts.values() if d.parent == folder}
                with _failing_as(parent):
                    _write(journal, [json.dumps(ours).encode()])
            for path in filter(os.path.lexists, drafts):
                with _failing_as(path):
                    path.replace(drafts[path].parent.with_name("old") / path.name)
        for path, draft in reversed(drafts.items()):
            with _failing_as(path):
                draft.replace(path)
        for journal in journals:
            journal.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder. If the process is killed, the next `recover` of `parent` removes it."""
    parent = parent or Path(tempfile.gettempdir())
    recover(parent)
    home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    with contextlib.ExitStack() as lock:
        try:
            with contextlib.suppress(OSError):  # without locks, `recover` leaves the folder alone
                _lock(lock.enter_context((home / "lock").open("wb")))
            for name in "old", "new":
                (home / name).mkdir()
            yield home / "new"
        finally:
            _clear(home, lock)


def recover(parent: Path) -> None:
    """Undoes what killed processes of this user left half done in a folder."""
    for home in parent.glob(f"{_PREFIX}????????"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            status = home.lstat()
            if home.is_symlink() or (sys.platform != "win32" and status.st_uid != os.geteuid()):
                continue
            if any(entry.is_symlink() or entry.name not in _OURS for entry in home.iterdir()):
                continue  # a user's folder with a name like ours
            if (home / "new").exists() or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                _lock(stack.enter_context((home / "lock").open("ab")))
                _clear(home, stack)


def _clear(home: Path, lock: contextlib.ExitStack) -> None:
    """Takes back any renames, and only then removes the folder, which may hold the old files."""
    try:
        ours = dict(json.loads((home / _JOURNAL).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError, RecursionError):  # nothing was renamed yet
        ours = {}
    paths = [home.parent / Path(str(name)).name for name in ours]
    for path in paths:
        if path.exists() and _identity(path) == ours.get(path.name):
            path.unlink()
    for path in reversed(paths):
        if os.path.lexists(old := home / "old" / path.name) and not os.path.lexists(path):
            old.replace(path)
    (home / _JOURNAL).unlink(missing_ok=True)
    lock.close()
    shutil.rmtree(home, ignore_errors=True)


def _identity(path: Path) -> list[int]:
    """Tells our file from one that somebody has put in its place since."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _lock(file: BinaryIO) -> None:
    """Raises OSError if it is taken. The system frees it when its holder dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _failing_as(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
