"""Exit status 2, a message that names the cause, and every file as it was."""

import numpy as np
import onnx
import pytest

from support.commands import contents, tiny_cnn, write_cnn

QUANTIZE = ("quantize", "model.onnx", "--calib", "images")


@pytest.fixture
def refusal(cli, project):
    def run(*args):
        before = contents(project)
        printed = cli(*args, status=2)
        assert contents(project) == before and printed.out == ""
        return printed.err

    return run


@pytest.fixture
def no_calibration(monkeypatch):
    monkeypatch.setattr(
        "eightfold.quant.pipeline.job.Quantizer", lambda *_: pytest.fail("too late")
    )


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("net.bin", None, "net.bin is missing"),
        ("net.bin", lambda data: data[:-8], "net.bin is too short"),
        ("net.xml", lambda data: data[: len(data) // 2], "incomplete"),
        ("net.xml", lambda data: data.replace(b"</edges>", b"</wedges>"), "line"),
        ("net.xml", lambda data: data.replace(b'"ReLU"', b'"Frobnicate"'), "Frobnicate"),
        ("net.xml", None, "no such file"),
    ],
)
def test_a_damaged_model(cli, refusal, project, name, damage, message):
    cli("convert", "model.onnx", "net.xml")
    path = project / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert message in refusal("quantize", "net.xml", "--calib", "images")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--calib", "missing"), "no file or folder 'missing'"),
        (("--calib", "empty"), "no usable image in empty"),
        (("--eval", "empty"), "no usable image in empty"),
        (("--eval", "model.onnx"), "cannot read samples from model.onnx"),
        (("--classes", "missing.txt"), "missing.txt: No such file"),
        (("-o", "model.onnx"), "would overwrite"),
        (("-o", "link.onnx"), "would overwrite"),
        (("-o", "good.onnx", "-o", "missing/a.onnx"), "cannot write missing/a.onnx"),
        (("-o", "folder.onnx"), "not a file"),
        (("-o", "a.pb"), "extension '.pb'"),
        (("--report", "missing/a.json"), "cannot write missing/a.json"),
        (("--report", "a.txt"), "ends in .json"),
        (("--split", "train"), "needs data with splits"),
        (("--limit", "0"), "whole number"),
        (("--mean", "1,2"), "not one number, or three"),
        (("--std", "0"), "not above 0"),
        (("--input-shape", "1,3,9,9"), "does not fit"),
    ],
)
def test_what_can_be_refused_before_calibration_is(refusal, project, no_calibration, args, message):
    (project / "empty").mkdir()
    (project / "folder.onnx").mkdir()
    (project / "link.onnx").symlink_to("model.onnx")
    assert message in refusal(*QUANTIZE, *args)


def test_an_output_may_not_take_the_sources_weights_file(refusal, project, no_calibration):
    onnx.save(
        tiny_cnn(), "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    assert "w.bin would overwrite" in refusal(*QUANTIZE, "-o", "w.xml")
    assert "w.bin would overwrite" in refusal("convert", "model.onnx", "w.xml")


@pytest.mark.parametrize("flag", ["--calib", "--eval"])
def test_a_nan_is_named_and_the_earlier_output_survives(refusal, project, flag):
    samples = np.random.default_rng(0).normal(size=(20, 3, 16, 16))
    samples[13, 1, 2, 3] = np.nan
    np.save("samples.npy", samples)
    (project / "model.int8.onnx").write_text("from an earlier run")
    assert "input 'x' holds NaN in samples.npy[13]" in refusal(*QUANTIZE, flag, "samples.npy")


@pytest.mark.parametrize("flag", ["--calib", "--eval"])
def test_a_log_of_zero_names_the_sample_and_the_tensor(refusal, project, flag):
    write_cnn(project / "model.onnx", opening=[("Log",)])
    samples = np.random.default_rng(0).uniform(1, 2, (20, 3, 16, 16))
    np.save("good.npy", samples)
    samples[6, 0, 0, 0] = 0
    np.save("samples.npy", samples)
    message = refusal(*QUANTIZE, "--calib", "good.npy", flag, "samples.npy")
    assert "samples.npy[6]" in message and "log0" in message


@pytest.mark.parametrize("name", ["a.onnx", "a.xml"])
def test_a_quantized_model_is_not_quantized_twice(cli, refusal, name):
    cli(*QUANTIZE, "--effort", "fast", "-o", name)
    assert f"{name} is already quantized" in refusal("quantize", name, "--calib", "images")
    assert "float model first" in refusal("eval", name, "model.onnx", "--data", "images")
