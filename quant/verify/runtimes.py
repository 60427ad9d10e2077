"""Each format's own runtime. Only this module imports them, and only when it is asked to."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx

from ...runtime import ModelError
from ...runtime.graph.operators import Trait, operators_with
from ..formats.tflite.operators import WEIGHTED
from ..formats.tflite.reader import read_network
from ..output.drafts import scratch_folder
from .c_host import HostBuild

Inputs = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Loaded:
    """`run` takes inputs and gives outputs in the model's order. Each of `float_layers` is the
    names that one layer is known by, as a runtime renames what it fuses."""

    runtime: str
    run: Callable[[Inputs], Sequence[np.ndarray]]
    float_layers: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


def _imported(module: str, package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(
            f"this needs {package}, which eightfold's extra '{extra}' brings. "
            f"Install it with: pip install {package}"
        ) from error


def _onnxruntime(path: Path, example: Inputs, threads: int) -> Loaded:
    import onnxruntime as ort

    def session(optimized_file: str = "") -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if optimized_file:  # before layout changes rename its nodes
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath = optimized_file
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    with scratch_folder() as folder:
        session(optimized := str(folder / "optimized.onnx"))
        nodes = onnx.load(optimized, load_external_data=False).graph.node
    weighted = operators_with(Trait.WEIGHTED)
    layers = [node for node in nodes if node.op_type.removeprefix("Fused") in weighted]
    runner = session()
    return Loaded(
        f"onnxruntime {ort.__version__}",
        lambda inputs: list(map(np.asarray, runner.run(None, inputs))),
        [[n.name or n.output[0], n.name.removeprefix("fused "), *n.output] for n in layers],
    )


def _openvino(path: Path, example: Inputs, threads: int) -> Loaded:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # send nothing
    openvino = _imported("openvino", "openvino", "openvino")
    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({at: list(array.shape) for at, array in enumerate(example.values())})
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()
    kinds = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
    infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    return Loaded(
        f"OpenVINO {openvino.get_version().partition('-')[0]}",
        lambda inputs: list(request.infer(list(inputs.values())).values()),
        [
            info["originalLayersNames"].astype(str).split(",")
            for info in infos
            if info["layerType"].astype(str) in kinds
            and info["runtimePrecision"].astype(str) not in ("u8", "i8")
        ],
    )


def _litert(path: Path, example: Inputs, threads: int) -> Loaded:
    module = _imported("ai_edge_litert.interpreter", "ai-edge-litert", "litert")
    interpreter = module.Interpreter(str(path), num_threads=threads)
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

    layers = [operator for operator in read_network(path).operators if operator.kind in WEIGHTED]
    return Loaded(
        f"LiteRT {importlib.import_module('ai_edge_litert').__version__}",
        run,
        [[o.name or o.outputs[0].name] for o in layers if o.outputs[0].dtype == np.float32],
        _xnnpack_share(interpreter),
    )


def _xnnpack_share(interpreter: Any) -> list[str]:
    """Only a private method shows what a delegate took. A LiteRT without it gets no note."""
    if not hasattr(interpreter, "_get_ops_details"):
        return []
    operators = interpreter._get_ops_details()
    names = {detail["index"]: detail["name"] for detail in interpreter.get_tensor_details()}
    layers = [op for op in operators if op["op_name"] in WEIGHTED]
    # A delegate's node reads the weights of every layer that it took.
    taken = {at for op in operators if op["op_name"] == "DELEGATE" for at in op["inputs"]}
    for op in operators:  # float16 and sparse weights are unpacked on their way to a layer
        if op["op_name"] in ("DEQUANTIZE", "DENSIFY") and op["inputs"][0] in taken:
            taken.update(op["outputs"])
    left = [names[op["outputs"][0]] for op in layers if op["inputs"][1] not in taken]
    note = f"XNNPACK took {len(layers) - len(left)} of {len(layers)} layers"
    return [f"{note}, but not {', '.join(left)}" if left else note]


def _c(path: Path, example: Inputs, threads: int) -> Loaded:
    build = HostBuild(path)
    return Loaded(build.compiler, lambda x: build.run(list(x.values())), notes=["one thread"])


RUNTIMES: dict[str, Callable[[Path, Inputs, int], Loaded]] = {
    ".onnx": _onnxruntime,
    ".xml": _openvino,
    ".tflite": _litert,
    ".c": _c,
}
