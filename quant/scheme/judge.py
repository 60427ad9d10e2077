"""Scores candidate models against the float one on held-back samples."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir

from ...calib.observer import not_finite
from ...calib.outputs import divergence, float_outputs
from ...datasets import Sample
from ...runtime import FloatExecutor, Session
from ...runtime.graph.foreign import runnable


class Judge:
    """Candidates run on the integer kernels, as they will once written."""

    def __init__(self, model: ir.Model, samples: Sequence[Sample], threads: int) -> None:
        model = runnable(model)
        self._model, self._samples, self._threads = model, samples, threads
        self._wanted = self._outputs(FloatExecutor(model))
        for sample, outputs in zip(samples, self._wanted, strict=True):
            if not all(np.isfinite(outputs[output.name]).all() for output in float_outputs(model)):
                raise not_finite(model, sample)

    def divergence(self, candidate: ir.Model) -> float:
        session = Session(runnable(candidate), threads=1)
        return divergence(self._model, self._wanted, self._outputs(session))

    def _outputs(self, runner: FloatExecutor | Session) -> list[dict[str, np.ndarray]]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(runner.run, [sample.inputs for sample in self._samples]))
