"""Scores candidate models against the float one on held-back samples."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir

from ...calib.losses import Objective
from ...calib.observer import not_finite
from ...calib.outputs import float_outputs
from ...datasets import Sample
from ...runtime import FloatExecutor, Session
from ...runtime.graph.foreign import runnable
from ...runtime.graph.nodes import name_of


class Judge:
    """Candidates run on the integer kernels, as they will once written."""

    def __init__(
        self, model: ir.Model, objective: Objective, samples: Sequence[Sample], threads: int
    ) -> None:
        model = runnable(model)
        self._objective, self._samples, self._threads = objective, samples, threads
        self._wanted = self._outputs(FloatExecutor(model))
        for sample, outputs in zip(samples, self._wanted, strict=True):
            if not all(np.isfinite(outputs[name_of(y)]).all() for y in float_outputs(model)):
                raise not_finite(model, sample)

    def errors(self, candidate: ir.Model) -> np.ndarray:
        """The loss on each sample."""
        got = self._outputs(Session(runnable(candidate), threads=1))
        return np.array(list(map(self._objective.error, self._wanted, got)))

    def _outputs(self, runner: FloatExecutor | Session) -> list[dict[str, np.ndarray]]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(runner.run, [sample.inputs for sample in self._samples]))
