"""Loads a model in each runtime, as its documentation advises for the lowest latency.

As a script, it measures one load in a fresh process: runtimes.py RUNTIME FILE INPUTS.npz
"""

import importlib
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

# The peers report usage to their makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Inputs = dict[str, np.ndarray]
Run = Callable[[], object]


def eightfold(path: Path, inputs: Inputs, threads: int, isa: str | None = None) -> Run:
    from eightfold.runtime import Session

    session = Session(path, threads, isa)
    return lambda: session.run(inputs)


def onnxruntime(path: Path, inputs: Inputs, threads: int) -> Run:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = threads
    session = InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def openvino(path: Path, inputs: Inputs, threads: int) -> Run:
    from openvino import Core

    core = Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})  # static is faster
    # Without the precision hint, CPUs that have bf16 run the float parts in it.
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def litert(path: Path, inputs: Inputs, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    feeds = [
        (detail["index"], array.reshape(detail["shape"]).astype(detail["dtype"]))
        for detail, array in zip(interpreter.get_input_details(), inputs.values(), strict=True)
    ]

    def run() -> None:
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()

    return run


LOADERS = {load.__name__: load for load in (eightfold, onnxruntime, openvino, litert)}
MODULES = {"eightfold": "eightfold.runtime", "litert": "ai_edge_litert.interpreter"}


def peak_megabytes() -> float:
    """Linux carries ru_maxrss over from the parent process, but not VmHWM."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(runtime: str, path: str, inputs_file: str) -> None:
    """Prints the seconds to load and run once, after importing, and peak MB before and after."""
    inputs = dict(np.load(inputs_file))
    importlib.import_module(MODULES.get(runtime, runtime))
    before, start = peak_megabytes(), time.perf_counter()
    LOADERS[runtime](Path(path), inputs, 1)()
    print(time.perf_counter() - start, before, peak_megabytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
