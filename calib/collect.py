"""Streams samples through the float graph into statistics."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ..datasets import Sample
from .errors import CalibrationError
from .moments import Covariance, Mixtures
from .observer import Observer
from .statistics import Request, Statistics

# Sums are formed per chunk and added in order, so threads cannot change a result's rounding.
CHUNK = 16
_MOST_AT_ONCE = 8  # each sample in flight holds all of its tensors


def collect(
    model: ir.Model, samples: Iterable[Sample], request: Request, threads: int = 1
) -> Statistics:
    """Reads `samples` once."""
    observer, total, numbered = Observer(model, request), Statistics(), enumerate(samples)

    def add(name: str, chunk: list[dict[str, Mixtures]]) -> None:
        total.covariances[name].add(Mixtures.joined([found.pop(name) for found in chunk]))

    with threadpool_limits(1), ThreadPoolExecutor(min(threads, _MOST_AT_ONCE)) as pool:
        while batch := list(itertools.islice(numbered, CHUNK)):
            mixtures = []
            for statistics, found in pool.map(observer.observe, *zip(*batch, strict=True)):
                total.merge(statistics)
                mixtures.append(found)
            shapes = {name: first.sums.shape[:2] for name, first in mixtures[0].items()}
            total.covariances = total.covariances or {n: Covariance(*s) for n, s in shapes.items()}
            largest_first = sorted(shapes, key=lambda name: -shapes[name][1])
            list(pool.map(add, largest_first, itertools.repeat(mixtures)))
    if not total.samples:
        raise CalibrationError("there is no sample to calibrate on.\nGive at least one image.")
    return total
