import json
import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from support.commands import EXAMPLES, contents, run_process, tiny_cnn, write_cnn
from support.pictures import write_pictures

QUANTIZE = ("quantize", "model.onnx", "--calib", "images")


@pytest.fixture
def report_of(cli, project):
    def run(*args):
        cli(*args, "--report", "report.json")
        return json.loads((project / "report.json").read_text())

    return run


def test_the_example_keeps_its_accuracy(cli, tmp_path):
    digits, path = EXAMPLES / "digits", tmp_path / "report.json"
    data = ("--calib", digits / "calib", "--eval", digits / "test", "--report", path)
    printed = cli("quantize", EXAMPLES / "digits.onnx", *data, "-o", tmp_path / "a.onnx").out
    report = json.loads(path.read_text())
    assert report["accuracy"]["float_top1"] == 95.5  # what its training script prints
    assert abs(report["accuracy"]["drop"]) <= 1 and report["fidelity"]["kl"] < 0.002
    assert report["float_ops"] == [] and len(report["layers"]) == 7
    assert f"drop {report['accuracy']['drop']:.2f} points" in printed
    assert "mean 78, std 80 (from the model's metadata)" in printed


def test_the_default_output_is_beside_the_model_in_its_format(cli, project):
    cli("convert", "model.onnx", "net.v2.xml")
    before = contents(project)
    cli(*QUANTIZE)
    cli("quantize", "net.v2.xml", "--calib", "images")
    added = {path.name for path in contents(project).keys() - before.keys()}
    assert added == {"model.int8.onnx", "net.v2.int8.xml", "net.v2.int8.bin"}
    assert before.items() <= contents(project).items()


def test_eval_repeats_the_report_from_each_written_file(report_of):
    given = ("--mean", "90,100,110", "--std", "50", "--resize", "letterbox", "--bgr")
    first = report_of(*QUANTIZE, *given, "--eval", "images", "-o", "a.xml", "-o", "a.onnx")
    assert first["scoring"]["also_calibrated_on"] == 40
    assert first["accuracy"]["labelled"] == 40 and first["fidelity"]["sqnr_db"] > 0
    for name in ("a.xml", "a.onnx"):
        again = report_of("eval", "model.onnx", name, "--data", "images")
        assert again["accuracy"] == first["accuracy"]
        assert again["fidelity"]["sqnr_db"] == pytest.approx(first["fidelity"]["sqnr_db"], abs=0.1)
        assert again["preprocessing"] | {"why": 0} == first["preprocessing"] | {"why": 0}


def test_without_eval_the_score_is_on_samples_that_were_not_fitted_to(report_of):
    beyond = report_of(*QUANTIZE, "--limit", "8")
    assert (beyond["scoring"]["on"], beyond["scoring"]["samples"]) == ("beyond limit", 32)
    assert beyond["calibration"]["samples"] == 8 and beyond["accuracy"]["labelled"] == 32
    held = report_of(*QUANTIZE)
    assert held["scoring"]["on"] == "held back"
    assert held["scoring"]["samples"] == held["calibration"]["held_back"] > 0
    alone = report_of("quantize", "model.onnx", "--calib", "images/0/00.png")
    assert alone["scoring"]["on"] == "nothing"
    assert alone["fidelity"]["kl"] is None and alone["accuracy"]["drop_ci95"] is None


@pytest.mark.parametrize(
    "form",
    [
        {"shape": (3, 3, 16, 16)},
        {"shape": (1, 16, 16, 3)},
        {"shape": (1, 1, 16, 16)},
        {"input_type": TensorProto.UINT8, "opening": [("Div", 255)]},
        {"input_type": TensorProto.FLOAT16},
        {"shape": ("n", 3, "h", "w"), "classes": None},
        {"ending": "Softmax"},
    ],
    ids=str,
)
def test_every_form_of_input_is_fed_and_kept(report_of, project, form):
    source = onnx.load(write_cnn(project / "model.onnx", **form)).graph
    report = report_of(*QUANTIZE, "--eval", "images", "--effort", "fast")
    assert report["scoring"]["samples"] == 40 and report["fidelity"]["sqnr_db"] > 25
    written = onnx.load("model.int8.onnx").graph
    assert [value.type for value in written.input] == [value.type for value in source.input]
    assert [value.type for value in written.output] == [value.type for value in source.output]


def test_what_stays_in_float_is_listed(cli, report_of, project):
    write_cnn(project / "model.onnx", middle="Hardmax")
    assert "Hardmax 'middle'" in cli("inspect", "model.onnx").out
    report = report_of(*QUANTIZE, "--keep-float", "hea?")
    assert {"middle", "head"} <= {op["name"] for op in report["float_ops"]}


@pytest.mark.parametrize(("int8_ms", "warned"), [(2.0, True), (0.5, False)])
def test_a_slower_result_draws_a_warning(cli, project, monkeypatch, int8_ms, warned):
    timer = "eightfold.quant.report.timing.time_in_turns"
    monkeypatch.setattr(timer, lambda *_, **__: [[1.0], [int8_ms]])
    printed = cli(*QUANTIZE, "--effort", "fast")
    assert ("slower than float" in printed.err) == warned and "warning" not in printed.out


def test_ranges_change_the_scales(cli, project):
    for method in ("minmax", "entropy"):
        cli(*QUANTIZE, "--effort", "fast", "--ranges", method, "-o", f"{method}.onnx")
    assert (project / "minmax.onnx").read_bytes() != (project / "entropy.onnx").read_bytes()


def test_the_bytes_depend_on_nothing_but_the_model_and_images(tmp_path):
    names = [f"{index % 3}/{index:02}.png" for index in range(40)]
    c_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    runs = [("plain", 1, 1, {}), ("模型 тест é", -1, 2, c_locale), ("third", -1, 3, {})]
    results = []
    for name, order, threads, environment in runs:
        folder = tmp_path / name
        images = write_pictures(folder / "images", names[::order], range(40)[::order])
        model = write_cnn(folder / f"{name}.onnx", layer_name="слой")
        args = ["quantize", model, "--calib", images, "--threads", threads, "--keep-float", "*_b"]
        args += ["-o", folder / f"{name}.int8.onnx", "-o", folder / f"{name}.int8.xml"]
        args += ["--eval", images] if threads == 3 else []
        done = run_process(*args, PYTHONHASHSEED=str(threads), **environment)
        assert done.returncode == 0, done.stderr
        results.append([path.read_bytes() for path in sorted(folder.glob("*.int8.*"))])
    assert len(results[0]) == 3 and results[0] == results[1] == results[2]


def test_resnet50vd_is_small_and_integer_in_both_runtimes(cli, reference_models, shared, tmp_path):
    openvino = pytest.importorskip("openvino")
    for extension in ("xml", "bin"):
        name = f"resnet50vd-flowers.{extension}"
        shutil.copyfile(reference_models / name, tmp_path / f"model.{extension}")
    for image in sorted(shared.glob("flowers102/train/0?0/*"))[::25]:
        shutil.copyfile(image, tmp_path / image.name)
    outputs = ("-o", tmp_path / "model.int8.xml", "-o", tmp_path / "model.int8.onnx")
    cli("quantize", tmp_path / "model.xml", "--calib", tmp_path, "--effort", "fast", *outputs)

    def size(stem):
        return sum((tmp_path / f"{stem}.{end}").stat().st_size for end in ("xml", "bin"))

    assert size("model.int8") <= 0.27 * size("model")

    compiled = openvino.Core().compile_model(tmp_path / "model.int8.xml", "CPU")
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    convolutions = [layer for layer in layers if layer["layerType"].astype(str) == "Convolution"]
    assert len(convolutions) == 55
    assert {layer["runtimePrecision"].astype(str) for layer in convolutions} <= {"u8", "i8"}

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.int8.onnx", options)
    assert session.run(None, {"x": np.zeros((1, 3, 224, 224), np.float32)})[0].shape == (1, 102)
    fused = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (fused["QLinearConv"], fused["Conv"], fused["FusedConv"]) == (55, 0, 0)


def test_wrong_labels_are_called_out_ahead_of_many_skipped_images(cli, project):
    for index in range(50):
        (project / "images" / f"broken{index}.jpg").touch()
    model = tiny_cnn()
    model.graph.initializer[-1].raw_data = np.float32([0, 0, 0, 1e3]).tobytes()  # always class 3
    onnx.save(model, "model.onnx")
    lines = cli(*QUANTIZE, "--eval", "images", "--effort", "fast").err.splitlines()
    warnings = [line for line in lines if line.startswith("warning")]
    assert "25.0%, near chance" in warnings[0] and "broken0.jpg" in "".join(warnings)
    assert len(warnings) == 31 and warnings[-1].endswith("more")
