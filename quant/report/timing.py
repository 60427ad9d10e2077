"""Wall-clock latency."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from .sides import Arrays, FloatSide, Int8Side


@dataclass(frozen=True)
class Latency:
    """The best of a few runs of each model, taken in turns."""

    float_ms: float
    int8_ms: float
    threads: int


def measure_latency(floats: FloatSide, int8: Int8Side, inputs: Arrays) -> Latency:
    run_float, run_int8 = floats.executor.run, int8.native_session.run
    runs = partial(run_float, inputs), partial(run_int8, int8.feed(inputs))
    float_times, int8_times = time_in_turns(runs, seconds=0.2, least=3, most=30)
    return Latency(min(float_times), min(int8_times), floats.threads)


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
