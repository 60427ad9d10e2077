"""Puts output files in place whole or not at all, even if the process is killed.

Files are written in a hidden folder beside their destinations, and then renamed. The writer holds
a lock on that folder. A free lock means that the writer died, and `recover` undoes its work.
"""

import contextlib
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...runtime import ModelError
from ..formats.common.files import Contents
from .interrupts import stop_if_asked
from .links import target_of
from .locks import TURN_FILE, lock, turn_in

_PREFIX = ".eightfold-"
_JOURNAL = "journal-1.json"  # exists while files are being renamed
_OURS = ("lock", "old", "new", _JOURNAL)
_SECONDS_TO_LOCK = 60
# On Windows, a file made in a private folder would stay private once it is moved out.
_FOLDER_MODE = 0o777 if sys.platform == "win32" else 0o700


def write_together(contents: Contents) -> None:
    """Writes all the files or none, and leaves the old ones in place on failure."""
    with contextlib.ExitStack() as stack:
        folders: dict[tuple[int, int], Path] = {}  # by inode, as a folder may have two names
        drafts: dict[Path, Path] = {}
        for path, pieces in contents.items():
            if path.exists() and not path.is_file():
                raise ModelError(f"cannot write {path}: it is not a file. Choose another name.")
            with _failing_as(path):
                target = target_of(path)
                status = target.parent.stat()
                if (key := (status.st_dev, status.st_ino)) not in folders:
                    folders[key] = stack.enter_context(scratch_folder(target.parent))
                drafts[target] = folders[key] / target.name
                _write(drafts[target], pieces)
                _inherit_access(drafts[target], target)
        stop_if_asked()
        if len(drafts) > 1:
            # In the same order for every writer, so that no two wait for each other.
            homes = [folders[key].parent for key in sorted(folders)]
            for home in homes:
                stack.enter_context(turn_in(home.parent))
                stack.callback(_undo, home)
            _rename_all(drafts, homes)
        else:
            _put_in_place(drafts)


def _rename_all(drafts: dict[Path, Path], homes: list[Path]) -> None:
    """Two renames cannot be one step. So the old files are set aside in order and the new ones
    arrive in reverse: a model never stands beside another model's weights."""
    for home in homes:
        ours = {d.name: _identity(d) for d in drafts.values() if d.parent.parent == home}
        with _failing_as(home.parent):
            _write(home / _JOURNAL, [json.dumps(ours).encode()])
    for path in filter(os.path.lexists, drafts):
        with _failing_as(path):
            path.replace(drafts[path].parent.with_name("old") / path.name)
    _put_in_place(drafts)
    for home in homes:
        (home / _JOURNAL).unlink()


def _put_in_place(drafts: dict[Path, Path]) -> None:
    for path, draft in reversed(drafts.items()):
        with _failing_as(path):
            draft.replace(path)


def _inherit_access(draft: Path, old: Path) -> None:
    """As far as this user and this disk allow. Windows has no such modes."""
    if sys.platform != "win32" and old.exists():
        status = old.stat()
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
        with contextlib.suppress(OSError):
            draft.chmod(status.st_mode & 0o777)


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder. If the process is killed, the next `recover` of `parent` removes it."""
    parent = parent or Path(tempfile.gettempdir())
    recover(parent)
    (home := parent / f"{_PREFIX}{secrets.token_hex(4)}").mkdir(_FOLDER_MODE)
    with contextlib.ExitStack() as held:
        try:
            with contextlib.suppress(OSError):  # without locks, `recover` leaves the folder alone
                lock(held.enter_context((home / "lock").open("wb")).fileno())
            for name in "old", "new":
                (home / name).mkdir()
            yield home / "new"
        finally:
            _clear(home, held)


def recover(parent: Path) -> None:
    """Undoes what killed processes of this user left half done in a folder."""
    for home in parent.glob(f"{_PREFIX}????????"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            status = home.lstat()
            if home.is_symlink() or (sys.platform != "win32" and status.st_uid != os.geteuid()):
                continue
            if any(entry.is_symlink() or entry.name not in _OURS for entry in home.iterdir()):
                continue  # a user's folder with a name like ours
            if (home / "new").exists() or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                lock(held.enter_context((home / "lock").open("ab")).fileno())
                _clear(home, held)
    if os.path.lexists(parent / TURN_FILE):
        with contextlib.suppress(OSError), turn_in(parent, wait=False):
            pass  # whoever has a turn removes the file


def _clear(home: Path, held: contextlib.ExitStack) -> None:
    """Takes back any renames, and only then removes the folder, which may hold the old files."""
    if (home / _JOURNAL).exists():
        with turn_in(home.parent):
            _undo(home)
    held.close()
    shutil.rmtree(home, ignore_errors=True)


def _undo(home: Path) -> None:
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


def _identity(path: Path) -> list[int]:
    """Tells our file from one that somebody has put in its place since."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]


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
