"""Runs a float graph in onnxruntime. The only module that imports it."""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from .errors import ModelError

# onnxruntime reads this when it is imported, and reports usage to its makers without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_FATAL_ONLY = 4
_sessions: weakref.WeakSet[object] = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """Freeing one in a forked child would wait for ever for its parent's worker threads."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


class FloatExecutor:
    """A float model, ready to run. `run` may be called from several threads at once.

    `outputs` names any tensors of the graph, in place of the model's own outputs.
    """

    def __init__(
        self, model: ir.Model, threads: int = 1, outputs: Sequence[str] | None = None
    ) -> None:
        import onnxruntime  # here, since a model that is all integers never needs it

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
        _sessions.add(self._session)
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
