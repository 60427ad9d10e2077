"""Runs model files on their formats' own runtimes, with no code of ours in between."""

import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import FloatExecutor

onnxruntime.set_default_logger_severity(4)
CORE = openvino.Core()


def run_onnxruntime(source, inputs):
    """`source` is a path or a ModelProto. Each node runs as written, with no fusions."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = source.SerializeToString() if hasattr(source, "graph") else str(source)
    return onnxruntime.InferenceSession(content, options).run(None, inputs)


def compile_openvino(source):
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return CORE.compile_model(source, "CPU", config)


def run_openvino(source, inputs):
    """`inputs` are in the model's order."""
    return list(compile_openvino(source)(list(inputs.values())).values())


def openvino_kernels(path, *kinds):
    """The precision in which OpenVINO runs each layer of these kinds."""
    infos = [op.get_rt_info() for op in compile_openvino(path).get_runtime_model().get_ops()]
    return [i["runtimePrecision"].astype(str) for i in infos if i["layerType"].astype(str) in kinds]


def run_as_deployed(path, inputs, shape):
    """The first output, a feature map of this `shape`, with the runtime's default optimisations."""
    (x,) = inputs.values()
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]
    if path.suffix == ".xml":
        return run_openvino(path, inputs)[0]
    if path.suffix == ".c":
        return HostBuild(path, ["cc", "-O0"]).run([x])[0].reshape(shape)
    lite = Interpreter(str(path), num_threads=1)
    lite.allocate_tensors()
    source, result = lite.get_input_details()[0], lite.get_output_details()[0]
    lite.set_tensor(source["index"], x.transpose(0, 2, 3, 1))
    lite.invoke()
    return lite.get_tensor(result["index"]).transpose(0, 3, 1, 2)


def run_float(model, inputs):
    return list(FloatExecutor(model).run(inputs).values())


def random_inputs(model, seed=0, free_size=32):
    """Seeded arrays for a loaded model. An open size is 1 on the first axis, else `free_size`."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for value in model.graph.inputs:
        sizes = enumerate(value.shape)
        shape = [size if isinstance(size, int) else free_size if i else 1 for i, size in sizes]
        is_float = value.dtype.is_floating_point()
        drawn = rng.standard_normal(shape) if is_float else rng.integers(0, 10, shape)
        arrays[value.name] = np.asarray(drawn, value.dtype.numpy())
    return arrays


def assert_close(actual, expected, tolerance=1e-4):
    """Equal shapes and types, and values within `tolerance` of each output's largest."""
    assert [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        a, e = a.astype(np.float64), e.astype(np.float64)
        largest = np.abs(e).max(initial=1e-3, where=np.isfinite(e))
        np.testing.assert_allclose(a, e, rtol=0, atol=tolerance * largest)
