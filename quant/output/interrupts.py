"""Turns a signal to stop into an exception, so that temporary files are removed on the way out."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # the last is Windows' Ctrl-Break
_STOPS = [number for number in signal.Signals if number.name in _NAMES]
_received: list[int] = []


@contextmanager
def heeding_stops() -> Iterator[list[int]]:
    """Gives the signals received so far. One that comes a second time kills."""
    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, _stop) for number in heeded}
    try:
        yield _received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _received.clear()


def stop_if_asked() -> None:
    """Raises the interrupt again, since finalisers and some native imports swallow it."""
    if _received:
        raise KeyboardInterrupt


def _stop(number: int, _: object) -> None:
    _received.append(number)
    signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt
