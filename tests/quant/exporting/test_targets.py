"""What --target demands of an ONNX file, and one plan for each target."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from eightfold.quant import cli, load_model, quantize
from eightfold.runtime import ModelError, Session
from support import float_networks as networks
from support import token_networks
from support.commands import EXAMPLES
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_as_deployed, run_onnxruntime

f32 = np.float32
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def uneven(b, then):
    """Channels of very different widths that matter alike, so factors must cross `then`."""
    widths = np.geomspace(0.05, 4, 16, dtype=f32)[:, None, None]
    x = then(b.node("Conv", b.image(), b.normal(16, 3, 1, 1) * widths[:, None]))
    x = b.node("Conv", x, np.ones((16, 1, 1, 1), f32) / widths[:, None], group=16)
    return [b.layer(x, 16, 4)]


def relu6(b):
    return uneven(b, lambda x: b.node("Clip", x, f32(0), f32(6)))


def silu(b):
    return uneven(b, lambda x: b.activate(x, "SiLU"))


def silu_after_a_sum(b):
    def summed(x):
        return b.node("Add", x, b.node("Conv", x, b.normal(16, 1, 1, 1, spread=0.2), group=16))

    return uneven(b, lambda x: b.activate(summed(x), "SiLU"))


FAMILIES = [relu6, silu, silu_after_a_sum, networks.mobilenet_v3, networks.squeezenet]
FAMILIES += [networks.shufflenet, networks.yolo, networks.u_net, token_networks.vision_transformer]


def check_tensorrt_rules(path):
    """Those of NVIDIA's "Explicit Quantization". Returns the kinds of node that read a DQ."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    maker = {name: node for node in graph.node for name in node.output}
    rounded = {name for name, node in maker.items() if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero_point = (constants[name] for name in node.input[1:])
            assert zero_point.dtype == np.int8 and not zero_point.any() and (scale > 0).all()
            weights = constants.get(node.input[0])
            assert scale.ndim == 0 if weights is None else weights.dtype == np.int8
        elif node.op_type in LAYERS and maker.get(node.input[1], node).input[0] in constants:
            assert rounded.issuperset(node.input[:2])
            assert constants[maker[node.input[1]].input[0]].min() >= -127
            assert all(constants[name].dtype == f32 for name in node.input[2:])
    return {node.op_type for node in graph.node if rounded.intersection(node.input)}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_for_tensorrt_keeps_its_rules_and_stays_close(family, tmp_path):
    b, path = FloatBuilder(opset=21), tmp_path / "net.onnx"
    y, *_ = outputs = family(b)
    quantize(b.model(*outputs), b.samples(30), output=path, target="tensorrt", explain=False)
    readers = check_tensorrt_rules(path)
    assert readers <= {*LAYERS, "Add"}
    assert "Add" in readers or family not in (networks.mobilenet_v3, networks.yolo)  # shortcuts
    (x,) = b.samples(1, seed=1)
    wanted = run_onnxruntime(b.proto(y), x)[0]
    assert sqnr_db(run_onnxruntime(path, x)[0], wanted) > 27
    assert sqnr_db(Session(path).run(x)[y], wanted) > 27


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_tensorrt_gets_whole_pixels_around_a_zero_point_of_0(effort, tmp_path):
    path, digits = tmp_path / "net.onnx", EXAMPLES / "digits"
    options = {"output": path, "target": "tensorrt", "effort": effort, "limit": 30}
    report = quantize(EXAMPLES / "digits.onnx", digits / "calib", **options).report
    check_tensorrt_rules(path)
    first = next(node for node in load_model(path).graph if node.op_type == "QuantizeLinear")
    assert first.inputs[1].const_value.numpy() == 1
    assert report.outputs[0].sqnr_db > 27


def test_the_rules_catch_a_file_for_another_target(tmp_path):
    b = FloatBuilder()
    quantize(b.model(*silu(b)), b.samples(2), output=tmp_path / "net.onnx", effort="fast")
    with pytest.raises(AssertionError):
        check_tensorrt_rules(tmp_path / "net.onnx")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("net.onnx", {"activations": 16}, "no 16-bit kernels"),
        ("net.onnx", {"io": "int8"}, "inputs and outputs in float"),
        ("net.tflite", {}, r"Write an \.onnx file"),
    ],
)
def test_what_tensorrt_cannot_have_is_named_and_nothing_is_written(
    name, options, message, tmp_path
):
    b = FloatBuilder()
    with pytest.raises(ModelError, match=message):
        quantize(
            b.model(*silu(b)), b.samples(2), output=tmp_path / name, target="tensorrt", **options
        )
    assert not list(tmp_path.iterdir())


def test_a_file_for_qnn_has_fixed_sizes_and_no_unrounded_layer(tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.onnx"
    y = b.classify(b.layer(b.image(declared=["n", 3, 16, 16]), 3, 8, 3, then="Relu"), 8)
    quantize(b.model(y), b.samples(4), output=path, target="qnn", effort="fast", explain=False)
    graph = load_model(path).graph
    assert list(graph.inputs[0].shape) == [1, 3, 16, 16]
    assert graph.outputs[0].producer().op_type == "DequantizeLinear"


@pytest.mark.parametrize("options", [{"target": "tensorrt"}, {"io": "int8"}], ids=str)
def test_each_output_of_one_command_is_what_it_would_be_alone(options, tmp_path):
    b, names = FloatBuilder(), ("net.onnx", "net.tflite", "net.c")
    model, samples = b.model(*networks.efficientnet(b)), b.samples(24)
    (alone := tmp_path / "alone").mkdir()
    quantize(model, samples, output=[tmp_path / name for name in names], explain=False, **options)
    takes = {"net.onnx": ("target", "io"), "net.tflite": ("io",), "net.c": ()}
    for name in names:
        own = {key: value for key, value in options.items() if key in takes[name]}
        quantize(model, samples, output=alone / name, explain=False, **own)
        assert (tmp_path / name).read_bytes() == (alone / name).read_bytes(), name


@pytest.mark.parametrize("target", ["onnxruntime", "eightfold"])
def test_the_summary_gives_what_gates_gain_where_they_cost_time(target, tmp_path):
    b, options = FloatBuilder(), {"output": tmp_path / "net.onnx", "explain": False}
    report = quantize(b.model(*silu(b)), b.samples(30), target=target, **options).report
    gains = re.findall(r"Trade-offs +factors across activation functions: (\d+)%", str(report))
    assert [int(gain) > 50 for gain in gains] == [True] * (target == "onnxruntime")
    prices = re.findall(r"([\d.]+) times the time on onnxruntime", str(report))
    (timed,) = report.runtimes
    ratios = [timed.int8_ms / time for time in timed.without_step_ms.values()]
    assert list(map(float, prices)) == pytest.approx(ratios, abs=0.006) and len(prices) == len(
        gains
    )


def test_tensorrt_gets_all_the_codes_for_a_positive_tensor_ahead_of_an_unpadded_layer(tmp_path):
    b, path = FloatBuilder(opset=21), tmp_path / "net.onnx"
    y = b.layer(b.activate(b.layer(b.image(), 3, 16), "SiLU"), 16, 4)
    report = quantize(b.model(y), b.samples(30), output=path, target="tensorrt").report
    check_tensorrt_rules(path)
    proto = onnx.load(path)
    codes = [node.output[0] for node in proto.graph.node if node.op_type == "QuantizeLinear"][-1]
    proto.graph.output.append(
        onnx.helper.make_tensor_value_info(codes, onnx.TensorProto.INT8, None)
    )
    (x,) = b.samples(1, seed=1)
    got, seen = run_onnxruntime(proto, x)
    assert seen.min() < -90 and sqnr_db(got, run_onnxruntime(b.proto(y), x)[0]) > 33
    assert {check.name for check in report.checks if check.status == "warning"} <= {"speed"}


def test_onnxruntime_gets_a_last_conv_of_one_pixel_as_a_gemm_and_a_short_hard_swish(tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.onnx"
    x = b.layer(b.image(declared=["n", 3, 16, 16]), 3, 8, 3)
    gate = b.node("Clip", b.node("Add", x, f32(3)), f32(0), f32(6))
    x = b.node("GlobalAveragePool", b.node("Div", b.node("Mul", x, gate), f32(6)))
    y = b.layer(x, 8, 5)
    result = quantize(b.model(y), b.samples(4), output=path, effort="fast")
    kinds = [node.op_type for node in onnx.load(path).graph.node]
    assert {"Gemm", "HardSigmoid"} <= set(kinds) and not {"Clip", "Div"} & set(kinds)
    (x,) = b.samples(1, seed=1)
    x = {name: np.concatenate([array, -array]) for name, array in x.items()}
    planned, session = Session(result.model).run(x)[y], Session(path)
    assert {node.op_type for node in session.float_nodes} <= {"Reshape"}
    assert len(result.report.layers) == 2
    assert (
        min(sqnr_db(got, planned) for got in (session.run(x)[y], run_onnxruntime(path, x)[0])) > 45
    )


def test_a_plan_for_a_microcontroller_does_not_reach_x86_unremarked(tmp_path, capsys):
    b, path = FloatBuilder(), tmp_path / "net.tflite"
    options = {"target": "tflite-micro", "effort": "fast", "explain": False}
    result = quantize(b.model(b.layer(b.image(), 3, 4)), b.samples(2), output=path, **options)
    with pytest.raises(ModelError, match="may saturate in onnxruntime"):
        result.save(tmp_path / "net.onnx")
    assert cli.main(["convert", str(path), str(tmp_path / "net.xml")]) == 0
    assert "may saturate in openvino" in capsys.readouterr().err


def with_a_wide_tensor(b):
    return [networks.with_outliers(b, b.layer(b.image(), 3, 4, then="Relu"), 4)]


@pytest.mark.parametrize("family", [with_a_wide_tensor, token_networks.convnext])
def test_qualcomms_compiler_takes_mixed_widths_whole(family, tmp_path, capsys):
    pytest.importorskip("onnxruntime_qnn", reason="needs the extra 'qnn'")
    b, path = FloatBuilder(opset=21), tmp_path / "net.onnx"
    model, options = b.model(*family(b)), {"target": "qnn", "explain": False}
    report = quantize(model, b.samples(30), output=path, **options).report
    assert report.wide_activations and report.runtimes[0].sqnr_db > 20
    assert cli.main(["verify", str(path)]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Partitions +1 on the NPU", printed)
    assert set(re.findall(r"(\d+) (?:Deq|Q)uantizeLinear", printed)) == {"1"}  # the two ends


@pytest.mark.parametrize("kind", ["Conv", "Gemm", "MatMul"])
def test_onnxruntime_leaves_in_float_a_layer_that_was_kept_so(kind, tmp_path):
    b, path = FloatBuilder(), tmp_path / "net.onnx"
    x = b.layer(b.image(size=(2, 2)), 3, 8, then="Relu")
    weights = b.normal(8, 8)
    weights[:, 0] = 300  # they read a channel of zeros, and leave the others no code
    x = b.node("Conv", x, np.diag(f32([0, *[1] * 7]))[..., None, None])
    if kind == "Conv":
        x = kept = b.node("Conv", x, weights[..., None, None])
    else:
        rows = b.node("Transpose", x, perm=[0, 2, 3, 1])
        kept = b.node("MatMul", b.reshape(rows, *[2] * (kind == "MatMul"), -1, 8), weights.T)
        x = b.reshape(b.node("Add", kept, b.normal(8, spread=0.1)), 1, 8, 2, 2)
    y, samples = b.layer(b.node("Relu", x), 8, 4), b.samples(8)
    quantize(b.model(y), samples, output=path, keep_float=kept, effort="fast", explain=False)
    wanted = run_onnxruntime(b.proto(y), samples[0])[0]
    assert sqnr_db(run_as_deployed(path, samples[0], wanted.shape), wanted) > 25
