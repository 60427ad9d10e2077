"""Locks between processes. The system frees each when its holder dies."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

TURN_FILE = ".eightfold-turn"
_SECONDS_TO_WAIT = 60


def lock(descriptor: int) -> None:
    """Raises BlockingIOError if it is taken, and another OSError if the disk has no locks."""
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError(errno.EAGAIN, error.strerror) from error
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def turn_in(folder: Path, wait: bool = True) -> Iterator[None]:
    """Lets one writer at a time rename files in `folder`, if its disk has locks."""
    path, deadline = folder / TURN_FILE, time.monotonic() + _SECONDS_TO_WAIT * wait
    with contextlib.ExitStack() as held:
        while not _take(path, held):
            if time.monotonic() >= deadline:
                advice = "another command is putting files there. Let it finish, or end it."
                raise TimeoutError(errno.ETIMEDOUT, advice, str(folder))
            time.sleep(0.01)
        yield


def _take(path: Path, held: contextlib.ExitStack) -> bool:
    """False if it is worth trying again."""
    try:
        descriptor = _open_for_all(path)
    except FileNotFoundError:  # its holder has just removed it
        return not path.parent.is_dir()
    except OSError as error:  # Windows denies access to a file that is being removed
        return not (sys.platform == "win32" and isinstance(error, PermissionError))
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, descriptor)
        try:
            lock(descriptor)
            if not os.path.samestat(os.fstat(descriptor), path.stat()):
                return False
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError:
            pass
        opened.pop_all()
    # It must never be removed under its next holder. Windows removes no file that is open.
    steps = [(_remove, path), (os.close, descriptor)]
    for function, argument in steps if sys.platform == "win32" else reversed(steps):
        held.callback(function, argument)
    return True


def _open_for_all(path: Path) -> int:
    """Other users who write to the folder take their turns by the same file."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o666)
    return descriptor


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
