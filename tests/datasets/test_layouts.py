"""Data sets as people keep them: splits, wrapping folders, boxes and masks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from eightfold.datasets import DataError
from eightfold.datasets.classes import Classes
from eightfold.datasets.masks import class_colours, read_mask
from eightfold.datasets.splits import TO_CALIBRATE, TO_SCORE
from support.feeding import feeder
from support.pictures import write_pictures

DETECTOR = replace(feeder(), task="detect")
BOX = "1 0.5 0.5 0.5 0.2\n"
CORNERS = [[6, 8, 18, 12]]  # of BOX, in a picture of 24 by 20


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def names_in(dataset, root):
    return [Path(item.name).resolve().relative_to(root).as_posix() for item in dataset.items]


def objects_in(source, **options):
    return [sample.origin.objects for sample in DETECTOR.open(source, **options)]


@pytest.mark.parametrize("wrapper", ["", "download/pets/"])
@pytest.mark.parametrize(
    ("train", "val"), [("train", "val"), ("seg_train", "Testing"), ("TrainImages", "holdout")]
)
def test_splits_are_not_classes(tmp_path, wrapper, train, val):
    write_pictures(tmp_path, [f"{wrapper}{s}/{c}/a.png" for s in (train, val) for c in "01"])
    for wanted, split in ((TO_CALIBRATE, train), (TO_SCORE, val)):
        dataset = feeder(Classes(2)).open(tmp_path, wanted)
        assert names_in(dataset, tmp_path) == [f"{wrapper}{split}/{c}/a.png" for c in "01"]
        assert [sample.label for sample in dataset] == [0, 1] and not dataset.warnings


def test_a_split_that_was_asked_for_must_be_there(tmp_path):
    write_pictures(tmp_path, ["train/a.png", "val/b.png"])
    assert names_in(feeder().open(tmp_path, "train"), tmp_path) == ["train/a.png"]
    with pytest.raises(DataError, match=r"no split 'test'. Choose one of train, val"):
        feeder().open(tmp_path, "test")


@pytest.mark.parametrize(
    "folders",
    [("car", "train"), ("mask", "no_mask"), ("a", "b", "bullet train", "c", "test tube")],
)
def test_classes_may_be_named_like_splits_and_masks(tmp_path, folders):
    write_pictures(tmp_path, [f"{folder}/a.png" for folder in folders])
    assert [s.label for s in feeder(Classes(len(folders))).open(tmp_path)] == [*range(len(folders))]


@pytest.mark.parametrize("wrapper", ["pets", "1", "a/b"])
def test_wrapping_folders_keep_the_labels(tmp_path, wrapper):
    write_pictures(tmp_path, [f"{wrapper}/{kind}/a.png" for kind in ("cat", "dog")])
    classes = Classes(2, ("dog", "cat"), Path("classes.txt"))
    assert [sample.label for sample in feeder(classes).open(tmp_path)] == [1, 0]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("images/val/a.jpg", "annotations/val/a.png"),
        ("val/imgs/a.jpg", "val/masks/a_mask.png"),
        ("val_images/a.jpg", "val_masks/a.gif"),
        ("a.jpg", "a_mask.png"),
        ("a.jpg", "masks/a.png"),
        ("VOCdevkit/VOC2012/JPEGImages/a.jpg", "VOCdevkit/VOC2012/SegmentationClass/a.png"),
    ],
)
def test_masks_are_labels_and_never_pictures(tmp_path, image, mask):
    write_pictures(tmp_path, [image, mask])
    assert names_in(feeder().open(tmp_path, TO_CALIBRATE, "none"), tmp_path) == [image]
    assert [sample.origin.mask for sample in feeder().open(tmp_path)] == [tmp_path / mask]


def test_masks_are_left_out_at_any_depth_and_refused_as_a_source(tmp_path):
    write_pictures(tmp_path, [f"{s}/{kind}/a.png" for s in "xy" for kind in ("images", "masks")])
    assert names_in(feeder().open(tmp_path), tmp_path) == ["x/images/a.png", "y/images/a.png"]
    with pytest.raises(DataError, match="holds labels, not pictures"):
        feeder().open(tmp_path / "x" / "masks")


def test_a_mask_reads_alike_as_grey_as_a_palette_and_in_colour(tmp_path):
    numbers = np.uint8([[0, 1, 15], [20, 255, 0]])
    assert class_colours()[[1, 15, 255]].tolist() == [[128, 0, 0], [192, 128, 128], [224, 224, 192]]
    indexed = Image.fromarray(numbers)
    indexed.putpalette(class_colours().tobytes())
    grey = Image.fromarray(numbers)
    for image in (grey, grey.convert("RGB"), indexed, indexed.convert("RGBA")):
        image.save(tmp_path / "mask.png")
        assert read_mask(tmp_path / "mask.png").tolist() == numbers.tolist()
    Image.new("RGB", (2, 2), "#123456").save(tmp_path / "mask.png")
    with pytest.raises(DataError, match="colour #123456"):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        (
            "path: .\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: cat\n  1: no",
            "images/val",
        ),
        (
            "\ufefftrain: ../train/images\r\nval: ../valid/images\r\nnames: ['cat', 'no']",
            "valid/images",
        ),
        ("path: ../datasets/pets\nval: images/val\nnames:\n- cat\n- no", "images/val"),
        ("path: C:\\data\\pets\nval: images\\val\nnames: [cat, no]", "images/val"),
        ("val: /content/pets/valid/images\nnames: [cat, no]", "valid/images"),
        ("validation: [images/val]\nnames: [cat, no]\ndownload: exit(1)", "images/val"),
        ("val: val.txt\nnames: [cat, no]", "images/val"),
    ],
)
def test_a_data_yaml_in_its_usual_forms(tmp_path, text, folder):
    write_pictures(tmp_path, [f"{folder}/a.jpg", f"{folder}/b.jpg", "images/train/c.jpg"])
    labels = folder.replace("images", "labels")
    listed = f"./{folder}/a.jpg\n./{folder}/b.jpg"
    write(tmp_path, {"data.yaml": text, f"{labels}/a.txt": BOX, "val.txt": listed})
    for source in (tmp_path / "data.yaml", tmp_path, tmp_path / folder):
        first, background = objects_in(source)
        np.testing.assert_allclose(first.in_pixels(24, 20), CORNERS)
        assert (first.names[first.classes[0]], len(background.classes)) == ("no", 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("val: gone", "there is no 'gone'"),
        ("names: [a]", "names no images"),
        ("val: [", "is not valid YAML"),
        ("val: .\nnames: {cat: 0}", "'names' is neither"),
    ],
)
def test_a_faulty_data_yaml_is_named(tmp_path, text, words):
    write(tmp_path, {"data.yaml": text})
    with pytest.raises(DataError, match=words):
        feeder().open(tmp_path / "data.yaml")


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("1 0.25 0.4 0.75 0.4 0.5 0.6", ""),
        ("1.0 0.5 0.5 0.5 0.2 0.93", ""),
        ("1 0.5 0.5 0.5 0.2 0.1 0.1 2 0.9 0.9 1", ""),
        ("1 0.5 0.5 0.5 0.2 0.1 0.1", "kpt_shape: [1, 2]"),
    ],
)
def test_outlines_scores_and_keypoints_leave_the_box(tmp_path, line, extra):
    write_pictures(tmp_path, ["images/a.jpg"])
    write(tmp_path, {"labels/a.txt": line, "data.yaml": f"val: images\n{extra}"})
    np.testing.assert_allclose(objects_in(tmp_path)[0].in_pixels(24, 20), CORNERS)


@pytest.mark.parametrize("line", ["1 12 10 12 4", "cat 0.5 0.5 0.1 0.1", "1 0.5", "0 nan 0 0 0"])
def test_a_faulty_label_stops_a_detector_and_only_warns_otherwise(tmp_path, line):
    write_pictures(tmp_path, ["images/a.jpg"])
    write(tmp_path, {"labels/a.txt": BOX + line})
    with pytest.raises(DataError, match=r"a\.txt, line 2"):
        DETECTOR.open(tmp_path)
    for dataset in (feeder().open(tmp_path), DETECTOR.open(tmp_path, labels="sure")):
        assert "line 2" in dataset.warnings[0] and not dataset.label_rules


COCO = {
    "images": [
        {"id": 7, "file_name": "a.jpg", "width": 48, "height": 40},
        {"id": 3, "file_name": "b.jpg"},
    ],
    "categories": [{"id": 18, "name": "dog"}, {"id": 2, "name": "cat"}],
    "annotations": [
        {"image_id": 7, "category_id": 18, "bbox": [12, 16, 24, 8]},
        {"image_id": 3, "category_id": 2, "bbox": [0, 0, 5, 5], "iscrowd": 1},
    ],
}


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("val2017", "annotations/instances_val2017.json"),
        ("images/val2017", "annotations/instances_val2017.json"),
        ("valid", "valid/_annotations.coco.json"),
        ("data", "labels.json"),
    ],
)
def test_coco_s_json_as_a_source_or_beside_its_images(tmp_path, folder, file):
    write_pictures(tmp_path, [f"{folder}/a.jpg", f"{folder}/b.jpg"])
    other = {"annotations/instances_train2017.json": "{"} if "val" in folder else {}
    write(tmp_path, {file: json.dumps(COCO), **other})
    for source in (tmp_path / file, tmp_path / folder, tmp_path):
        dog, crowd = objects_in(source)
        np.testing.assert_allclose(dog.in_pixels(24, 20), CORNERS)
        assert (dog.classes.tolist(), dog.names[18], crowd.is_crowd.tolist()) == ([18], "dog", [1])


@pytest.mark.parametrize("home", ["", "C:\\elsewhere\\"])
def test_frames_of_one_name_keep_their_own_boxes(tmp_path, home):
    write_pictures(tmp_path, [f"images/{clip}/1.jpg" for clip in "abc"])
    images = [{"id": n, "file_name": f"{home}{clip}/1.jpg"} for n, clip in enumerate("ab")]
    boxes = [{"image_id": n, "category_id": n, "bbox": [1, 1, 5, 5]} for n in (0, 1)]
    write(tmp_path, {"labels.json": json.dumps({"images": images, "annotations": boxes})})
    found = [objects and objects.classes.tolist() for objects in objects_in(tmp_path)]
    assert found == [[0], [1], None]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([1], "not in COCO's format"),
        (COCO | {"annotations": [{"image_id": 7, "caption": "a dog"}]}, "lacks 'bbox'"),
        (COCO | {"images": [{"id": 1, "file_name": "gone.jpg"}]}, "no image 'gone.jpg'"),
    ],
)
def test_faulty_json_is_named(tmp_path, data, words):
    write(tmp_path, {"set/labels.json": json.dumps(data)})
    with pytest.raises(DataError, match=words):
        DETECTOR.open(tmp_path / "set/labels.json")


def test_pascal_voc(tmp_path):
    box = "<bndbox><xmin>7</xmin><ymin>9</ymin><xmax>18</xmax><ymax>12.0</ymax></bndbox>"
    hand = f"<part><name>hand</name>{box.replace('7', '1')}</part>"
    xml = f"<annotation><object>{hand}<name>person</name><difficult>1</difficult>{box}</object>"
    write_pictures(tmp_path, ["JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationObject/a.png"])
    lists = {"ImageSets/Main/val.txt": "a\r\n", "ImageSets/Main/train.txt": "b"}
    write(tmp_path, {"Annotations/a.xml": xml + "</annotation>", **lists})
    (sample,) = DETECTOR.open(tmp_path)
    person = sample.origin.objects
    assert person.in_pixels(24, 20).tolist() == CORNERS and sample.origin.mask is None
    assert (person.classes.tolist(), person.is_difficult.tolist()) == ([14], [True])
    write(tmp_path, {"Annotations/a.xml": xml})
    with pytest.raises(DataError, match=r"a\.xml is not in Pascal VOC's format"):
        DETECTOR.open(tmp_path)


@pytest.mark.parametrize("folder", ["labels", "images"])
def test_an_empty_label_file_means_no_objects(tmp_path, folder):
    write_pictures(tmp_path, ["images/a.jpg", "images/b.jpg"])
    write(tmp_path, {f"{folder}/a.txt": "", f"{folder}/b.txt": BOX, "classes.txt": ""})
    assert [len(objects.classes) for objects in objects_in(tmp_path)] == [0, 1]


def test_text_beside_images_is_captions_unless_some_is_boxes(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "b.jpg"])
    write(tmp_path, {"a.txt": "2 cats", "b.txt": ""})
    assert objects_in(tmp_path) == [None, None]
    write(tmp_path, {"b.txt": BOX})
    with pytest.raises(DataError, match=r"a\.txt, line 1"):
        DETECTOR.open(tmp_path)


XML = (
    "<annotation><object><name>cat</name><bndbox><xmin>7</xmin><ymin>9</ymin><xmax>18</xmax>"
    "<ymax>12</ymax></bndbox></object></annotation>"
)


@pytest.mark.parametrize(
    ("image", "files"),
    [
        ("val/a.jpg", {"labels/val/a.txt": BOX}),
        ("frames/a.jpg", {"labels/a.txt": BOX}),
        ("images/img_val/a.jpg", {"labels/img_val/a.txt": BOX}),
        ("images/a.jpg", {"annotations/a.txt": "684,8,273,116,0,0,0,0", "labels/a.txt": BOX}),
        ("images/a.jpg", {"annotations/xmls/a.xml": XML}),
        ("images/a.jpg", {"xml/a.xml": XML}),
        ("images/a.jpg", {"result.json": json.dumps(COCO)}),
        ("images/a.jpg", {"broken.json": "{", "pets.json": json.dumps(COCO)}),
        ("val/a.jpg", {"annotations/person_keypoints_val.json": json.dumps(COCO)}),
        ("images/a.jpg", {"annotations/train.json": "{", "annotations/val.json": json.dumps(COCO)}),
    ],
)
def test_boxes_are_found_where_tools_put_them(tmp_path, image, files):
    write_pictures(tmp_path, [image])
    write(tmp_path, files)
    np.testing.assert_allclose(objects_in(tmp_path)[0].in_pixels(24, 20), CORNERS)


def test_another_folder_s_labels_are_not_borrowed(tmp_path):
    write_pictures(tmp_path, ["a/test/1.jpg", "b/images/1.jpg", "b/more/1.jpg"])
    write(tmp_path, {"a/labels/1.txt": BOX, "b/labels/1.txt": BOX})
    assert objects_in(tmp_path / "a/test") == objects_in(tmp_path / "b/more") == [None]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("yolov5/data/pets.yaml", "path: ../datasets/pets\nval: images"),
        ("pets.yaml", "path: pets\nval: images"),
        ("datasets/pets/data.yaml", "val: pets/images"),
    ],
)
def test_a_data_yaml_s_paths_count_from_where_its_trainer_runs(tmp_path, file, text):
    write_pictures(tmp_path, ["datasets/pets/images/a.jpg"])
    write(tmp_path, {file: text})
    assert names_in(DETECTOR.open(tmp_path / file), tmp_path) == ["datasets/pets/images/a.jpg"]


@pytest.mark.parametrize(
    "lists",
    [
        {"trainval": "a", "test": "b"},
        {"train": "a", "val": "", "test": "b"},
        {"train": "a.jpg", "val": "JPEGImages/b.jpg"},
    ],
)
def test_pascal_voc_s_lists_as_scripts_write_them(tmp_path, lists):
    write_pictures(tmp_path, ["JPEGImages/a.jpg", "JPEGImages/b.jpg"])
    write(tmp_path, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    for wanted, name in ((TO_CALIBRATE, "a"), (TO_SCORE, "b")):
        assert names_in(DETECTOR.open(tmp_path, wanted), tmp_path) == [f"JPEGImages/{name}.jpg"]


def write_masks(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tri(20, 24, dtype=np.uint8)).save(root / name)


@pytest.mark.parametrize(
    ("image", "mask", "is_paired"),
    [
        ("rgb/a.jpg", "masks/a.png", True),
        ("PNGImages/a.png", "PedMasks/a_mask.png", True),
        ("train/a.jpg", "train_masks/a_mask.gif", True),
        ("images_val/a.jpg", "masks_val/a.png", True),
        ("Original/a.png", "Ground Truth/a.png", True),
        ("JPEGImages/a.jpg", "SegmentationClassPNG/a.png", True),
        ("leftImg8bit/val/a_leftImg8bit.png", "gtFine/val/a_gtFine_labelIds.png", False),
        ("1_sat.jpg", "1_mask.png", False),
        ("a.jpg", "a.png", False),
    ],
)
def test_masks_are_left_out_whatever_the_pictures_are_called(tmp_path, image, mask, is_paired):
    write_pictures(tmp_path, [image])
    write_masks(tmp_path, [mask])
    assert names_in(feeder().open(tmp_path, TO_CALIBRATE, "none"), tmp_path) == [image]
    assert [s.origin.mask for s in feeder().open(tmp_path)] == [
        tmp_path / mask if is_paired else None
    ]


def test_drawings_stay_among_drawings_or_under_other_names(tmp_path):
    write_masks(tmp_path, ["x/label/a.png", "x/logo/a.png", "y/drawing/a.png"])
    write_pictures(tmp_path, ["y/photo/a.png"])
    assert feeder().open(tmp_path / "x").count == feeder().open(tmp_path / "y").count == 2


def test_masks_that_belong_to_no_image_draw_a_warning(tmp_path):
    write_pictures(tmp_path, ["face/1.png", "mask/2.png"])
    assert not feeder().open(tmp_path).warnings
    write_masks(tmp_path, ["mask/2.png"])
    assert "no image has a mask" in feeder().open(tmp_path).warnings[0]
    assert not DETECTOR.open(tmp_path).warnings


def test_a_mask_may_be_all_in_its_alpha(tmp_path):
    pixels = np.zeros((1, 2, 4), np.uint8)
    pixels[0, 1, 3] = 255
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").tolist() == [[0, 255]]


@pytest.mark.parametrize("wrapper", ["images", "data", "train"])
def test_a_folder_without_images_does_not_make_its_neighbour_a_class(tmp_path, wrapper):
    write_pictures(tmp_path, [f"{wrapper}/{kind}/a.png" for kind in ("cat", "dog")])
    write(tmp_path, {"meta/notes.md": "pets"})
    assert [sample.label for sample in feeder(Classes(2)).open(tmp_path)] == [0, 1]


@pytest.mark.parametrize(
    ("tops", "labels"), [(("test_a", "test_b"), [None] * 4), (("2023", "2024"), [0, 0, 1, 1])]
)
def test_folders_that_each_hold_the_classes_draw_a_warning(tmp_path, tops, labels):
    write_pictures(tmp_path, [f"{top}/{kind}/a.png" for top in tops for kind in "01"])
    dataset = feeder(Classes(2)).open(tmp_path)
    assert [sample.label for sample in dataset] == labels
    assert "which may be the classes" in dataset.warnings[0]
