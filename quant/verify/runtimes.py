"""Loads a file on each runtime. This runs in the worker, so heavy imports wait for their use."""

import functools
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Inputs = Mapping[str, np.ndarray]  # in the model's order

_ARENA_BYTES = 2**28  # only what a model touches takes memory


@dataclass(frozen=True)
class Insight:
    """Each of `float_layers` is the names that one layer is known by, as a runtime renames what
    it fuses."""

    float_layers: Sequence[Sequence[str]] = ()
    arena_bytes: int | None = None


@dataclass(frozen=True)
class Loaded:
    """`run` gives the outputs in the model's order. `inspect` is for after a run."""

    runtime: str
    run: Callable[[Inputs], Sequence[np.ndarray]]
    inspect: Callable[[], Insight] = Insight


Loader = Callable[[Path, Inputs, int], Loaded]  # from a file, a sample and a number of threads


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module("onnxruntime")


def onnxruntime(path: Path, example: Inputs, threads: int, plain: bool = False) -> Loaded:
    """A `plain` runtime computes each operator as the format defines it, and fuses none."""
    ort = import_onnxruntime()

    def session(level: Any, optimized_file: str = "") -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.graph_optimization_level, options.optimized_model_filepath = level, optimized_file
        options.enable_mem_pattern = False  # from the second run on, it would double the memory
        # Idle workers would otherwise spin on the cores that the next model is timed on.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def inspect() -> Insight:
        import onnx

        from ...runtime.graph.operators import Trait, operators_with
        from ..output.drafts import scratch_folder

        with scratch_folder() as folder:  # the level before layout changes rename its nodes
            session(levels.ORT_ENABLE_EXTENDED, optimized := str(folder / "optimized.onnx"))
            nodes = onnx.load(optimized, load_external_data=False).graph.node
        weighted = operators_with(Trait.WEIGHTED)
        layers = [node for node in nodes if node.op_type.removeprefix("Fused") in weighted]
        return Insight(
            [[n.name or n.output[0], n.name.removeprefix("fused "), *n.output] for n in layers]
        )

    levels = ort.GraphOptimizationLevel
    runner = session(levels.ORT_DISABLE_ALL if plain else levels.ORT_ENABLE_ALL)
    return Loaded(
        f"onnxruntime {ort.__version__}",
        lambda inputs: list(map(np.asarray, runner.run(None, inputs))),
        inspect,
    )


@functools.cache  # a Core takes longer to start than a small model to compile
def _openvino_core() -> tuple[Any, str]:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # send nothing
    module = importlib.import_module("openvino")
    return module.Core(), module.get_version().partition("-")[0]


def openvino(path: Path, example: Inputs, threads: int) -> Loaded:
    core, version = _openvino_core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({at: list(array.shape) for at, array in enumerate(example.values())})
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()

    def inspect() -> Insight:
        kinds = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
        infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
        return Insight(
            [
                info["originalLayersNames"].astype(str).split(",")
                for info in infos
                if info["layerType"].astype(str) in kinds
                and info["runtimePrecision"].astype(str) not in ("u8", "i8")
            ]
        )

    return Loaded(
        f"OpenVINO {version}",
        lambda inputs: list(request.infer(list(inputs.values())).values()),
        inspect,
    )


def litert(path: Path, example: Inputs, threads: int, plain: bool = False) -> Loaded:
    """With XNNPACK, unless it is `plain`."""
    module = importlib.import_module("ai_edge_litert.interpreter")
    kinds = module.OpResolverType
    resolver = kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain else kinds.AUTO
    interpreter = module.Interpreter(
        str(path), num_threads=threads, experimental_op_resolver_type=resolver
    )
    feeds = [detail["index"] for detail in interpreter.get_input_details()]
    for index, array in zip(feeds, example.values(), strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run(inputs: Inputs) -> list[np.ndarray]:
        for index, array in zip(feeds, inputs.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    version = importlib.import_module("ai_edge_litert").__version__
    return Loaded(f"LiteRT {version}", run, lambda: Insight(_tflite_float_layers(path)))


def tflite_micro(path: Path, example: Inputs, threads: int) -> Loaded:
    module = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    interpreter = module.Interpreter.from_bytes(path.read_bytes(), arena_size=_ARENA_BYTES)

    def run(inputs: Inputs) -> list[np.ndarray]:
        for index, array in enumerate(inputs.values()):
            interpreter.set_input(array, index)
        interpreter.invoke()
        outputs = []
        while True:  # it has no way to ask how many there are
            try:
                outputs.append(np.array(interpreter.get_output(len(outputs))))
            except IndexError:
                return outputs

    def inspect() -> Insight:
        total = re.search(r"allocation total (\d+)", _printed_by(interpreter.print_allocations))
        return Insight(_tflite_float_layers(path), int(total[1]) if total else None)

    version = importlib.import_module("tflite_micro").__version__
    return Loaded(f"TFLite Micro {version}", run, inspect)


def c_compiler(path: Path, example: Inputs, threads: int) -> Loaded:
    from ...runtime import ModelError
    from .c_host import HostBuild, compiler_fault

    try:
        build = HostBuild(path)
    except ModelError as error:
        if fault := compiler_fault():
            raise ImportError(fault) from error
        raise
    return Loaded(build.compiler, lambda inputs: build.run(list(inputs.values())))


def _tflite_float_layers(path: Path) -> list[list[str]]:
    from ..formats.tflite.operators import WEIGHTED
    from ..formats.tflite.reader import read_network

    layers = [operator for operator in read_network(path).operators if operator.kind in WEIGHTED]
    return [[o.name or o.outputs[0].name] for o in layers if o.outputs[0].dtype == np.float32]


def _printed_by(function: Callable[[], object]) -> str:
    """What native code writes to stderr."""
    with tempfile.TemporaryFile() as file, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(file.fileno(), 2)
        try:
            function()
        finally:
            os.dup2(stderr.fileno(), 2)
        file.seek(0)
        return file.read().decode(errors="replace")
