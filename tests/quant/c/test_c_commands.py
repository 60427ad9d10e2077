"""`-o net.c` from the user's side."""

import re

import numpy as np
import onnx
import pytest

from eightfold.quant import load_model, quantize
from eightfold.quant.cli import main
from eightfold.quant.formats.c.floats import OPERATORS
from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import FloatExecutor, ModelError, Session
from support.c_builds import macros_of
from support.commands import EXAMPLES, write_cnn
from support.onnx_text import saved, text_model
from support.oracles import assert_close, run_onnxruntime
from support.pictures import write_pictures

UINT8 = onnx.TensorProto.UINT8
SAMPLES = np.random.default_rng(0).normal(size=(12, 1, 3, 16, 16)).astype(np.float32)


def figures_line(path):
    flash, ram, macs = (
        macros_of(path)[f"NET_{k}"] for k in ("CONSTANT_BYTES", "ARENA_BYTES", "MACS")
    )
    return f"flash {flash:,} bytes and the code, RAM {ram:,} bytes, {macs:,} MACs"


def test_the_report_is_what_the_compiled_code_gives(tmp_path):
    source, path = write_cnn(tmp_path / "model.onnx", classes=None), tmp_path / "net.c"
    report = quantize(source, iter(SAMPLES), iter(SAMPLES[:1]), output=path, effort="fast").report
    (wanted,) = FloatExecutor(load_model(source)).run({"x": SAMPLES[0]}).values()
    (got,) = HostBuild(path, ["cc", "-O0"]).run([SAMPLES[0]])
    sqnr = 10 * np.log10(np.sum(np.float64(wanted) ** 2) / np.sum(np.float64(wanted - got) ** 2))
    assert sqnr > 25 and report.outputs[0].sqnr_db == pytest.approx(sqnr, abs=1e-5)
    assert figures_line(path) in str(report)


@pytest.mark.parametrize("shape", [(1, 3, 16, 16), ("N", "H", "W", 3)])
def test_an_image_model_takes_pixels_less_128(shape, tmp_path):
    source = write_cnn(tmp_path / "model.onnx", shape=shape, ending="Softmax")
    write_pictures(tmp_path / "images", [f"{index}.png" for index in range(8)])
    sizes, path = [1, 3, 16, 16] if shape[1] == 3 else [1, 12, 10, 3], tmp_path / "net.c"
    mean, std = [120, 110, 100], [60, 50, 40]
    options = {"mean": mean, "std": std, "input_shape": sizes, "effort": "fast"}
    quantize(source, tmp_path / "images", output=path, **options)
    pixels = np.random.default_rng(0).integers(0, 256, sizes)
    along = (3, 1, 1) if shape[1] == 3 else (3,)
    real = (pixels - np.reshape(mean, along)) / np.reshape(std, along)
    (got,) = HostBuild(path, ["cc", "-O0"]).run_int8([pixels - 128])
    np.testing.assert_array_equal(
        (got + 128.0) / 256, Session(load_model(path)).run({"x": real})["y"]
    )
    macros = macros_of(path)
    scales, zeros = (
        np.reshape(macros[f"NET_INT8_INPUT_{k}"], along) for k in ("SCALES", "ZERO_POINTS")
    )
    np.testing.assert_allclose((pixels - 128 - zeros) * scales, real, atol=1e-5)


def test_a_model_that_takes_uint8_keeps_its_layout(tmp_path):
    shape, path = (1, 12, 10, 3), tmp_path / "net.c"
    source = write_cnn(tmp_path / "m.onnx", shape=shape, input_type=UINT8, opening=[("Div", 255)])
    write_pictures(tmp_path / "images", [f"{index}.png" for index in range(8)])
    quantize(source, tmp_path / "images", output=path, effort="fast")
    assert macros_of(path)["NET_INT8_INPUT_SHAPE"] == list(shape)
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    (got,) = HostBuild(path, ["cc", "-O0"]).run([pixels])
    np.testing.assert_array_equal(got, Session(load_model(path)).run({"x": pixels})["y"])


def test_a_tflite_file_with_int8_ends_converts(tmp_path):
    source, int8 = write_cnn(tmp_path / "m.onnx", classes=None), tmp_path / "m.tflite"
    quantize(source, iter(SAMPLES), output=int8, effort="fast", io="int8")
    assert main(["convert", str(int8), str(tmp_path / "net.c")]) == 0
    codes = np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 3), np.int8)
    (got,) = HostBuild(tmp_path / "net.c", ["cc", "-O0"]).run_int8([codes])
    expected = Session(load_model(int8), isa="fixed-point").run({"x": codes})["y"]
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "middle", ["g = Sigmoid(d) e = Mul(d, g)", "e = Transpose<perm=[0,1,3,2]>(d)"]
)
def test_integers_carry_on_after_the_bias_of_a_matmul(middle, tmp_path):
    body = f"c = Conv(x, w) a = MatMul(c, m) d = Add(a, b) {middle} y = Conv(e, w)"
    proto = text_model(body, "float[1,3,16,16]", w=(3, 3, 1, 1), m=(16, 5), b=(5,))
    quantize(saved(proto, tmp_path), iter(SAMPLES), output=tmp_path / "net.c", effort="fast")
    got = HostBuild(tmp_path / "net.c", ["cc", "-O0"]).run([SAMPLES[0]])
    assert_close(got, run_onnxruntime(proto, {"x": SAMPLES[0]}), 0.03)


def test_convert_rounds_the_last_layer_and_refuses_a_float_model(tmp_path, capsys):
    source, int8, path = (tmp_path / name for name in ("model.onnx", "int8.onnx", "net.c"))
    quantize(write_cnn(source), iter(SAMPLES), output=int8, effort="fast")
    assert main(["convert", str(source), str(path)]) == 2 and not path.exists()
    assert main(["convert", str(int8), str(path)]) == 0
    out, err = capsys.readouterr()
    assert "INT8 models only" in err and figures_line(path) in out
    (got,) = HostBuild(path, ["cc", "-O0"]).run([SAMPLES[0]])
    step = macros_of(path)["NET_INT8_OUTPUT_SCALE"]
    np.testing.assert_allclose(got, Session(int8).run({"x": SAMPLES[0]})["y"], atol=step)


@pytest.mark.parametrize(
    "model, options, message",
    [
        ({"middle": "Cos"}, {}, "Cos 'middle' would run in float between"),
        ({}, {"keep_float": "conv_b"}, "Conv 'conv_b'.* would run in float between"),
        ({"ending": "Cos"}, {}, "no float Cos"),
        ({"shape": (1, 3, "H", "W")}, {}, "--input-shape"),
    ],
)
def test_refusals_come_before_calibration(model, options, message, tmp_path):
    samples = iter(SAMPLES)
    with pytest.raises(ModelError, match=message):
        source = write_cnn(tmp_path / "model.onnx", **model)
        quantize(source, samples, output=tmp_path / "net.c", **options)
    assert len(list(samples)) >= len(SAMPLES) - 1
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_manual_lists_the_float_operators():
    page = (EXAMPLES.parent / "docs" / "c.md").read_text(encoding="utf-8")
    listed = page.split("These can run in float:")[1].split(".")[0]
    assert re.findall(r"\w+", listed) == sorted(OPERATORS)
