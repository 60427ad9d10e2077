"""Streams samples through the float graph into statistics."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ..datasets import Sample
from .chunks import CHUNK, Sampler, add_mixtures, summed
from .errors import CalibrationError
from .statistics import Request, Statistics
from .workers import in_order

_MOST_AT_ONCE = 8  # each sample in flight holds all of its tensors


def collect(
    model: ir.Model, samples: Iterable[Sample], request: Request, threads: int = 1
) -> Statistics:
    """Reads `samples` once."""
    total = _collect_here(model, samples, request, min(threads, _MOST_AT_ONCE))
    if not total.samples:
        raise CalibrationError("there is no sample to calibrate on.\nGive at least one image.")
    return total.within(request.fallback) if total.is_partial and request.fallback else total


def _collect_here(
    model: ir.Model, samples: Iterable[Sample], request: Request, threads: int
) -> Statistics:
    total, sampler = Statistics(), Sampler(model, request)
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        observed = in_order(pool, sampler.observe, enumerate(samples), threads)
        while True:
            statistics, mixtures = summed(itertools.islice(observed, CHUNK))
            if not statistics.samples:
                return total
            total.merge(statistics)
            add_mixtures(total.covariances, mixtures, pool.map)
