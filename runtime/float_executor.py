"""Runs a float graph in onnxruntime. The only module that imports it."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from .errors import ModelError

# onnxruntime reads this when it is imported, and reports usage to its makers without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_FATAL_ONLY = 4


class FloatExecutor:
    """A float model, ready to run. `run` may be called from several threads at once.

    `outputs` names any tensors of the graph, in place of the model's own outputs.
    """

    def __init__(
        self, model: ir.Model, threads: int = 1, outputs: Sequence[str] | None = None
    ) -> None:
        proto = ir.to_proto(model)
        if outputs is not None:
            del proto.graph.output[:]
            for name in outputs:
                proto.graph.output.add(name=name)
        self.output_names = [output.name for output in proto.graph.output]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        # Idle workers would otherwise spin on the cores that our own kernels need next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise ModelError(
                f"the float graph cannot be run: {error}\nCheck the model, or export it again."
            ) from error
        self.input_names = [value.name for value in self._session.get_inputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            arrays = self._session.run(self.output_names, dict(inputs))
        except Exception as error:
            raise ModelError(
                f"the float graph failed on its input: {error}\n"
                "Check the input's shape and type against `eightfold inspect`."
            ) from error
        return {name: np.asarray(a) for name, a in zip(self.output_names, arrays, strict=True)}
