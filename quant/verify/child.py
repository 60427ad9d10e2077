"""Calls functions in a worker process, so that a runtime's crash or hang is not ours.

The worker is kept for the next call, since starting it costs more than checking a small model.
"""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

SECONDS_ALLOWED = 600.0
_LINES_QUOTED, _LETTERS_QUOTED = 3, 600
# Ctrl-C in a notebook is not for an idle worker.
_APART: dict[str, Any]
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    _APART = {"start_new_session": True}


class Failure(Exception):
    """The message continues a sentence that starts with the runtime's name."""


class Crash(Failure):
    """The worker died, or hung."""


class Unavailable(Exception):
    """The runtime does not work on this machine, which says nothing about the file."""


class _Worker:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  # closed by `stop`
        paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        try:
            self.process = subprocess.Popen(
                [sys.executable or "", "-P", "-m", f"{__package__}.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                cwd=Path(sys.prefix).anchor,
                env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                **_APART,
            )
        except OSError as error:
            self.log.close()
            raise Unavailable(f"Python cannot be started: {error}") from error
        try:
            self.exchange(os.getpid, ())
        except BaseException as error:
            self.stop()
            if isinstance(error, Crash):
                raise Unavailable(f"a Python process for it {error}") from error
            raise

    def exchange(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        requests, replies, folder = self.process.stdin, self.process.stdout, None
        assert requests and replies
        with contextlib.suppress(OSError):
            folder = Path.cwd()
        self.log.seek(0)
        self.log.truncate()
        try:
            requests.write(b"!")
            pickle.dump((SECONDS_ALLOWED, folder, dict(os.environ)), requests)
            pickle.dump((function, arguments), requests)
            requests.flush()
            return pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Crash(self._cause_of_death()) from None

    def printed(self) -> str:
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        status, printed = self.process.returncode or 0, self.printed()
        if "Timeout (" in printed:
            return f"gave no answer in {SECONDS_ALLOWED:g} seconds"
        number = f"0x{status:X}" if status > 255 else status  # as Windows lists them
        cause = signal.strsignal(-status) if status < 0 else f"exit status {number}"
        return f"crashed ({cause}) {last_words(printed)}".rstrip()

    def stop(self) -> None:
        with contextlib.suppress(OSError):  # with any compiler that it has started
            if sys.platform != "win32":
                os.killpg(self.process.pid, signal.SIGKILL)
            elif self.process.poll() is None:
                tree = ["taskkill", "/F", "/T", "/PID", str(self.process.pid)]
                subprocess.call(tree, stdout=self.log, stderr=self.log, **_APART)
        self.process.kill()
        with contextlib.suppress(OSError), self.log, self.process:  # closes the pipes, and waits
            pass


_workers: dict[int, _Worker] = {}  # by the process that owns each, as a fork inherits this
_locks: dict[int, threading.Lock] = {}


def call(function: Callable[..., T], *arguments: Any) -> T:
    """`function` is sent by name. An ImportError in it becomes Unavailable, any other Failure."""
    owner = os.getpid()
    with _locks.setdefault(owner, threading.Lock()):
        if owner in _workers and _workers[owner].process.poll() is not None:
            _stop()
        if owner not in _workers:
            _workers[owner] = _Worker()
        try:
            result, error = _workers[owner].exchange(function, arguments)
        except BaseException:
            _stop()
            raise
        if error is None:
            return result
        is_missing, message = error
        if is_missing:
            raise Unavailable(message)
        raise Failure(f"cannot run it: {message.strip()} {last_words(_workers[owner].printed())}")


def last_words(printed: str) -> str:
    """A runtime often prints its reason, and raises only that it failed."""
    lines = (line.strip() for line in printed.splitlines())
    said = [line for line in lines if line and not line.startswith("INFO:")]
    return " ".join(said[-_LINES_QUOTED:])[-_LETTERS_QUOTED:]


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.stop()
