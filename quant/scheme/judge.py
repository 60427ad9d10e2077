"""Scores candidate models against the float one on held-back samples."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from ...calib.budget import BYTES_KEPT, MemoryBudget
from ...calib.losses import Objective
from ...calib.observer import not_finite
from ...calib.outputs import float_outputs
from ...calib.tensors import Tensors
from ...datasets import Sample
from ...runtime import FloatExecutor, Session
from ...runtime.graph.foreign import runnable
from ...runtime.graph.nodes import name_of

T = TypeVar("T")


class Judge:
    """Candidates run on the integer kernels, as they will once written. Float outputs that are too
    large to keep are computed again for each."""

    def __init__(
        self, model: ir.Model, objective: Objective, samples: Sequence[Sample], threads: int
    ) -> None:
        self._model, self._objective, self._samples = runnable(model), objective, samples
        budget = MemoryBudget(self._model, max(samples, key=lambda sample: sample.input_bytes))
        self._threads = min(threads, budget.at_once)
        self._floats: FloatExecutor | None = FloatExecutor(self._model, lean=budget.is_tight)
        self._kept = [self._float_outputs(samples[0])]
        room = BYTES_KEPT // max(sum(array.nbytes for array in self._kept[0].values()), 1)
        self._kept += self._each(self._float_outputs, samples[1 : max(room, 1)])
        if len(self._kept) == len(samples):
            self._floats = None

    def errors(self, candidate: ir.Model) -> np.ndarray:
        """The loss on each sample."""
        session = Session(runnable(candidate), threads=1)

        def error(at: int) -> float:
            sample = self._samples[at]
            wanted = self._kept[at] if at < len(self._kept) else self._float_outputs(sample)
            return self._objective.error(wanted, session.run(sample.inputs))

        return np.array(self._each(error, range(len(self._samples))))

    def _float_outputs(self, sample: Sample) -> Tensors:
        assert self._floats is not None
        outputs = self._floats.run(sample.inputs)
        if not all(np.isfinite(outputs[name_of(y)]).all() for y in float_outputs(self._model)):
            raise not_finite(self._model, sample)
        return outputs

    def _each(self, function: Callable[..., T], items: Sequence) -> list[T]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(function, items))
