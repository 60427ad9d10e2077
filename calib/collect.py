"""Streams samples through the float graph into statistics, on threads or on a cluster."""

import importlib.util
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ..datasets import Sample
from .chunks import CHUNK, Sampler, add_mixtures, summed
from .errors import CalibrationError
from .statistics import Request, Statistics
from .workers import Workers, in_order

_MOST_ADDERS = 8  # each holds one layer's mixtures of a whole chunk, several times over


def collect(
    model: ir.Model,
    samples: Iterable[Sample],
    request: Request,
    threads: int = 1,
    workers: Workers | None = None,
) -> Statistics:
    """Reads `samples` once, on a cluster's `workers` or else on `threads` of this machine."""
    if workers is None:
        total = _collect_here(model, samples, request, threads)
    else:
        from .cluster.client import Cluster
        from .cluster.spread import collect_on

        assert isinstance(workers, Cluster)
        total = collect_on(workers, model, samples, request)
    if not total.samples:
        raise CalibrationError("there is no sample to calibrate on.\nGive at least one image.")
    return total.within(request.fallback) if total.is_partial and request.fallback else total


def _collect_here(
    model: ir.Model, samples: Iterable[Sample], request: Request, threads: int
) -> Statistics:
    total, numbered = Statistics(), enumerate(samples)
    if (first := next(numbered, None)) is None:
        return total
    sampler, numbered = Sampler(model, request), itertools.chain([first], numbered)
    # No more threads than there is room for, since each keeps some of the memory that it has used.
    at_once = min(threads, sampler.prepare(first[1])[0].at_once)
    with (
        threadpool_limits(1),
        ThreadPoolExecutor(at_once) as observers,
        ThreadPoolExecutor(min(threads, _MOST_ADDERS)) as pool,
    ):
        ahead = at_once if request.covariances else 2 * at_once  # mixtures are large
        observed = in_order(observers, sampler.observe, numbered, ahead)
        while True:
            statistics, mixtures = summed(itertools.islice(observed, CHUNK))
            if not statistics.samples:
                return total
            total.merge(statistics)
            add_mixtures(total.covariances, mixtures, pool.map)


@contextmanager
def open_workers(scheduler: str | None) -> Iterator[Workers | None]:
    """The workers of the Dask scheduler at that address, or None to work on this machine."""
    with threadpool_limits(1):  # a BLAS rounds differently with each number of threads
        if scheduler is None:
            yield None
            return
        if importlib.util.find_spec("distributed") is None:
            raise CalibrationError(
                "--scheduler needs Dask, which is not installed.\n"
                "Install it with `pip install 'dask[distributed]'`."
            )
        from .cluster.client import connected

        with connected(scheduler) as cluster:
            yield cluster
