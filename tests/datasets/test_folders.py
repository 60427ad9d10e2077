import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from eightfold.datasets import DataError, preprocessing
from eightfold.datasets.classes import Classes, read_classes
from support.feeding import feeder
from support.pictures import picture, write_pictures


def labels_by_folder(tmp_path, folders, classes):
    write_pictures(tmp_path / "data", [f"{folder}/a.png" for folder in folders])
    dataset = feeder(classes).open(tmp_path / "data")
    found = {Path(sample.name).parent.name: sample.label for sample in dataset}
    return [found[folder] for folder in folders], dataset.warnings


def test_nested_images_come_in_name_order_without_litter(tmp_path):
    names = ["b/deep/z.PNG", "a.png", "b/c.jpg", "é 模型/x.png", ".cache/x.png", "__MACOSX/x.png"]
    write_pictures(tmp_path, names)
    for litter in (".DS_Store", "notes.txt", "._a.png"):
        (tmp_path / litter).write_text("not an image")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    dataset = feeder().open(tmp_path)
    found = [str(Path(sample.name).relative_to(tmp_path)) for sample in dataset]
    assert found == ["a.png", "b/c.jpg", "b/deep/z.PNG", "é 模型/x.png"]
    assert dataset.warnings == []


def test_a_folder_that_links_reach_counts_once_under_its_own_name(tmp_path):
    root = write_pictures(tmp_path / "data", ["b/1.png", "c/2.png", "c/@eaDir/2.png/thumb.jpg"])
    write_pictures(tmp_path / "outside", ["3.png"])
    links = {"a": "c", "b/c": "../c", "c/b": "../b", "d": "../outside", "self": "self"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    found = [Path(sample.name).relative_to(root).as_posix() for sample in feeder().open(root)]
    assert found == ["b/1.png", "c/2.png", "d/3.png"]


def test_a_folder_that_cannot_be_listed_is_named_and_skipped(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):
        if Path(folder).name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    write_pictures(tmp_path, ["a.png", "locked/b.png"])
    monkeypatch.setattr(os, "scandir", scandir)
    dataset = feeder().open(tmp_path)
    assert len(list(dataset)) == 1
    assert dataset.warnings == [f"skipped {tmp_path / 'locked'}: Permission denied"]


def test_unreadable_images_are_named_and_skipped(tmp_path):
    write_pictures(tmp_path, ["good.png"])
    picture(0, 200, 200).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1200])
    (tmp_path / "empty.png").touch()
    (tmp_path / "link.png").symlink_to("gone.png")
    dataset = feeder().open(tmp_path)
    assert [Path(sample.name).name for sample in dataset] == ["good.png"]
    for warning, name in zip(dataset.warnings, ["cut.jpg", "empty.png", "link.png"], strict=True):
        assert name in warning


def test_no_usable_image_is_an_error(tmp_path):
    with pytest.raises(DataError, match="no usable image"):
        feeder().open(tmp_path)
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(DataError, match=r"(?s)no usable image.*page\.jpg"):
        feeder().open(tmp_path)


def test_only_a_few_images_are_decoded_ahead(tmp_path, monkeypatch):
    write_pictures(tmp_path, [f"{index:02}.png" for index in range(40)])
    dataset, decoded = feeder().open(tmp_path), []
    monkeypatch.setattr(preprocessing, "read_image", lambda p, *_: decoded.append(p) or picture())
    for used, _ in enumerate(dataset, 1):
        assert len(decoded) <= used + 4
    assert len(decoded) == 40


@pytest.mark.parametrize(
    ("folders", "classes", "wanted"),
    [
        (["dog", "cat", "ant"], Classes(3), [2, 1, 0]),
        (["0", "2", "10"], Classes(11), [0, 2, 10]),
        (["1", "2", "10"], Classes(10), [0, 1, 9]),
        (["000", "007"], Classes(10, tuple("abcdefghij")), [0, 7]),
        (["Sea_Lion", "ant"], Classes(3, ("sea lion", "bee", "ant")), [0, 2]),
        (["n02", "n01"], Classes(2, ("n02 goldfish", "n01 tench, Tinca")), [0, 1]),
        (["images"], Classes(3), [None]),
        (["a", "b"], None, [None, None]),
    ],
)
def test_class_folders_give_labels(tmp_path, folders, classes, wanted):
    assert labels_by_folder(tmp_path, folders, classes) == (wanted, [])


@pytest.mark.parametrize(("count", "wanted"), [(2, [None] * 3), (5, [0, 1, 2])])
def test_another_number_of_folders_than_classes_draws_a_warning(tmp_path, count, wanted):
    labels, (warning,) = labels_by_folder(tmp_path, ["a", "b", "c"], Classes(count))
    assert labels == wanted and "--classes" in warning
    unsure = feeder(Classes(count)).open(tmp_path / "data", labels="sure")
    assert [sample.label for sample in unsure] == [None] * 3 and unsure.warnings == []


@pytest.mark.parametrize(
    ("folders", "classes", "wanted", "words"),
    [
        (["1", "2", "10"], Classes(11), [1, 2, 10], "Counting from 1 would fit"),
        (["5", "10", "20"], Classes(3), [2, 0, 1], "'20' comes before '5'"),
        (["ant", "bees"], Classes(2, ("bee", "ant")), [0, 1], "'bees' is not among"),
    ],
)
def test_an_order_that_could_be_another_draws_a_warning(tmp_path, folders, classes, wanted, words):
    labels, (warning,) = labels_by_folder(tmp_path, folders, classes)
    assert labels == wanted and words in warning


def test_a_class_list_as_windows_saves_it(tmp_path):
    (tmp_path / "classes.txt").write_bytes("\ufeffzèbre \r\n\r\nant\r\n\r\n".encode())
    classes = read_classes(tmp_path / "classes.txt", 2)
    assert labels_by_folder(tmp_path, ["ant", "zèbre"], classes) == ([1, 0], [])
    with pytest.raises(DataError, match="bee does not match"):
        labels_by_folder(tmp_path, ["bee"], classes)
    with pytest.raises(DataError, match=r"lists 2 classes .*, and the model has 3"):
        read_classes(tmp_path / "classes.txt", 3)


@pytest.mark.parametrize(
    ("limit", "wanted"),
    [(2, {"a": 1, "b": 1}), (6, {"a": 3, "b": 1, "c": 2}), (11, {"a": 6, "b": 1, "c": 4})],
)
def test_a_limit_draws_evenly_across_classes(tmp_path, limit, wanted):
    sizes = {"a": 12, "b": 1, "c": 4}
    write_pictures(tmp_path, [f"{c}/{i:02}.png" for c in sizes for i in range(sizes[c])])
    taken, rest = ([s.name for s in part] for part in feeder().open(tmp_path).take(limit))
    assert Counter(Path(name).parent.name for name in taken) == wanted
    assert len({*taken, *rest}) == len(taken) + len(rest) == 17


def test_a_fixed_batch_is_filled_with_repeats_that_do_not_count(tmp_path):
    write_pictures(tmp_path, [f"{index}/a.png" for index in range(5)])
    singles = [sample.inputs["x"][0] for sample in feeder().open(tmp_path)]
    full, short = feeder(Classes(5), batch=3).open(tmp_path)
    np.testing.assert_array_equal(full.inputs["x"], singles[:3])
    np.testing.assert_array_equal(short.inputs["x"], [singles[3], singles[4], singles[3]])
    assert [member.label for member in short.members] == [3, 4]


def test_the_original_flowers_layout_agrees_with_its_class_folders(shared, tmp_path):
    flowers = shared / "flowers102"
    (tmp_path / "jpg").mkdir()
    for name in ("imagelabels.mat", "setid.mat"):
        shutil.copyfile(flowers / name, tmp_path / name)
    images = [*flowers.glob("train/*/*.jpg"), *flowers.glob("test/*/*0.jpg")]
    for image in images:
        (tmp_path / "jpg" / image.name).symlink_to(image)
    wanted = {image.name: (image.parts[-3], int(image.parent.name)) for image in images}

    for split, size in (("train", 1020), ("test", 6149)):
        items = feeder(Classes(102)).open(tmp_path, split).items
        found = {Path(item.name).name: (split, item.label) for item in items}
        assert len(found) == size
        assert {name: found[name] for name in wanted if name in found} == {
            name: place for name, place in wanted.items() if place[0] == split
        }

    (tmp_path / "setid.mat").write_text("<html>")
    with pytest.raises(DataError, match=r"setid\.mat: it is an HTML page"):
        feeder().open(tmp_path)
