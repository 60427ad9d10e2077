"""Half-precision and quantized files, and names that are not ASCII, from the user's side."""

import shutil

import numpy as np
import pytest

from eightfold.quant import load_model
from eightfold.runtime.graph.nodes import constant_of
from support.commands import contents, run_process, write_cnn
from support.litert import Net

FAST = ("--calib", "images", "--effort", "fast", "--limit", "8", "--threads", "1")


def test_a_tflite_file_with_float16_weights(cli, project):
    net, rng = Net(), np.random.default_rng(0)

    def half(*shape):
        return net.op("DEQUANTIZE", rng.uniform(0.5, 1, shape).astype("f2"))

    net.graph.inputs = [x := net.tensor((1, 16, 16, 3))]
    y = net.op("CONV_2D", x, half(4, 3, 3, 3), half(4), stride_h=1, stride_w=1)
    net.save(project / "half.tflite", net.op("ADD", net.op("MUL", y, half(4)), half(4)))
    cli("quantize", "half.tflite", *FAST)
    graph = load_model("half.int8.tflite").graph
    assert not {"Mul", "Add"} & {node.op_type for node in graph}
    layer = [node for node in graph if node.op_type == "Conv"][-1]
    assert constant_of(layer.inputs[1].producer().inputs[0]).dtype == np.int8
    assert graph.inputs[0].dtype.numpy() == graph.outputs[0].dtype.numpy() == np.float32


@pytest.mark.parametrize("name", ["a.xml", "a.tflite", "a.c"])
def test_a_quantized_file_is_refused_by_quantize_alone(cli, project, name):
    cli("quantize", "model.onnx", *FAST, "-o", name)
    assert f"{name} is already quantized" in cli("quantize", name, *FAST, status=2).err
    cli("convert", name, "b.onnx")
    answers = [cli("run", each, "images/0/00.png").out for each in (name, "b.onnx")]
    assert answers[0].split()[:2] == answers[1].split()[:2]
    assert name in cli("eval", "model.onnx", name, "--data", "images/0").out


def test_a_folder_and_layers_that_are_not_ascii_under_the_c_locale(cli, project):
    write_cnn(project / "model.onnx", layer_name="層 é")
    odd = shutil.copytree(project, project / "模型 тест é")

    def command(folder):
        (folder / "out").mkdir()
        outputs = [f"-o{folder}/out/m.{ending}" for ending in ("onnx", "xml", "tflite", "c")]
        return "quantize", folder / "model.onnx", "--calib", folder / "images", *FAST[2:], *outputs

    done = run_process(*command(odd), LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert done.returncode == 0, done.stderr
    cli(*command(project))
    plain, other = (
        {p.name: data for p, data in contents(f / "out").items()} for f in (project, odd)
    )
    assert len(plain) == 6 and plain == other
