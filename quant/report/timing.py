"""Wall-clock latency."""

from dataclasses import dataclass
from functools import partial

from ..common.stopwatch import time_in_turns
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
