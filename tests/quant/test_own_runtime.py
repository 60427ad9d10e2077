"""`quantize` runs each file on its own runtime before it is put in place."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import jsonschema
import numpy as np
import onnx_ir as ir
import pytest

from eightfold.quant import quantize
from eightfold.quant.cli import main
from eightfold.quant.report.runtimes import RuntimeResult
from eightfold.quant.scheme.profiles import PROFILES
from eightfold.quant.verify import check, child, targets
from eightfold.quant.verify.faults import fault_in
from eightfold.runtime import ModelError
from support import faulty_runtimes
from support.commands import EXAMPLES, contents, write_cnn
from support.litert import Net

SAMPLES = np.random.default_rng(0).normal(size=(12, 3, 16, 16)).astype("f4")
QUANTIZE = ["quantize", "model.onnx", "--calib", "x.npy", "--effort", "fast", "--threads", "1"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cnn("model.onnx")
    np.save("x.npy", SAMPLES)
    return tmp_path


def report_of(*outputs, **options):
    options |= {"effort": "fast", "threads": 1, "explain": False, "output": outputs}
    return quantize("model.onnx", "x.npy", "x.npy", **options).report


def use_runtime(monkeypatch, load, target="onnxruntime"):
    monkeypatch.setitem(targets.RUNTIMES, target, replace(targets.RUNTIMES[target], load=load))


def needs(module):
    if not targets.Package(module, module).is_installed:
        pytest.skip(f"needs {module}")


def test_every_target_has_a_runtime():
    assert {*targets.RUNTIMES, targets.OUR_KERNELS} == set(PROFILES)


def test_every_output_is_run_and_timed_against_float():
    write_cnn("model.onnx", shape=("n", 3, 16, 16), classes=None)  # TFLite moves both ends' axes
    report = report_of("m.onnx", "m.xml", "m.tflite", "m.c", report="r.json")
    written = json.loads(Path("r.json").read_text())
    schema = json.loads((EXAMPLES.parent / "docs/report.schema.json").read_text())
    jsonschema.validate(written, schema)
    *rows, c = written["runtimes"]
    assert [row["runtime"].split()[0] for row in rows] == ["onnxruntime", "OpenVINO", "LiteRT"]
    for row in written["runtimes"]:
        assert row["sqnr_db"] == pytest.approx(written["fidelity"]["sqnr_db"], abs=3)
        assert row["int8_ms"] > 0 and (row is c) == (row["float_ms"] is None)
        for text in str(report), report.to_html():
            assert f"{row['path']} on {row['runtime'].split()[0]}" in text
    assert "ms on eightfold's kernels" in str(report)


def test_integer_inputs_and_outputs_are_compared_as_real_numbers():
    for result in report_of("m.onnx", "m.tflite", io="int8").runtimes:
        assert result.sqnr_db > 25 and result.float_ms


def test_a_name_that_is_not_utf_8_is_no_fault():
    names = [os.fsdecode(b"caf\xe9" + suffix) for suffix in (b".onnx", b".xml", b".tflite")]
    assert [result.sqnr_db > 25 for result in report_of(*names).runtimes] == [True] * 3


def test_a_custom_operator_that_came_with_the_model_is_no_fault(project):
    net, weights = Net(), SAMPLES[:2, :, :1, :1].reshape(2, 1, 1, 3)
    x, bias, y = net.input((1, 16, 16, 3)), np.ones(2, "f4"), net.tensor((1, 16, 16, 2))
    net.op("CONV_2D", x, weights, bias, stride_h=1, stride_w=1, out=y)
    source = net.save(project / "custom.tflite", net.op("Mine", y, custom=b"1"))
    samples = list(np.moveaxis(SAMPLES, 1, 3)[:, None])
    report = quantize(source, samples, output=["m.tflite", "m.onnx"], effort="fast").report
    assert ["operator Mine" in result.not_checked for result in report.runtimes] == [True] * 2


@pytest.mark.parametrize(("int8_ms", "said"), [(3, True), (1, False)])
def test_a_file_that_is_slower_there_says_so(int8_ms, said):
    result = RuntimeResult("m.onnx", "onnxruntime", "it", float_ms=2, int8_ms=int8_ms)
    report = replace(report_of(), runtimes=[result])
    for text in str(report), report.to_html():
        assert ("slower than float there: FP32 2 ms, INT8 3 ms, 1.50 times" in text) == said


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (faulty_runtimes.refusing, "cannot run it: no such kernel The reason, printed"),
        (faulty_runtimes.crashing, "crashed (Killed)"),
        (faulty_runtimes.mirroring, "gets it wrong on 16 samples: 'y' is much further from float"),
    ],
)
def test_a_file_that_fails_there_replaces_nothing(project, monkeypatch, capsys, load, message):
    use_runtime(monkeypatch, load)
    for name in "m.xml", "m.onnx", "r.json":
        Path(name).write_text("old")
    before = contents(project)
    flags = ["--eval", "x.npy", "-o", "m.xml", "-o", "m.onnx", "--report", "r.json"]
    assert main([*QUANTIZE, *flags]) == 2
    out, err = capsys.readouterr()
    assert f"m.onnx was not written, since onnxruntime {message}" in err and "Try --keep" in err
    assert contents(project) == before and not out


def test_saving_a_result_checks_it_too(monkeypatch):
    result = quantize("model.onnx", "x.npy", effort="fast", explain=False)
    use_runtime(monkeypatch, faulty_runtimes.mirroring)
    with pytest.raises(
        ModelError, match=r"m\.onnx was not written, since onnxruntime gets it wrong"
    ):
        result.save("m.onnx")
    assert not Path("m.onnx").exists()


def test_a_crash_on_the_float_model_is_not_the_files_fault(monkeypatch):
    use_runtime(monkeypatch, faulty_runtimes.crashing_on_float)
    (result,) = report_of("m.onnx").runtimes
    assert result.sqnr_db > 25 and result.int8_ms and result.float_ms is None


def test_float_is_not_timed_if_the_format_cannot_hold_it(monkeypatch):
    def refuse(*_):
        raise ModelError("no such operator")

    monkeypatch.setattr(check, "contents_for", refuse)
    report = report_of("m.tflite")
    assert report.runtimes[0].float_ms is None and "float was not timed" in str(report)


def test_a_missing_runtime_is_named_and_the_file_is_written(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    monkeypatch.setenv("CC", "cc -c")  # like a cross-compiler, it makes nothing that loads here
    report = report_of("m.tflite", "m.c")
    assert "m.tflite was not checked with LiteRT: it is not installed (pip install" in str(report)
    assert "m.c was not checked with the C compiler" in str(report)
    assert [result.sqnr_db for result in report.runtimes] == [None, None]
    assert Path("m.tflite").exists() and Path("m.c").exists()


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("qnn", "m.onnx"),
        ("tensorrt", "m.onnx"),
        ("ethos-u", "m.tflite"),
        ("tflite-micro", "m.tflite"),
    ],
)
def test_a_stand_in_is_called_one(monkeypatch, target, name):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    report = report_of(name, target=target)
    assert "a stand-in for" in str(report)
    assert report.runtimes[0].sqnr_db > 25 and report.runtimes[0].int8_ms is None


def test_our_own_target_runs_on_our_kernels(monkeypatch):
    use_runtime(monkeypatch, faulty_runtimes.refusing)
    report = report_of("m.onnx", target="eightfold")
    assert report.runtimes[0].int8_ms == report.latency.int8_ms


def test_micro_runs_the_file_and_verify_gives_its_arena(capsys):
    needs("tflite_micro")
    (result,) = report_of("m.tflite", target="tflite-micro").runtimes
    assert result.runtime.startswith("TFLite Micro") and result.sqnr_db > 25
    assert main(["verify", "m.tflite", "--limit", "2"]) == 0
    assert "kB of arena" in capsys.readouterr().out


def test_verify_compiles_with_vela(capsys):
    needs("ethosu")
    report_of("m.tflite", target="litert")
    assert main(["verify", "m.tflite", "--target", "ethos-u", "--device", "ethos-u65-256"]) == 0
    out = capsys.readouterr().out
    assert "for ethos-u65-256" in out and "Partitions     1 on the NPU" in out
    assert "On the CPU     1 QUANTIZE" in out and "Cycles" in out and "kB of SRAM" in out


def test_verify_compiles_for_qualcomm(capsys):
    needs("onnxruntime_qnn")
    report_of("m.onnx", target="qnn")
    assert main(["verify", "m.onnx"]) == 0
    out = capsys.readouterr().out
    assert "Partitions     1 on the NPU" in out and "kB of compiled context" in out
    write_cnn("model.onnx", shape=("n", 3, 16, 16))
    assert main(["verify", "model.onnx", "--target", "qnn"]) == 0
    out = capsys.readouterr().out
    assert "none on the NPU" in out and "2 Conv" in out


def test_verify_needs_a_compiler_only_if_it_is_asked_for(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    report_of("m.onnx", target="qnn")
    assert main(["verify", "m.onnx"]) == 0
    assert "Not compiled   Qualcomm's compiler is not installed" in capsys.readouterr().out
    for flags, message in [
        (["--target", "qnn"], "pip install onnxruntime-qnn"),
        (["--target", "ethos-u"], "takes .tflite files"),
        (["--target", "onnxruntime", "--device", "57"], "--device is for"),
    ]:
        assert main(["verify", "m.onnx", *flags]) == 2
        assert message in capsys.readouterr().err


def test_the_worker_is_kept_and_replaced_after_a_hang_or_a_death(monkeypatch):
    first = child.call(os.getpid)
    assert child.call(os.getpid) == first != os.getpid()
    with monkeypatch.context() as patch, pytest.raises(child.Crash, match="gave no answer"):
        patch.setattr(child, "SECONDS_ALLOWED", 0.05)
        child.call(time.sleep, 600)
    second = child.call(os.getpid)
    os.kill(second, signal.SIGKILL)
    os.waitid(os.P_PID, second, os.WEXITED | os.WNOWAIT)
    assert child.call(os.getpid) not in (first, second)


def test_a_script_needs_no_guard_and_its_worker_stays_light():
    Path("script.py").write_text(
        "from eightfold.quant import quantize\n"
        "from eightfold.quant.verify.child import call\n"
        "report = quantize('model.onnx', 'x.npy', output='m.onnx', effort='fast').report\n"
        "print(report.runtimes[0].samples > 0)\n"
        'print(call(eval, \'{"onnx", "scipy"} & set(__import__("sys").modules)\'))\n'
    )
    done = subprocess.run(
        [sys.executable, "-X", "dev", "script.py"], capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "set()"] and "ResourceWarning" not in done.stderr


def fault_with(spoil, size=10, samples=16, seed=0):
    """Ours is 20 dB from float, and so is the runtime's, by other errors, before `spoil`."""
    wanted, ours, theirs = np.random.default_rng(seed).normal(size=(3, samples, 1, size))
    triples = zip(wanted, wanted + ours / 10, spoil(wanted + theirs / 10), strict=True)
    return fault_in(ir.val("y", ir.DataType.FLOAT, (1, size)), list(triples))


@pytest.mark.parametrize(("size", "samples"), [(1, 4), (1, 16), (2, 8), (10, 1), (1000, 4)])
def test_errors_of_the_same_size_are_no_fault(size, samples):
    assert not any(fault_with(lambda y: y, size, samples, seed) for seed in range(100))


def test_what_is_a_fault():
    assert "further" in fault_with(lambda y: y + 0.5)
    assert "NaN" in fault_with(lambda y: np.where(y > 2, np.nan, y))
    assert "shape" in fault_with(lambda y: y[..., 1:])
    assert not fault_with(lambda y: np.concatenate([-5 * y[:1], y[1:]])), "one sample is a near tie"


def test_class_numbers_are_judged_by_how_many_change():
    wanted = np.arange(16).reshape(16, 1)
    output = ir.val("y", ir.DataType.INT64, (1,))
    assert fault_in(output, [(y, y, y + 1) for y in wanted])
    assert not fault_in(output, [(y, y, y + (y < 3)) for y in wanted])
