"""The arithmetic of a pass over the samples, which is the same wherever it is done.

Sums are formed per chunk and added in order, so neither threads nor workers change a rounding.
"""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from .errors import CalibrationError
from .moments import Covariance, Mixtures
from .observer import Observer
from .statistics import Request, Statistics

CHUNK = 16

Observation = tuple[Statistics, dict[str, Mixtures]]
ChunkMixtures = dict[str, list[Mixtures]]  # by layer, then by sample


class Sampler:
    """`observe` may be called from several threads at once."""

    def __init__(self, model: ir.Model, request: Request) -> None:
        self._observer, fallback = Observer(model, request), request.fallback
        self._fallback = fallback and functools.cache(lambda: Observer(model, fallback))

    def observe(self, numbered: tuple[int, Sample]) -> Observation:
        index, sample = numbered
        # A BLAS rounds differently with each layout, and pickling does not keep all of them.
        inputs = {name: np.require(x, requirements=["C", "A"]) for name, x in sample.inputs.items()}
        sample = Sample(sample.name, inputs)
        try:
            return self._observer.observe(index, sample)
        except CalibrationError:
            if self._fallback is None:
                raise
        statistics, mixtures = self._fallback().observe(index, sample)
        statistics.is_partial = True
        return statistics, mixtures


def summed(chunk: Iterable[Observation]) -> tuple[Statistics, ChunkMixtures]:
    total, by_layer = Statistics(), {}
    for statistics, mixtures in chunk:
        total.merge(statistics)
        while mixtures:
            name, found = mixtures.popitem()
            by_layer.setdefault(name, []).append(found)
    return total, by_layer


def add_mixtures(
    covariances: dict[str, Covariance], mixtures: ChunkMixtures, each: Callable = map
) -> None:
    """Empties `mixtures` into `covariances`. `each` maps a function over the layers."""
    shapes = {name: found[0].sums.shape[:2] for name, found in mixtures.items()}
    covariances |= {n: Covariance(*shape) for n, shape in shapes.items() if n not in covariances}

    def add(name: str) -> None:
        covariances[name].add(Mixtures.joined(mixtures.pop(name)))

    list(each(add, sorted(shapes, key=lambda name: -shapes[name][1])))  # the slowest first
