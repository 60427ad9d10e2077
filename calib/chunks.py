"""The arithmetic of a pass over the samples, which is the same wherever it is done.

Sums are formed per chunk and added in order, so neither threads nor workers change a rounding.
"""

import functools
import threading
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from .budget import MemoryBudget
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
        self._model, self._request = model, request
        self._lock, self._ready = threading.Lock(), None

    def prepare(
        self, first: Sample
    ) -> tuple[MemoryBudget, Observer, Callable[[], Observer] | None]:
        """The first call sizes everything for samples like this one."""
        with self._lock:
            if self._ready is None:
                budget, fallback = MemoryBudget(self._model, first), self._request.fallback
                make = functools.partial(Observer, self._model, lean=budget.is_tight)
                self._ready = (
                    budget,
                    make(self._request),
                    fallback and functools.cache(lambda: make(fallback)),
                )
            return self._ready

    def observe(self, numbered: tuple[int, Sample]) -> Observation:
        index, sample = numbered
        budget, observer, fallback = self.prepare(sample)
        # A BLAS rounds differently with each layout, and pickling does not keep all of them.
        inputs = {name: np.require(x, requirements=["C", "A"]) for name, x in sample.inputs.items()}
        sample = Sample(sample.name, inputs)
        with budget.room_for(sample):
            try:
                return observer.observe(index, sample)
            except CalibrationError:
                if fallback is None:
                    raise
            statistics, mixtures = fallback().observe(index, sample)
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
        covariances[name].add(*mixtures.pop(name))

    list(each(add, sorted(shapes, key=lambda name: -shapes[name][1])))  # the slowest first
