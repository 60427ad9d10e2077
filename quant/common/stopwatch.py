"""Times functions. Imports nothing heavy, since the worker process uses it too."""

import time
from collections.abc import Callable, Sequence


def time_in_turns(
    runs: Sequence[Callable[[], object]], seconds: float, least: int, most: int
) -> list[list[float]]:
    """Each run's times in milliseconds. They take turns, so a busy moment hits them all."""
    times: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds
    for turn in range(most):
        if turn >= least and time.perf_counter() > deadline:
            break
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(1000 * (time.perf_counter() - start))
    return times
