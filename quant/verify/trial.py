"""What the worker does with a file: runs samples through it, and times it."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..common.stopwatch import time_in_turns
from .runtimes import Inputs, Insight, Loader

_IN_A_ROW = 3  # runs of one model, so that the other's idle threads have gone to sleep
_LONG_MS = 200  # a run of this length is steady enough as it is


@dataclass(frozen=True)
class Trial:
    load: Loader
    path: Path
    feeds: Sequence[Inputs]
    threads: int
    turns: int = 0  # at most, of timing
    seconds: float = 0.1  # for those turns
    patience: float = float("inf")  # seconds, after which the remaining feeds are left out
    rival: tuple[Path, Inputs] | None = None  # the float model, to be timed in turns with it
    variants: Sequence[Path] = ()  # other INT8 files with the same inputs, timed likewise
    inspect: bool = False


@dataclass(frozen=True)
class TrialResult:
    runtime: str
    outputs: list[Sequence[np.ndarray]]
    milliseconds: float | None
    rival_milliseconds: float | None
    insight: Insight
    variant_milliseconds: Sequence[float | None] = ()


def run_trial(trial: Trial) -> TrialResult:
    first = trial.feeds[0]
    loaded = current = trial.load(trial.path, first, trial.threads)
    outputs, times, shapes = [], [], _shapes(first)
    for feed in trial.feeds:
        if _shapes(feed) != shapes:
            current, shapes = trial.load(trial.path, feed, trial.threads), _shapes(feed)
        start = time.perf_counter()
        outputs.append(current.run(feed))
        times.append(1000 * (time.perf_counter() - start))
        if sum(times) > 1000 * trial.patience:
            break
    others = [trial.rival, *((path, first) for path in trial.variants)]
    own, theirs = None, dict[int, float]()
    if trial.turns:
        runs = {at: run for at, other in enumerate(others) if (run := _other_run(trial, other))}
        if not runs and times[0] > 1000 * trial.patience:
            own = times[0]
        else:
            every = [partial(loaded.run, first), *runs.values()]
            own, *rest = _best_times(every, trial, times[0] > _LONG_MS)
            theirs = dict(zip(runs, rest, strict=True))
    rival, *variants = map(theirs.get, range(len(others)))
    insight = loaded.inspect() if trial.inspect else Insight()
    return TrialResult(loaded.runtime, outputs, own, rival, insight, variants)


def _shapes(feed: Inputs) -> list[tuple[int, ...]]:
    return [array.shape for array in feed.values()]


def _other_run(trial: Trial, other: tuple[Path, Inputs] | None) -> Callable[[], object] | None:
    if other:
        path, feed = other
        with contextlib.suppress(Exception):  # it is not what is on trial
            run = partial(trial.load(path, feed, trial.threads).run, feed)
            run()
            return run
    return None


def _best_times(runs: Sequence[Callable[[], object]], trial: Trial, are_long: bool) -> list[float]:
    row = 1 if are_long else _IN_A_ROW
    times = time_in_turns([run for run in runs for _ in range(row)], trial.seconds, 1, trial.turns)
    return [min(map(min, times[at : at + row])) for at in range(0, len(times), row)]
