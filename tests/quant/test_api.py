import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import TensorProto, helper
from scipy import special, stats

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import ModelError, Session
from support.commands import contents, tiny_cnn, write_cnn

SAMPLES = np.random.default_rng(0).normal(size=(30, 1, 3, 16, 16)).astype(np.float32)


def test_the_report_describes_the_saved_file(tmp_path):
    source = write_cnn(tmp_path / "model.onnx")
    before = contents(tmp_path)
    labels = np.arange(10) % 4
    result = quantize(source, calib=iter(SAMPLES[:20]), eval=zip(SAMPLES[20:], labels, strict=True))
    assert contents(tmp_path) == before
    result.save(tmp_path / "a.xml")

    oracle = onnxruntime.InferenceSession(source)
    session = Session(load_model(tmp_path / "a.xml"), threads=1)
    wanted = np.array([oracle.run(None, {"x": x})[0][0] for x in SAMPLES[20:]], np.float64)
    got = np.array([session.run({"x": x})["y"][0] for x in SAMPLES[20:]], np.float64)
    report = result.report.to_dict()
    kl = stats.entropy(special.softmax(wanted, 1), special.softmax(got, 1), axis=1).mean()
    assert report["fidelity"]["kl"] == pytest.approx(kl, rel=0.01)
    assert report["accuracy"]["int8_top1"] == pytest.approx(100 * np.mean(got.argmax(1) == labels))
    assert report["preprocessing"] == {"kind": "arrays"}
    assert "eightfold.preprocessing" not in result.model.metadata_props
    assert f"KL {report['fidelity']['kl']:.3g}" in str(result.report)
    with pytest.raises(ModelError, match="would overwrite"):
        result.save(source)


def test_an_argument_of_the_wrong_kind_is_told_what_to_be(tmp_path):
    source = write_cnn(tmp_path / "model.onnx")
    result = quantize(source, SAMPLES, effort="fast")
    with pytest.raises(TypeError, match=r"ModelProto\. Pass its path"):
        quantize(tiny_cnn(), SAMPLES)
    with pytest.raises(TypeError, match="names in a file"):
        quantize(source, SAMPLES, classes=["a", "b", "c", "d"])
    with pytest.raises(TypeError, match="call save on the result"):
        save_model(result, tmp_path / "a.onnx")
    with pytest.raises(TypeError, match=r"dict of arrays, with the keys \['x'\]"):
        Session(result.model).run(SAMPLES[0])


def test_a_loaded_model_is_not_changed(tmp_path):
    model = load_model(write_cnn(tmp_path / "model.onnx"))
    before = ir.to_proto(model)
    quantize(model, SAMPLES, mean=0, std=1, effort="fast")
    assert ir.to_proto(model) == before


def test_a_stream_is_calibrated_on_up_to_the_limit_and_scored_beyond():
    report = quantize(ir.from_proto(tiny_cnn()), iter(SAMPLES), limit=12, effort="fast").report
    assert (report.calibration.samples, report.scoring.samples) == (12, 18)


def test_samples_of_three_sizes_give_a_model_for_a_fourth():
    source = tiny_cnn(("n", 3, "h", "w"), classes=None)
    samples = [x[..., :size, :size] for x, size in zip(SAMPLES, [8, 12, 16] * 10, strict=True)]
    result = quantize(ir.from_proto(source), samples)
    feed = {"x": np.concatenate(SAMPLES[:2])[..., :9, :14].copy()}
    (wanted,) = onnxruntime.InferenceSession(source.SerializeToString()).run(None, feed)
    got = Session(result.model).run(feed)["y"]
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_inputs_of_unlike_ranges_and_an_integer_one():
    model = tiny_cnn(classes=None)
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("large", TensorProto.FLOAT, (1, 3, 16, 16)))
    graph.input.append(helper.make_tensor_value_info("index", TensorProto.INT64, (1,)))
    graph.node.append(helper.make_node("Conv", ["large", "conv_a.0"], ["features"]))
    graph.node.append(helper.make_node("Gather", ["features", "index"], ["z"], axis=1))
    graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, (1, 1, 14, 14)))
    random = np.random.default_rng(0)
    small, large = random.random((2, 30, 3, 16, 16))
    data = {"index": random.integers(8, size=30), "large": 1000 * large, "x": small}
    result = quantize(ir.from_proto(model), data, limit=20)
    assert [output.name for output in result.report.outputs if output.sqnr_db > 25] == ["y", "z"]
    assert result.model.graph.inputs[2].dtype == ir.DataType.INT64


@pytest.mark.parametrize(
    "wrong", [{"effort": "max"}, {"ranges": "kl"}, {"resize": "fit"}, {"limit": 0}]
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        quantize(ir.from_proto(tiny_cnn()), SAMPLES, **wrong)


def test_each_branch_of_a_final_concat_is_scored():
    model = tiny_cnn(classes=None)
    graph = model.graph
    graph.initializer.append(helper.make_tensor("size", TensorProto.FLOAT, [], [640]))
    graph.node.append(helper.make_node("Mul", ["y", "size"], ["boxes"]))
    graph.node.append(helper.make_node("Sigmoid", ["y"], ["scores"]))
    graph.node.append(helper.make_node("Concat", ["boxes", "scores"], ["all"], axis=1))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("all", 1, (1, 16, 16, 16)))
    result = quantize(ir.from_proto(model), SAMPLES[1:], eval=SAMPLES[0], effort="fast")

    feed = {"x": SAMPLES[0]}
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0][:, 8:]
    got = Session(result.model).run(feed)["all"][:, 8:]
    _, boxes, scores = result.report.outputs
    assert (boxes.name, boxes.kind, scores.kind) == ("all, branch boxes", "values", "mask")
    ratio = np.linalg.norm(wanted) / np.linalg.norm(wanted - got)
    assert scores.sqnr_db == pytest.approx(20 * np.log10(ratio), abs=0.01)
