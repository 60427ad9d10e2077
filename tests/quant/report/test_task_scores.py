"""mAP, mIoU, cosine and error, against pycocotools and plain formulas."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.distance import cdist

from eightfold.quant import evaluate, quantize
from eightfold.quant.cli import main
from eightfold.quant.report.tasks.average_precision import Truth, average_precision, match
from eightfold.quant.report.tasks.score import Paired
from eightfold.runtime import FloatExecutor
from support import damage
from support.detectors import checked_json, write_fixed
from support.float_networks import FloatBuilder
from support.pictures import picture, write_pictures


def scene(random, jitters):
    """Objects, some of them crowds, and for each jitter a detector's noisy boxes for them."""
    count = random.integers(0, 6)
    low = random.uniform(0, 100, (count, 2))
    corners, classes = (
        np.c_[low, low + random.uniform(20, 60, (count, 2))],
        random.integers(0, 3, count),
    )
    is_crowd, copies = random.random(count) < 0.15, np.repeat(np.arange(count), 2)
    kinds = np.where(random.random(2 * count) < 0.8, classes[copies], random.integers(0, 4))
    scores, sides = random.integers(1, 12, 2 * count) / 12, []  # with ties
    boxes = corners[copies]
    for jitter in jitters:
        boxes = boxes + random.normal(0, jitter, boxes.shape)
        sides.append(np.c_[boxes, scores, kinds][np.argsort(-scores, kind="stable")])
    return Truth(corners, classes, is_crowd, is_crowd), *sides


def coco_scores(scenes):
    def entries(image, corners, classes, key, values):
        for box, kind, value in zip(corners.tolist(), classes, values, strict=True):
            bbox = [*box[:2], box[2] - box[0], box[3] - box[1]]
            yield {"image_id": image, "category_id": int(kind), "bbox": bbox, key: value}

    labels, found = COCO(), []
    objects = [
        entry
        for n, (truth, _) in enumerate(scenes)
        for entry in entries(n, truth.corners, truth.classes, "iscrowd", truth.is_crowd)
    ]
    for n, (_, rows) in enumerate(scenes):
        found += entries(n, rows[:, :4], rows[:, 5], "score", rows[:, 4])
    labels.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(scenes))],
        "categories": [{"id": n} for n in range(4)],
        "annotations": [entry | {"id": n, "area": 100} for n, entry in enumerate(objects, 1)],
    }
    labels.createIndex()
    judge = COCOeval(labels, labels.loadRes(found), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    return 100 * judge.stats[:2]


@pytest.mark.parametrize("seed", range(3))
def test_map_equals_pycocotools_s(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random, [2]) for _ in range(30)]
    matches = [match(*pair) for pair in scenes]
    ours = [average_precision(matches).mean, average_precision(matches, overlaps=1).mean]
    assert ours == pytest.approx(coco_scores(scenes), abs=1e-9) and 5 < ours[0] < ours[1]


def test_a_resample_scores_as_its_images_would():
    random = np.random.default_rng(0)
    scenes = [scene(random, [2]) for _ in range(20)]
    weights = np.array([[2] * 12 + [0] * 8])
    ours = average_precision([match(*pair) for pair in scenes]).of(weights).mean()
    twice = [pair for pair in scenes[:12] for _ in range(2)]
    assert ours == pytest.approx(coco_scores(twice)[0], abs=0.5)  # its ties fall otherwise


def test_the_interval_covers_the_drop_of_the_whole_set():
    random = np.random.default_rng(0)
    scenes = [scene(random, [2, 1]) for _ in range(300)]
    matches = [[match(truth, rows) for rows in sides] for truth, *sides in scenes]

    def paired(images):
        return Paired("mAP", tuple(map(average_precision, zip(*images, strict=True))), None)

    whole = paired(matches).drop().points
    draws = ([matches[n] for n in random.integers(0, 300, 25)] for _ in range(40))
    low, high = np.transpose([paired(images).fields({})["drop_ci95"] for images in draws])
    assert np.mean((low <= whole) & (whole <= high)) >= 0.85 and np.median(high - low) < 4 * whole


BOXES = np.array([[8, 8, 24, 24], [32, 8, 60, 30], [8, 40, 30, 60], [40, 40, 60, 60]], float)
OPTIONS = {"explain": False, "threads": 1, "resize": "stretch"}


def detector(path, classes=(0, 1, 2, 2), scores=(0.9, 0.8, 0.7, 0.6), names=None):
    metadata = names and {"stride": "32", "task": "detect", "names": str(dict(enumerate(names)))}
    return write_fixed(path, {"y": np.c_[BOXES, scores, classes][None]}, metadata)


def labelled_folder(root, ids=(0, 1, 2, 2), categories=("ant", "bee", "cat"), count=10):
    images = write_pictures(root / "set", [f"{n}.png" for n in range(count)])
    sizes = np.c_[BOXES[:, :2], BOXES[:, 2:] - BOXES[:, :2]].tolist()
    data = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": 64, "height": 64} for n in range(count)
        ],
        "categories": [{"id": n, "name": name} for n, name in zip(ids, categories, strict=False)],
        "annotations": [
            {"image_id": n, "category_id": kind, "bbox": box}
            for n in range(count)
            for kind, box in zip(ids, sizes, strict=True)
        ],
    }
    (images / "labels.json").write_text(json.dumps(data))
    return images


def test_a_detector_that_loses_a_class(tmp_path):
    hostile = "<b onmouseover=x>"
    data = labelled_folder(tmp_path, categories=("ant", hostile, "cat"))
    worse = detector(tmp_path / "b.onnx", scores=(0.9, 0, 0.7, 0.6))
    report = evaluate(detector(tmp_path / "a.onnx"), worse, data, **OPTIONS)
    written, page = checked_json(report), report.to_html()
    found = written["detection"]
    keys = ("float_map", "int8_map", "int8_map50", "drop", "agreement")
    assert [found[key] for key in keys] == pytest.approx([100, 200 / 3, 200 / 3, 100 / 3, 200 / 3])
    assert [(c["name"], c["int8_score"]) for c in found["classes"]] == [(hostile, 0)]
    assert written["ruined"] and "loses 33.33 points of mAP50-95" in written["verdict"]
    assert "From only 10 samples this says little: the drop may be" in written["verdict"]
    assert (
        set(written["segmentation"].values()) == {None} and "COCO" in written["scoring"]["labels"]
    )
    assert page.count('alt="INT8"') == page.count('alt="labels"') == 4 and hostile not in page


@pytest.mark.parametrize("scores", [(0, 0, 0, 0), (0.09, 0.08, 0.07, 0.06)])
def test_a_detector_that_finds_nothing_is_ruined_whatever_its_map(tmp_path, scores):
    images = write_pictures(tmp_path / "images", ["a.png", "b.png"])
    models = detector(tmp_path / "a.onnx"), detector(tmp_path / "b.onnx", scores=scores)
    report = evaluate(*models, images, **OPTIONS)
    assert "ruined: it finds no objects at all" in str(report) and report.detection.drop is None


@pytest.mark.parametrize(
    ("ids", "classes", "names", "rule"),
    [
        ((3, 7, 40, 40), (0, 1, 2, 2), None, "in the order of their numbers"),
        ((3, 7, 40, 40), (3, 7, 40, 40), None, "by number"),
        ((1, 13, 90, 90), (0, 11, 79, 79), None, "from COCO's ids"),
        ((0, 11, 79, 79), (1, 13, 90, 90), None, "as COCO's ids"),
        ((0, 1, 2, 2), (1, 2, 3, 3), None, "by number, plus 1"),
        ((0, 1, 2, 2), (2, 0, 1, 1), ("Bee", "cat", "ant"), "by name"),
    ],
)
def test_the_labels_classes_become_the_model_s(tmp_path, ids, classes, names, rule):
    model = detector(tmp_path / "a.onnx", classes, names=names)
    found = evaluate(model, model, labelled_folder(tmp_path, ids, count=2), **OPTIONS).detection
    assert (found.numbering, found.float_map) == (rule, pytest.approx(100))
    assert found.drop_ci95[0] < 0 < found.drop_ci95[1]


def test_labels_that_the_float_model_fails_on_hide_no_loss(tmp_path):
    models = (detector(tmp_path / f"{n}.onnx", (7, 7, 7, 7), (0.9, n, n, n)) for n in (0.5, 0))
    report = evaluate(*models, labelled_folder(tmp_path), **OPTIONS)
    assert report.detection.drop == 0 and report.ruined
    assert "does not go by the labels" in " ".join(report.warnings)


def test_a_budget_is_in_map_with_boxes_or_a_task_and_stays_otherwise(tmp_path):
    b = FloatBuilder()
    x = b.layer(b.layer(b.image(size=(8, 8)), 3, 16, 3, then="Relu"), 16, 16, 3, then="Relu")
    cells = np.float32([*np.indices((8, 8))[::-1] * 8 + 4, *np.full((2, 8, 8), 8)])
    scores = b.node("Sigmoid", b.node("Add", b.layer(x, 16, 2), np.float32(-2.5)))
    rows = b.node("Concat", b.node("Add", b.layer(x, 16, 4), cells[None]), scores, axis=1)
    model = b.model(b.reshape(rows, 1, 6, 64))
    layers = [node for node in model.graph if node.op_type == "Conv"]
    layers[0].name, layers[1].name = "before", "damaged"
    model = damage.with_outlier_weights(model, "damaged", feeder="before")
    data = b.samples(20), b.samples(12, seed=1)
    told = quantize(model, *data, effort="fast", max_drop=25, boxes="yolov8").report
    assert told.budget.measure == "points of mAP50-95 against the float model"
    assert told.budget.met and "damaged" in told.budget.float_nodes
    assert told.detection.agreement > 70
    plain = quantize(model, *data, effort="fast", max_drop=1000).report
    assert plain.budget.measure == "percent of relative RMS error"
    assert plain.detection.agreement < 60


def masked_folder(root, mask):
    for folder, image in (
        ("images", picture(0, *mask.shape[::-1])),
        ("masks", Image.fromarray(mask)),
    ):
        (root / folder).mkdir()
        image.save(root / folder / "a.png")
    return root


@pytest.mark.parametrize("form", ["first", "last", "numbers"])
def test_miou_is_over_the_picture_s_own_pixels(tmp_path, form, capsys):
    before, after = np.random.default_rng(0).integers(0, 3, (2, 16, 16))
    after[:10] = before[:10]
    mask = np.uint8(before[4:12].repeat(2, 0).repeat(2, 1))  # a letterbox leaves it the middle
    mask[:, :6], mask[:3] = 255, 1
    forms = {"first": lambda y: np.moveaxis(np.eye(3)[y], 2, 0), "last": lambda y: np.eye(3)[y]}
    models = [
        write_fixed(
            tmp_path / f"{n}.onnx", {"y": forms.get(form, np.array)(y)[None]}, size=(16, 16)
        )
        for n, y in enumerate((before, after))
    ]
    report = evaluate(*models, masked_folder(tmp_path, mask), **OPTIONS | {"resize": "letterbox"})

    def miou(labels, answers):
        labels, answers = labels[labels != 255], answers[labels != 255]
        each = [(labels == n, answers == n) for n in range(3)]
        return 100 * np.mean([(a & b).sum() / (a | b).sum() for a, b in each])

    seen = [y[4:12].repeat(2, 0).repeat(2, 1) for y in (before, after)]
    found = checked_json(report)["segmentation"]
    assert [found[key] for key in ("float_miou", "int8_miou", "agreement")] == pytest.approx(
        [miou(mask, seen[0]), miou(mask, seen[1]), miou(*seen)]
    )
    assert 'alt="labels"' in report.to_html() and "points of mIoU" in str(report)
    flags = ["--task", "segment", "--draw", tmp_path / "out"]
    assert main(["run", *map(str, [models[0], tmp_path / "images", *flags])]) == 0
    assert "%  class 2" in capsys.readouterr().out and (tmp_path / "out/a.drawn.png").exists()


@pytest.mark.parametrize(("foreground", "miou"), [(1, 100), (254, 100), (255, 100), (9, None)])
def test_one_plane_is_the_foreground_however_masks_number_it(tmp_path, foreground, miou):
    is_set = np.tri(16, dtype=bool)
    model = write_fixed(tmp_path / "a.onnx", {"y": (6.0 * is_set - 3)[None, None]}, size=(16, 16))
    report = evaluate(
        model, model, masked_folder(tmp_path, np.uint8(is_set * foreground)), **OPTIONS
    )
    assert report.segmentation.float_miou == miou
    assert ("masks were not used" in " ".join(report.warnings)) is (miou is None)


@pytest.mark.parametrize("form", ["many classes", "numbers as floats"])
def test_maps_whose_shape_or_type_misleads(tmp_path, form):
    mask = 3 * np.tri(16, 12, dtype=np.uint8)
    planes = np.moveaxis(np.eye(21)[mask], 2, 0) if form == "many classes" else 1.0 * mask[None]
    model = write_fixed(tmp_path / "a.onnx", {"y": planes[None]}, size=(16, 12))
    report = evaluate(model, model, masked_folder(tmp_path, mask), task="segment", **OPTIONS)
    assert report.segmentation.float_miou == 100


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_labels_that_were_drawn_on_an_unturned_picture_are_left_out(tmp_path, task):
    data, exif = masked_folder(tmp_path, np.tri(16, 12, dtype=np.uint8)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture(0, 12, 16).save(data / "images/a.png", exif=exif)
    image = {"id": 0, "file_name": "a.png", "width": 12, "height": 16}
    box = {"image_id": 0, "category_id": 0, "bbox": [1, 1, 5, 5]}
    (data / "labels.json").write_text(json.dumps({"images": [image], "annotations": [box]}))
    path, planes = tmp_path / "a.onnx", {"y": np.tri(64)[None, None] - 0.5}
    model = detector(path) if task == "detect" else write_fixed(path, planes)
    report = evaluate(model, model, data, task=task, **OPTIONS)
    assert (report.detection or report.segmentation).labelled is None
    assert "for 12x16 pixels, and upright it has 16x12" in " ".join(report.warnings)


def test_classes_that_a_head_has_no_column_for_do_not_shrink_the_drop(tmp_path):
    table = np.zeros((1, 5, 84))
    table[0, :, 0] = [*(BOXES[0, :2] + BOXES[0, 2:]) / 2, *BOXES[0, 2:] - BOXES[0, :2], 0.9]
    models = [write_fixed(tmp_path / f"{n}.onnx", {"y": n * table}) for n in (1, 0)]
    report = evaluate(*models, labelled_folder(tmp_path, count=2), boxes="yolov8", **OPTIONS)
    assert report.detection.drop == pytest.approx(100)
    assert "no class called 'bee'" in " ".join(report.warnings)


def embedder(then=None):
    b = FloatBuilder()
    x = b.reshape(b.layer(b.image(size=(4, 4)), 3, 4, then="Relu"), 1, 64)
    return b.model(b.activate(b.dense(x, 64, 128), then)), b.samples(40)


def test_an_embedding_gets_a_cosine_and_no_answers_even_with_labels():
    (model, data), (bent, _) = embedder(), embedder("Tanh")
    before, after = (
        np.array([next(iter(runner.run(x).values()))[0] for x in data])
        for runner in map(FloatExecutor, (model, bent))
    )
    labelled = [(x, int(y.argmin())) for x, y in zip(data, before, strict=True)]
    written = checked_json(evaluate(model, bent, labelled, **OPTIONS))
    cosines = 1 - np.diag(cdist(before, after, "cosine"))
    nearest = [cdist(y, y, "cosine").argsort(axis=1)[:, 1:5] for y in (before, after)]
    recall = 100 * np.mean([len({*a} & {*b}) / 4 for a, b in zip(*nearest, strict=True)])
    keys = ("cosine", "lowest_cosine", "neighbour_recall")
    wanted = [cosines.mean(), cosines.min(), recall]
    assert [written["embedding"][key] for key in keys] == pytest.approx(wanted) and recall < 100
    assert written["task"] == "embed" and "answer" not in written["verdict"]
    budget = quantize(model, data, data, effort="fast", task="embed", max_drop=50).report.budget
    assert budget.measure == "points of neighbour recall"


def test_a_regression_s_error_is_in_its_own_units_even_beside_zeros(tmp_path):
    images = write_pictures(tmp_path / "images", ["a.png"])
    zeros, off, tiny = (
        write_fixed(tmp_path / f"{n}.onnx", {"y": [y]})
        for n, y in enumerate(([0.0] * 4, [3.0, -1, 0, 0], [1e-9] * 4))
    )
    written = checked_json(evaluate(zeros, off, images, task="regress", **OPTIONS))
    assert written["regression"] == {"output": "y", "mean_error": 1, "max_error": 3}
    assert "is zero in float" in written["verdict"] and "%" not in written["verdict"]
    assert "0000" not in evaluate(tiny, off, images, task="regress", **OPTIONS).to_dict()["verdict"]


def test_a_pose_head_s_keypoints_count_where_there_is_an_object(tmp_path):
    rows = np.zeros((1, 84, 9)) + np.array([30, 30, 9, 9, 0, 20, 20, 20, 20])
    rows[0, 3, 4] = 0.9
    moved = rows + np.where(np.arange(9) >= 5, 50, 0)
    moved[0, 3, 5:] = [21, 20, 17, 20]
    models = [
        write_fixed(tmp_path / f"{n}.onnx", {"y": y.swapaxes(1, 2)})
        for n, y in enumerate((rows, moved))
    ]
    report = evaluate(*models, write_pictures(tmp_path / "images", ["a.png"]), **OPTIONS)
    assert (report.regression.mean_error, report.regression.max_error) == (1, 3)
    assert report.detection.agreement == pytest.approx(100)


def test_rows_that_the_graph_suppresses_may_be_none_or_in_another_order():
    def model(sign):
        return ir.from_onnx_text(f"""<ir_version: 9, opset_import: ["" : 19]>
            g (float[1, 3, 6] x) => (float[n, 6] y) <
                int64[1] zero = {{0}}, int64[1] four = {{4}}, int64[1] five = {{5}},
                int64[1] last = {{2}}, int64[1] most = {{9}}, float[1] half = {{0.5}},
                int64 two = {{2}}, int64[1] start = {{{0 if sign > 0 else -1}}},
                int64[1] end = {{{99 * sign}}}, int64[1] step = {{{sign}}}> {{
                boxes = Slice(x, zero, four, last)
                column = Slice(x, four, five, last)
                scores = Transpose<perm = [0, 2, 1]>(column)
                kept = NonMaxSuppression(boxes, scores, most, half, half)
                places = Gather<axis = 1>(kept, two)
                table = Squeeze(x, zero)
                rows = Gather(table, places)
                y = Slice(rows, start, end, zero, step) }}""")

    rows = np.float32(np.c_[BOXES[:3], [0.9, 0.8, 0.7], [0, 1, 1]])[None]
    data = [0 * rows] * 4 + [rows] * 2
    report = evaluate(model(1), model(-1), data, explain=False)
    assert (report.detection.head, report.detection.int8_objects) == ("rows", 6)
    assert report.detection.agreement == pytest.approx(100) and not report.ruined


def test_each_image_of_a_fixed_batch_gets_its_own_boxes(tmp_path):
    first, second = (np.c_[BOXES, scores, [0, 1, 2, 2]] for scores in ([0.9] * 4, [0.9, 0, 0, 0]))
    model = write_fixed(tmp_path / "a.onnx", {"y": np.stack([first, second])}, batch=2)
    found = evaluate(model, model, labelled_folder(tmp_path, count=3), **OPTIONS).detection
    assert (found.labelled, found.float_objects) == (3, 9)
