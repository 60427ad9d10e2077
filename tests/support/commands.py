"""Runs the command line, and builds tiny models for it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def command_line(*args):
    program = "import sys; from eightfold.quant.cli import main; sys.exit(main())"
    return [sys.executable, "-c", program, *map(str, args)]


def run_process(*args, **environment):
    return subprocess.run(command_line(*args), env=os.environ | environment, capture_output=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tiny_cnn(
    shape=(1, 3, 16, 16),
    opening=(),
    middle="Relu",
    ending=None,
    classes=4,
    input_type=TensorProto.FLOAT,
    metadata=None,
    layer_name="conv",
):
    """x, `opening`, Conv, `middle`, Conv, pooling and Gemm (unless `classes` is None), `ending`.

    `opening` is (operator, constant, ...) rows, each constant a number or one per channel.
    """
    random = np.random.default_rng(0)
    nodes, constants = [], []

    def add(op_type, *arrays, name=None, **attributes):
        name = name or f"{op_type.lower()}{len(nodes)}"
        keys = [f"{name}.{index}" for index in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, map(np.float32, arrays), keys))
        source = nodes[-1].output[0] if nodes else "x"
        nodes.append(helper.make_node(op_type, [source, *keys], [f"{name}.y"], name, **attributes))

    if input_type != TensorProto.FLOAT:
        add("Cast", to=TensorProto.FLOAT)
    channels_last = shape[1] not in (1, 3)
    if channels_last:
        add("Transpose", perm=[0, 3, 1, 2])
    for op_type, *values in opening:
        form = (-1,) if op_type == "BatchNormalization" else (-1, 1, 1)
        add(op_type, *(np.reshape(value, form) for value in values))
    first = random.normal(0, 0.3, (8, shape[3 if channels_last else 1], 3, 3))
    add("Conv", first, random.normal(0, 0.1, 8), name=f"{layer_name}_a", pads=[1] * 4)
    add(middle, name="middle")
    add("Conv", random.normal(0, 0.2, (8, 8, 3, 3)), name=f"{layer_name}_b", pads=[1] * 4)
    if classes:
        add("Relu")
        add("GlobalAveragePool")
        add("Flatten")
        add("Gemm", random.normal(0, 1, (classes, 8)), np.zeros(classes), name="head", transB=1)
    if ending:
        add(ending)
    nodes[-1].output[0] = "y"
    sizes = [classes] if classes else [8, *(shape[1:3] if channels_last else shape[2:])]
    inputs = [helper.make_tensor_value_info("x", input_type, shape)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], *sizes])]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return model


def write_cnn(path, **options):
    onnx.save(tiny_cnn(**options), path)
    return path
