"""Every head gives the same two objects, in the pixels of the picture."""

import re

import numpy as np
import onnx
import openvino as ov
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from onnx.numpy_helper import from_array
from openvino import opset8 as ops
from PIL import Image
from scipy.special import logit

from eightfold.calib.heads import head_of
from eightfold.quant import evaluate, load_model, quantize
from eightfold.quant.cli import main
from eightfold.runtime import ModelError
from support.detectors import CELLS, SIDE, write_fixed
from support.float_networks import FloatBuilder
from support.litert import Net
from support.pictures import picture

# Corners in the input, a score and one of three classes. The last is a copy of the first.
FOUND = np.array([[8, 16, 24, 40, 0.9, 2], [30, 20, 60, 44, 0.6, 1], [9, 16, 24, 40, 0.8, 2]])
LISTED = np.r_[FOUND[:2], np.zeros((18, 6))]
NAMES = {"stride": "32", "task": "detect", "names": "{0: 'ant', 1: 'bee', 2: 'cat'}"}
PLAIN = ["--mean", "0", "--std", "255", "--no-bgr", "--threads", "1"]


def table(rows=84, form="centre", objectness=False, found=FOUND):
    random = np.random.default_rng(0)
    centres = np.resize((CELLS[:, :2] + 0.5) * CELLS[:, 2:], (rows, 2))
    sizes, scores = random.uniform(4, 20, (rows, 2)), random.uniform(0, 1e-3, (rows, 3))
    places = [11, 5, 12][: len(found)]
    centres[places], sizes[places] = (
        (found[:, :2] + found[:, 2:4]) / 2,
        found[:, 2:4] - found[:, :2],
    )
    scores[places, found[:, 5].astype(int)] = found[:, 4]
    if objectness:
        best = scores.max(axis=1, keepdims=True)
        scores = np.c_[best / 0.95, 0.95 * scores / best]
    boxes = np.c_[centres, sizes]
    if form == "corners":
        boxes = np.c_[centres - sizes / 2, centres + sizes / 2]
    if form == "cells":
        boxes = np.c_[centres / CELLS[:, 2:] - CELLS[:, :2], np.log(sizes / CELLS[:, 2:])]
    return np.c_[boxes, scores][None]


def shares(rows):
    return rows / np.where(np.arange(rows.shape[-1]) < 4, SIDE, 1)


def first(rows, *extras):
    """With the columns first, as Ultralytics has them."""
    return np.concatenate([rows, *extras], axis=2).swapaxes(1, 2)


def noise(columns, spread):
    return np.random.default_rng(1).normal(0, spread, (1, 84, columns))


def with_rest(scores):
    return np.concatenate([scores, 1 - scores.sum(axis=2, keepdims=True)], axis=2)


QUERIES, PRIORS = shares(table(20, found=FOUND[:2])), shares(table(100, "corners"))
BACKGROUND_FIRST = np.roll(with_rest(PRIORS[..., 5:]), 1, axis=2)
ENDED = np.r_[
    np.c_[[0, 0], FOUND[:2, [5, 4]], FOUND[:2, :4] / SIDE], [[-1] + [0] * 6], np.zeros((9, 7))
]
ENDED[3] = [0, 1, 0.99, 0, 0, 1, 1]  # what follows the end is not cleared
CENTRED = np.c_[table(20, found=FOUND[:2])[0, np.r_[11, 5, :5, 12:20], :4], LISTED[:15, 4:]]
HEADS = {
    "yolov8": ({"y": first(table())}, {}),
    "yolov8 transposed": ({"y": table()}, {}),
    "yolov8 in shares": ({"y": first(shares(table()))}, {}),
    "yolov8 segment": ({"y": first(table(), noise(8, 0.2)), "p": np.ones((1, 8, 16, 16))}, {}),
    "yolov8 pose": ({"y": first(table(), noise(6, 30))}, {}),
    "yolov8 pose in shares": ({"y": first(shares(table()), abs(noise(6, 0.2)))}, NAMES),
    "yolov5": ({"y": table(252, objectness=True)}, {}),
    "yolov5 in shares, transposed": ({"y": first(shares(table(252, objectness=True)))}, {}),
    "yolox": ({"y": table(form="cells", objectness=True)}, {}),
    "yolox decoded": ({"y": table(objectness=True)}, {}),
    "ssd": ({"scores": BACKGROUND_FIRST, "boxes": PRIORS[..., :4]}, {}),
    "ssd logits": ({"a": PRIORS[..., :4], "b": np.log(BACKGROUND_FIRST) + 3}, {}),
    "ssd DetectionOutput": ({"y": ENDED[None, None]}, {}),
    "detr": ({"logits": np.log(with_rest(QUERIES[..., 4:])) + 5, "boxes": QUERIES[..., :4]}, {}),
    "detr with sigmoids": ({"logits": logit(QUERIES[..., 4:]), "boxes": QUERIES[..., :4]}, {}),
    "detr of Ultralytics": ({"y": QUERIES}, NAMES | {"description": "RT-DETR"}),
    "detr as a list": ({"y": shares(CENTRED)[None]}, {}),
    "rows": ({"y": LISTED[None]}, {}),
    "rows in shares": ({"y": shares(LISTED)}, {}),
    "rows transposed": ({"y": first(LISTED[None])}, {}),
    "rows and more": (
        {"y": np.c_[LISTED, np.ones((20, 9))][None]},
        NAMES | {"end2end": "True"},
    ),
    "rows of YOLOv7": ({"y": np.c_[[0, 0], FOUND[:2, [0, 1, 2, 3, 5, 4]]]}, {}),
    "rows of torchvision": ({"a": FOUND[:2, :4], "b": [2, 1], "c": FOUND[:2, 4]}, {}),
    "rows and labels": ({"dets": FOUND[None, :2, :5], "labels": [[2, 1]]}, {}),
    "rows of TensorFlow": (
        {
            "a": FOUND[None, :, [1, 0, 3, 2]] / SIDE,
            "b": FOUND[None, :, 5],
            "c": FOUND[None, :, 4],
            "d": [2.0],
        },
        {},
    ),
}
# Only the graph that makes them would tell these, and here they are constants.
NEED_THE_FLAG = ("yolox decoded", "detr", "detr with sigmoids", "rows transposed")
NEED_THE_FLAG += ("detr as a list",)
NEED_THE_FLAG += ("rows of YOLOv7", "rows of torchvision", "rows and labels", "rows of TensorFlow")


def printed(capsys, model, image, *flags):
    assert main(["run", str(model), str(image), *PLAIN, *map(str, flags)]) == 0
    lines = re.findall(r"([\d.]+)% +class (\d+).*\[(.*)\]", capsys.readouterr().out)
    rows = [[*map(float, box.split(",")), float(score) / 100, int(n)] for score, n, box in lines]
    return np.reshape(rows, (-1, 6))


@pytest.fixture
def image(tmp_path):
    picture(0, 128, 96).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("name", HEADS)
def test_a_head_is_found_and_decoded(name, image, tmp_path, capsys):
    model, given = write_fixed(tmp_path / "m.onnx", *HEADS[name]), ["--boxes", name.split()[0]]
    wanted = (FOUND[:2] - [0, 8, 0, 8, 0, 0]) * [2, 2, 2, 2, 1, 1]
    for flags in [given] if name in NEED_THE_FLAG else [given, []]:
        found = printed(capsys, model, image, "--resize", "letterbox", *flags)
        np.testing.assert_allclose(found, wanted, atol=0.005)


def test_real_heads_are_named_without_running(shared):
    files = ("modern/yolox_nano.onnx", "wild/version-RFB-320.onnx", "wild/rapid_orientation.onnx")
    assert [head_of(load_model(shared / file)) for file in files] == ["yolox", "ssd", None]


@pytest.mark.parametrize(
    ("outputs", "ending"),
    [
        ("float[1,20,3] logits, float[1,20,4] boxes", ""),
        ("float[1,20,7] y", "p = Sigmoid(logits) y = Concat<axis=2>(boxes, p)"),
        (
            "float[1,20,6] y",
            """p = Sigmoid(logits) best, kind = TopK(p, one) number = Cast<to=1>(kind)
            y = Concat<axis=2>(boxes, best, number)""",
        ),
    ],
)
def test_each_export_of_rt_detr_gives_the_same_boxes(outputs, ending, image, tmp_path, capsys):
    """Its TopK picks queries, and the layers after that refine their boxes."""
    queries = np.c_[logit(QUERIES[0, :, :4]), logit(QUERIES[0, :, 4:])]
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        detr (float[1,3,{SIDE},{SIDE}] image) => ({outputs})
        <int64[1] count = {{20}}, int64[1] one = {{1}}, int64[2] flat = {{1, -1}},
         float[1] zero = {{0}}> {{
            pixels = Reshape(image, flat) even = Mul(pixels, zero) top, at = TopK(even, count)
            picked = Gather(queries, at) logits = MatMul(picked, to_scores)
            moved = MatMul(picked, to_boxes) refined = Sigmoid(moved)
            boxes = Concat<axis=0>(refined) {ending}
        }}""")
    arrays = {"queries": queries, "to_boxes": np.eye(7)[:, :4], "to_scores": np.eye(7)[:, 4:]}
    model.graph.initializer.extend(from_array(np.float32(x), name) for name, x in arrays.items())
    onnx.helper.set_model_props(model, NAMES | {"head": "RTDETRDecoder"})
    onnx.save(model, path := tmp_path / "m.onnx")
    wanted = FOUND[:2] * [2, 1.5, 2, 1.5, 1, 1]
    np.testing.assert_allclose(printed(capsys, path, image), wanted, atol=0.005)
    assert evaluate(path, path, image, explain=False).detection.head == "detr"


def test_detections_in_another_order_are_no_loss(image, tmp_path):
    rows = np.r_[FOUND[:2], np.tile([1, 1, 9, 9, 0.001, 0], (18, 1))]
    models = [write_fixed(tmp_path / f"{n}.onnx", {"y": np.roll(rows, n, 0)[None]}) for n in (0, 2)]
    report = evaluate(*models, image, explain=False)
    assert report.detection.agreement == 100 and not report.ruined


@pytest.mark.parametrize(
    ("score", "task", "remedies"),
    [(0.9, None, ["--task detect"]), (0.9, "detect", []), (0.1, "detect", ["samples that show"])],
)
def test_a_budget_on_rows_says_that_it_is_not_on_map(score, task, remedies, image):
    b, rows = FloatBuilder(), np.tile(np.float32([8, 16, 24, 40, score, 2]), (1, 20, 1))
    nothing = b.node("Mul", b.layer(b.image(size=(4, 5)), 3, 6), np.float32(0))
    model = b.model(b.node("Add", b.reshape(nothing, 1, 20, 6), rows))
    model.metadata_props.update(NAMES | {"end2end": "True"})
    picture(1, 128, 96).save(image.with_stem("b"))
    data = image.parent
    report = quantize(model, data, data, task=task, effort="fast", max_drop=1000).report
    said = re.findall(r"To bound mAP, pass (--task detect|samples that show)", str(report.warnings))
    assert said == remedies


def test_run_names_classes_and_draws(image, tmp_path, capsys):
    model = write_fixed(tmp_path / "m.onnx", {"y": first(table())}, NAMES)
    flags = ["--resize", "stretch", "--draw", tmp_path / "out", "--min-score", 0.7]
    assert main(["run", *map(str, [model, image, image, *flags])]) == 0
    out = capsys.readouterr().out
    assert "90.00%  class 2  cat  [16.0, 24.0, 48.0, 60.0]" in out and "bee" not in out
    for name in ("a.drawn.png", "a-2.drawn.png"):
        changed = (np.array(Image.open(tmp_path / "out" / name)) != Image.open(image)).any(axis=2)
        assert changed[24:61, 16].all() and changed[60, 16:49].all() and not changed[62:].any()


def test_a_head_that_does_not_fit_is_refused_or_named(image, tmp_path):
    offsets = np.concatenate([noise(4, 1), table()[..., 4:]], axis=2)
    model = write_fixed(tmp_path / "m.onnx", {"boxes": offsets[..., :4], "y": offsets[..., 4:]})
    report = evaluate(model, model, image, explain=False)
    assert report.detection is None and "offsets from anchors" in " ".join(report.warnings)
    assert "'object scores'" in report.to_dict()["verdict"]
    for call in (evaluate, lambda _, *given, **options: quantize(*given, **options)):
        with pytest.raises(ModelError, match=r"--boxes rows does not fit.*'boxes' 1x84x4"):
            call(model, model, image, boxes="rows")
    with pytest.raises(ValueError, match="Use one of yolov5"):
        evaluate(model, model, image, boxes="yolo")


def pixels(image):
    return np.float32(Image.open(image).resize((16, 16), Image.Resampling.BILINEAR))[None] / 255


def assert_same_boxes(found, corners, scores, classes):
    order = np.argsort(-scores, kind="stable")
    wanted = np.c_[corners.clip(0, 1) * [128, 96, 128, 96], scores, classes][order]
    assert len(found) >= 5
    np.testing.assert_allclose(found[:, :4], wanted[:, :4], atol=0.06)
    np.testing.assert_allclose(found[:, 4:], wanted[:, 4:], atol=1e-4)


@pytest.mark.parametrize("is_regular", [False, True])
def test_tflite_s_detection_operator_equals_litert_s(is_regular, image, tmp_path, capsys):
    net, random = Net(), np.random.default_rng(0)
    x = net.op("RESHAPE", net.input((1, 16, 16, 3)), [1, 768])

    def dense(columns):
        weights = np.float32(random.normal(0, 0.06, (30 * columns, 768)))
        return net.op("RESHAPE", net.op("FULLY_CONNECTED", x, weights, -1), [1, 30, columns])

    anchors = np.float32(random.uniform([0.2, 0.2, 0.2, 0.3], [0.8, 0.8, 0.4, 0.6], (30, 4)))
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3, "use_regular_nms": is_regular}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [net.tensor(name=f"out{index}") for index in range(4)]
    operands = dense(4), net.op("LOGISTIC", dense(3)), anchors
    custom = bytes(flexbuffers.Dumps(options))
    net.op("TFLite_Detection_PostProcess", *operands, out=outputs, custom=custom)
    path = net.save(tmp_path / "ssd.tflite", *outputs)
    oracle = Interpreter(str(path))
    oracle.allocate_tensors()
    oracle.set_tensor(oracle.get_input_details()[0]["index"], pixels(image))
    oracle.invoke()
    boxes, classes, scores, count = (
        oracle.get_tensor(output["index"])[0] for output in oracle.get_output_details()
    )
    filled = slice(int(count))
    found = printed(capsys, path, image)
    assert_same_boxes(found, boxes[filled, [1, 0, 3, 2]], scores[filled], classes[filled])


@pytest.mark.parametrize("form", ["CENTER_SIZE", "CORNER"])
def test_detection_output_equals_openvino_s(form, image, tmp_path, capsys):
    random, x = np.random.default_rng(0), ops.parameter([1, 3, 16, 16], name="x")

    def conv(channels):
        weights = np.float32(random.normal(0, 0.1, (channels, 3, 8, 4)))
        return ops.convolution(x, weights, [8, 4], [0, 0], [0, 0], [1, 1])

    def size(value):
        return ops.strided_slice(ops.shape_of(value), [2], [4], [1], [0], [0])

    offsets, variance = conv(4 * 6), [0.1, 0.1, 0.2, 0.2]
    plain = {"min_size": [5.0], "max_size": [9.0], "aspect_ratio": [2.0], "flip": True}
    clustered = {"width": [4.0, 9.0], "height": [7.0, 5.0], "clip": True}
    priors = [
        ops.unsqueeze(make(size(offsets), size(x), said | {"offset": 0.5, "variance": variance}), 0)
        for make, said in ((ops.prior_box, plain), (ops.prior_box_clustered, clustered))
    ]
    scores = ops.softmax(ops.reshape(conv(3 * 6), [1, -1, 3], False), 2)
    flat = [ops.reshape(value, [1, -1], False) for value in (offsets, scores)]
    said = {"keep_top_k": [12], "nms_threshold": 0.3, "confidence_threshold": 0.3}
    said |= {"normalized": True, "code_type": f"caffe.PriorBoxParameter.{form}"}
    model = ov.Model([ops.detection_output(*flat, ops.concat(priors, 2), said)], [x])
    ov.save_model(model, tmp_path / "ssd.xml", compress_to_fp16=False)
    oracle = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    rows = oracle(pixels(image).transpose(0, 3, 1, 2))[0][0, 0]
    rows = rows[np.cumprod(rows[:, 0] >= 0) > 0]
    found = printed(capsys, tmp_path / "ssd.xml", image)
    assert_same_boxes(found, rows[:, 3:], rows[:, 2], rows[:, 1])
    report = quantize(tmp_path / "ssd.xml", image, image, mean=0, std=255, effort="fast").report
    assert report.detection.head == "ssd" and report.detection.agreement > 50


def test_a_named_head_is_fed_as_its_family_is_by_every_command(image, tmp_path):
    b = FloatBuilder()
    planes = b.node("Sigmoid", b.layer(b.image(size=(8, 8)), 3, 8))
    model = b.model(b.reshape(planes, 1, 8, 64))
    reports = [
        evaluate(model, model, image, boxes="yolov5", explain=False),
        quantize(model, image, boxes="yolov5", effort="fast", explain=False).report,
    ]
    for fed in (report.to_dict()["preprocessing"] for report in reports):
        assert (fed["std"], fed["resize"], fed["pad_value"]) == ([255] * 3, "letterbox", 114)
