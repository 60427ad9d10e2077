import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import softmax

from eightfold import calib
from eightfold.datasets import flowers, resizing
from eightfold.quant.cli import flags
from eightfold.quant.pipeline.job import Job
from eightfold.runtime import Session, floats
from support.commands import EXAMPLES, command_line, contents, tiny_cnn, write_cnn
from support.onnx_text import saved, text_model
from support.pictures import picture

QUANTIZE = ("quantize", "model.onnx", "--calib", "images", "--effort", "fast")


def shares(printed):
    found = re.findall(r"([\d.]+)%  class (\d+)", printed)
    return [float(share) / 100 for share, _ in sorted(found, key=lambda pair: int(pair[1]))]


def test_run_uses_the_preprocessing_that_was_stored(cli, project):
    cli(*QUANTIZE, "--mean", "10,90,200", "--std", "70", "--resize", "stretch", "-o", "a.xml")
    picture(1, 16, 16).save("one.png")
    (project / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    batch = ((np.asarray(picture(1, 16, 16)) - (10, 90, 200)) / 70).transpose(2, 0, 1)[None]
    np.save("one.npy", batch)
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": np.float32(batch)})

    printed = cli("run", "a.xml", "one.png", "--classes", "names.txt")
    np.testing.assert_allclose(shares(printed.out), softmax(logits[0]), atol=0.02)
    assert "class 2  cat" in printed.out and "mean 10,90,200, std 70 (stored" in printed.err
    assert shares(cli("run", "a.xml", "one.npy").out) == shares(printed.out)


def test_run_prints_each_member_of_a_fixed_batch_once(cli, project):
    alone = cli("run", "model.onnx", "images/1").out
    write_cnn(project / "model.onnx", shape=(3, 3, 16, 16))
    assert cli("run", "model.onnx", "images/1").out == alone


def test_open_sizes_stay_open(cli, project):
    write_cnn(project / "model.onnx", shape=("n", 3, "h", "w"), classes=None)
    assert "--input-shape" in cli("bench", "model.onnx", status=2).err
    cli(*QUANTIZE, "--input-shape", "x=1,3,12,20")
    np.save("other.npy", np.zeros((1, 3, 7, 9)))
    printed = cli("run", "model.int8.onnx", "images/0/00.png", "other.npy").out
    assert "y: 1x8x12x20" in printed and "y: 1x8x7x9" in printed
    assert re.search(r"(?s)1x3x12x20.*median \d", cli("bench", "model.int8.onnx").out)


def test_inspect(cli):
    printed = cli("inspect", EXAMPLES / "digits.onnx").out
    for fact in ("image: 1x1x32x32, float32", "logits: 1x10", "6 Conv", "Stays in float nothing"):
        assert fact in printed


def test_convert_folds_batchnorm_and_keeps_the_answers(cli, tmp_path):
    cli("convert", EXAMPLES / "digits.onnx", tmp_path / "a.xml")
    cli("convert", tmp_path / "a.xml", tmp_path / "a.onnx")
    assert "BatchNormalization" not in {
        n.op_type for n in onnx.load(tmp_path / "a.onnx").graph.node
    }
    feed = {"image": np.random.default_rng(0).normal(size=(1, 1, 32, 32)).astype(np.float32)}
    wanted, got = (
        onnxruntime.InferenceSession(path).run(None, feed)
        for path in (EXAMPLES / "digits.onnx", tmp_path / "a.onnx")
    )
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_convert_keeps_a_quantized_model_as_it_is(cli, project):
    cli(*QUANTIZE)
    cli("convert", "model.int8.onnx", "a.xml")
    assert "quantized" in cli("inspect", "a.xml").out
    assert cli("run", "a.xml", "images").out == cli("run", "model.int8.onnx", "images").out


def test_help_imports_nothing_heavy():
    command = command_line("quantize", "--help")
    done = subprocess.run([sys.executable, "-Ximporttime", *command[1:]], capture_output=True)
    assert b"--calib" in done.stdout and b"argparse" in done.stderr
    assert not re.search(rb"numpy|onnx|PIL|scipy", done.stderr)


def test_the_parsers_choices_are_the_real_ones():
    assert tuple(calib.RANGE_METHODS) == flags.RANGE_METHODS
    assert resizing.RESIZE_METHODS == flags.RESIZE_METHODS
    assert resizing.INTERPOLATIONS == flags.INTERPOLATIONS
    assert tuple(flowers.SPLITS) == flags.SPLITS


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes")
def test_a_closed_pipe_ends_quietly(project):
    reader, writer = os.pipe()
    os.close(reader)
    command = command_line("inspect", "model.onnx")
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_while_scoring_leaves_nothing(cli, project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("eightfold.quant.report.scorer.Scorer.compare", interrupt)
    before = contents(project)
    assert "interrupted" in cli(*QUANTIZE, "-o", "a.xml", status=130).err
    assert contents(project) == before


def test_a_signal_that_a_library_swallows_still_leaves_nothing(cli, project, monkeypatch):
    def swallowing(*arguments, run=Job.run):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        return run(*arguments)

    before = contents(project)
    with monkeypatch.context() as patch:
        patch.setattr(Job, "run", swallowing)
        assert "interrupted" in cli(*QUANTIZE, "-o", "a.xml", status=143).err
    assert contents(project) == before
    cli(*QUANTIZE, "-o", "a.xml")


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"eightfold {version('eightfold')}\n"


def test_only_our_own_header_is_replaced(cli, project):
    cli(*QUANTIZE, "-o", "net.c")
    cli(*QUANTIZE, "-o", "net.c")
    (project / "net.h").write_text("int connect(void);")
    before = contents(project)
    for command in [(*QUANTIZE, "-o", "net.c"), ("convert", "model.onnx", "net.c")]:
        assert "net.h, which eightfold did not write" in cli(*command, status=2).err
    assert contents(project) == before


@pytest.mark.parametrize("output", ["a.onnx", "a.xml", "a.tflite", "a.c"])
def test_class_names_are_stored_in_every_format(cli, project, output):
    (project / "names.txt").write_text("ant\nbee\ncrane fly\ndragonfly\n")
    cli(*QUANTIZE, "--classes", "names.txt", "-o", output)
    assert "crane_fly" in cli("run", output, "images/0/00.png").out


def test_eval_names_the_inputs_of_unrelated_models(cli, project):
    cli(*QUANTIZE, "-o", "a.onnx")
    error = cli("eval", EXAMPLES / "digits.onnx", "a.onnx", "--data", "images", status=2).err
    assert re.search(r"digits.onnx takes .x1x32x32, and a.onnx takes .x3x16x16", error)


def with_integer_boundary(model, scale, zero_point):
    """As TFLite's converter leaves a model: int8 in, and probabilities out in steps of 1/256."""
    graph = model.graph
    constants = {"s": np.float32(scale), "z": np.int8(zero_point)}
    constants |= {"ys": np.float32(1 / 256), "yz": np.int8(-128)}
    graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
    graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", ["in", "s", "z"], ["x"]))
    graph.node.append(onnx.helper.make_node("QuantizeLinear", ["y", "ys", "yz"], ["out"]))
    for value, name in ((graph.input[0], "in"), (graph.output[0], "out")):
        value.name, value.type.tensor_type.elem_type = name, onnx.TensorProto.INT8
    return model


def test_a_model_with_integer_inputs_and_outputs_is_fed_and_read_as_real_values(cli, project):
    form = {"ending": "Softmax", "classes": 1000}
    write_cnn(project / "model.onnx", **form)
    onnx.save(with_integer_boundary(tiny_cnn(**form), 1 / 255, -128), "int8.onnx")
    wanted = cli("run", "model.onnx", "images/0/00.png", "--std", "255").out
    for given in ((), ("--std", "255")):
        got = cli("run", "int8.onnx", "images/0/00.png", *given).out
        assert max(shares(got)) == pytest.approx(max(shares(wanted)), abs=1 / 500)

    pixels = np.asarray(picture(0, 16, 16), np.float32).transpose(2, 0, 1)[None]
    np.save("one.npy", pixels / 255)
    (exact,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": pixels / 255})
    ratio = np.linalg.norm(exact) / np.linalg.norm(exact - np.rint(exact * 256) / 256)
    printed = cli("eval", "model.onnx", "int8.onnx", "--data", "one.npy").out
    assert f"SQNR {20 * np.log10(ratio):.1f} dB" in printed


@pytest.mark.parametrize(("expected", "status"), [([0, 2], 0), ([-1, 2], 1)])
def test_run_checks_an_operator_test(cli, tmp_path, expected, status):
    given, wanted = (
        [{"data": data, "dims": [2], "type": "float32"}] for data in ([-1, 2], expected)
    )
    cases = [{"name": "pair", "inputs": given, "outputs": wanted}]
    (tmp_path / "a.jsonc").write_text(
        json.dumps([{"name": "a", "operator": "Relu", "cases": cases}])
    )
    printed = cli("run", tmp_path / "a.jsonc", status=status).out
    assert "pair" in printed and f"{1 - status} of 1 cases match" in printed


def test_run_takes_flags_between_its_arguments_and_needs_an_input(cli, project):
    assert "class" in cli("run", "model.onnx", "--threads", "1", "images/0/00.png").out
    assert "nothing to run" in cli("run", "model.onnx", status=2).err


def test_bench_gives_the_throughput_of_a_batch_if_the_model_takes_one(cli, project):
    for batch, sizes in ("n", ["1", "8"]), (1, ["1"]), (3, ["3"]):
        write_cnn(project / "model.onnx", shape=(batch, 3, 16, 16))
        printed = cli("bench", "model.onnx").out
        assert re.findall(r"[\d.,]+ samples a second at batch (\d)", printed) == sizes


@pytest.mark.parametrize("command", ["bench", "verify"])
def test_noise_is_held_to_the_limit_on_a_tensor(command, cli, project, monkeypatch):
    write_cnn(project / "model.onnx", shape=(1, 3, "h", "w"))
    monkeypatch.setattr("eightfold.quant.formats.common.limits.MAX_TENSOR_BYTES", 10**5)
    printed = cli(command, "model.onnx", "--input-shape", "1,3,400,400", status=2).err
    assert "over the limit of 100,000" in printed


def test_bench_lists_the_layers(cli, project):
    cli(*QUANTIZE)
    printed = cli("bench", "model.int8.onnx", "--layers").out
    assert re.search(r"direct +[\d.]+ +[\d.]+% +[\d.]+ +[\d.]+ +\d+%", printed)
    assert re.search(r"Total +[\d.]+ +100.0%", printed)


@pytest.mark.parametrize(("weight", "warns"), [(127, True), (64, False)])
def test_convert_warns_of_another_tools_weights_that_saturate(weight, warns, cli, project):
    body = "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) k = DequantizeLinear(w, s) "
    weights = np.full((2, 4, 1, 1), weight, np.int8)
    saved(text_model(f"{body} y = Conv(d, k)", s=0.1, w=weights), project)
    assert ("may saturate in openvino" in cli("convert", "source.onnx", "m.xml").err) == warns
    assert not cli("convert", "source.onnx", "m.e8").err


def test_a_file_converts_through_ir_though_its_layers_are_named_as_their_tensors(cli, project):
    body = "a = Conv(x, v, b) r = Relu(a) c = Conv(r, w, b) y = LeakyRelu(c)"
    proto = text_model(body, "float[1,3,8,8]", v=(4, 3, 1, 1), w=(4, 4, 1, 1), b=(4,))
    saved(proto, project)
    cli("quantize", "source.onnx", "--calib", "images", "--effort", "fast", "-o", "m.xml")
    cli("convert", "m.xml", "m.tflite")


def exhausted(*_, **__):
    raise MemoryError


@pytest.mark.parametrize(
    ("command", "stage", "advice"),
    [
        (QUANTIZE[:4], "quantize", "a smaller input size, fewer --threads, --effort fast, or a"),
        (QUANTIZE, "quantize", "a smaller input size, fewer --threads, or a"),
        (("bench", "model.onnx"), "bench", "a smaller input size, fewer --threads, or a"),
        (("convert", "model.onnx", "m.e8"), "convert", "a smaller input size, or a"),
    ],
)
def test_lack_of_memory_suggests_only_flags_that_can_help(
    command, stage, advice, cli, project, monkeypatch
):
    monkeypatch.setattr(f"eightfold.quant.cli.{stage}.main", exhausted)
    threads = () if stage == "convert" else ("--threads", "2")
    assert f"out of memory. Try {advice} machine" in cli(*command, *threads, status=2).err


def test_lack_of_memory_is_not_blamed_on_an_operator(cli, project, monkeypatch):
    monkeypatch.setitem(floats.RULES, "Conv", exhausted)
    assert "out of memory" in cli("convert", "model.onnx", "m.e8", status=2).err


def test_bench_gives_no_roofline_where_no_layer_has_a_share_of_it(cli, project):
    printed = cli("bench", "model.onnx", "--layers").out
    assert "Total" in printed and "The roofline is" not in printed


def test_bench_keeps_its_figures_if_a_batch_does_not_fit_in_memory(cli, project, monkeypatch):
    run = Session.run

    def run_only_one(session, inputs):
        return run(session, inputs) if all(len(a) == 1 for a in inputs.values()) else exhausted()

    write_cnn(project / "model.onnx", shape=("n", 3, 16, 16))
    monkeypatch.setattr(Session, "run", run_only_one)
    printed = cli("bench", "model.onnx").out
    assert "at batch 1" in printed and "batch 8 fails: out of memory" in printed


def test_an_input_shape_past_the_limit_is_refused_before_any_image_is_made(
    cli, project, monkeypatch
):
    write_cnn(project / "model.onnx", shape=("n", 3, "h", "w"))
    monkeypatch.setattr("eightfold.quant.formats.common.limits.MAX_TENSOR_BYTES", 10**5)
    monkeypatch.setattr("eightfold.datasets.preprocessing.Preprocessing.load", exhausted)
    printed = cli(*QUANTIZE, "--input-shape", "1,3,400,400", status=2).err
    assert "--input-shape is too large" in printed


def test_a_thread_that_cannot_start_is_an_error_with_advice(cli, project, monkeypatch):
    def refused(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refused)
    assert "Try fewer --threads" in cli(*QUANTIZE, "--threads", "2", status=2).err
