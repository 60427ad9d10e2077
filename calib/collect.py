"""Streams samples through the float graph into statistics."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from ..datasets import Sample
from .errors import CalibrationError
from .moments import Covariance
from .nodes import Tensors, attribute
from .observer import Observer
from .statistics import Request, Statistics

# Sums are formed per chunk and added in order, so threads cannot change a result's rounding.
CHUNK = 4


def collect(
    model: ir.Model, samples: Iterable[Sample], request: Request, threads: int = 1
) -> Statistics:
    """Reads `samples` once."""
    observer, total, numbered = Observer(model, request), Statistics(), enumerate(samples)

    def add_patches(name: str, chunk: list[Tensors]) -> None:
        total.covariances[name].add(np.concatenate([found.pop(name) for found in chunk], axis=1))

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        while batch := list(itertools.islice(numbered, CHUNK * -(-threads // CHUNK))):
            patches = []
            for statistics, found in pool.map(observer.observe, *zip(*batch, strict=True)):
                total.merge(statistics)
                patches.append(found)
            for name, first in patches[0].items():
                if name not in total.covariances:
                    groups = attribute(observer.layers[name], "group", 1)
                    total.covariances[name] = Covariance(groups, len(first) // groups)
            largest_first = sorted(patches[0], key=lambda name: -len(patches[0][name]))
            for start in range(0, len(patches), CHUNK):
                chunk = itertools.repeat(patches[start : start + CHUNK])
                list(pool.map(add_patches, largest_first, chunk))
    if not total.samples:
        raise CalibrationError("there is no sample to calibrate on.\nGive at least one image.")
    return total
