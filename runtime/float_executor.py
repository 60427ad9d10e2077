"""Runs a float graph in onnxruntime. The only module that imports it."""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from .empty_pools import PoolGuard
from .errors import MALFORMED, ModelError

# onnxruntime reads this when it is imported, and reports usage to its makers without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_FATAL_ONLY = 4
_WORTH_LENDING_BYTES = 16384
_sessions: weakref.WeakSet[object] = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """Freeing one in a forked child would wait for ever for its parent's worker threads."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


class FloatExecutor:
    """A float model, ready to run. `run` may be called from several threads at once.

    `outputs` names any tensors of the graph, in place of the model's own outputs. A `lean` one
    keeps no memory between runs.
    """

    def __init__(
        self,
        model: ir.Model,
        threads: int = 1,
        outputs: Sequence[str] | None = None,
        lean: bool = False,
    ) -> None:
        import onnxruntime  # here, since a model that is all integers never needs it

        try:
            self._weights = _weights_to_lend(model.graph)  # onnxruntime may go on reading them
            proto = _serialized(model, self._weights)
        except MALFORMED as error:
            raise cannot_run(error) from error
        if outputs is not None:
            del proto.graph.output[:]
            for name in outputs:
                proto.graph.output.add(name=name)
        self.output_names = [output.name for output in proto.graph.output]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = not lean
        options.enable_mem_pattern = False  # from the second run on, it would double the memory
        # Idle workers would otherwise spin on the cores that our own kernels need next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without VNNI, its integer kernels would otherwise saturate on other tools' weights.
        options.add_session_config_entry("session.x64quantprecision", "1")
        # In the graph's own order, a tensor is read while it is in the cache.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        lent = [onnxruntime.OrtValue.ortvalue_from_numpy(a) for a in self._weights.values()]
        if lent:
            options.add_external_initializers(list(self._weights), lent)
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise cannot_run(error) from error
        _sessions.add(self._session)
        self._pools = PoolGuard(model, proto)
        self.input_names = [value.name for value in self._session.get_inputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        self._pools.check(inputs)
        try:
            arrays = self._session.run(self.output_names, dict(inputs))
        except Exception as error:
            if "bad_alloc" in str(error) or "Failed to allocate memory" in str(error):
                raise MemoryError from error
            advice = "Check the input's shape and type against `eightfold inspect`."
            if "indices element out of data bounds" in str(error):
                advice = "An index lies outside its table. Check the tokenizer, and the length."
            raise ModelError(f"the float graph failed on its input: {error}\n{advice}") from error
        return {name: np.asarray(a) for name, a in zip(self.output_names, arrays, strict=True)}


def cannot_run(cause: Exception) -> ModelError:
    advice = "Check the model, or export it again."
    if "ValidateOpsetForDomain" in str(cause) or "Unsupported model IR version" in str(cause):
        advice = "Upgrade onnxruntime, or read the file with eightfold.quant.load_model first."
    return ModelError(f"the float graph cannot be run: {cause}\n{advice}")


def _weights_to_lend(graph: ir.Graph) -> dict[str, np.ndarray]:
    """The large ones, which a trip through protobuf would copy four times."""
    weights = {}
    for name, value in graph.initializers.items():
        tensor = value.const_value
        if tensor is None or not value.uses() or value.is_graph_input():
            continue
        if tensor.dtype == ir.DataType.FLOAT and tensor.nbytes >= _WORTH_LENDING_BYTES:
            weights[name] = np.require(tensor.numpy(), requirements=("C", "ALIGNED"))
    return weights


def _serialized(model: ir.Model, lent: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """With the lent weights marked as external. `model` is only read."""
    graph = model.graph
    view = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[value for name, value in graph.initializers.items() if name not in lent],
        name=graph.name,
    )
    proto = onnx.ModelProto(ir_version=model.ir_version)
    ir.serde.serialize_graph_into(proto.graph, view)  # type: ignore[arg-type]
    proto.functions.extend(map(ir.serde.serialize_function, model.functions.values()))
    for domain, version in model.opset_imports.items():
        proto.opset_import.add(domain=domain, version=version)
    for name, array in lent.items():
        tensor = proto.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        tensor.external_data.add(key="location", value="lent")
    return proto
