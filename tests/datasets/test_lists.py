"""Lists of images and labels, as people save them."""

from pathlib import Path

import pytest

from eightfold.datasets import DataError
from eightfold.datasets.classes import Classes
from support.feeding import feeder
from support.pictures import write_pictures

NAMES = ["a.png", "my photo, 2.jpg", "é.png"]
WANTED = dict(zip(NAMES, [2, 0, 1], strict=True))
ANIMALS = Classes(3, ("sea lion", "n02 bee", "ant"))
A, B, C = NAMES
CLEAN = f'{A},2\n"{B}",0\n{C},1\n'


def opened(folder, text, name="val.csv", classes=ANIMALS, **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return feeder(classes).open(folder / name, **options)


def labels(dataset):
    return {Path(sample.name).name: sample.label for sample in dataset}


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path, NAMES)


FORMS = {
    "clean": CLEAN,
    "windows": "\ufeff" + ("File,Label\n,\n" + CLEAN + "\n,\n").replace("\n", "\r\n"),
    "imagenet": f"{A} 2\n{B} 0\n{C}\t 1",
    "tabs": f"image\tclass\n{A}\t2\n{B}\t0\n{C}\t1",
    "excel": f"sep=;\nMy labels;\n\nBild;Tier\n{A};2,0\n{B};0,0\n{C};1,0",
    "padded": f'file , label\n {A} , 2 \n "{B}" , "0" \n {C} , 1,',
    "label first": f'2,{A}\n0,"{B}"\n1,{C}',
    "label first, spaces": f"label image\n2 {A}\n0 {B}\n1 {C}",
    "pandas": f',path,width,label\n0,{A},24,2.0\n1,"{B}",24,0.0\n2,{C},24,1.0',
    "numpy": f"{A} 2.000e+00\n{B} 0.000e+00\n{C} 1E+00",
    "two label columns": f"file|class_name|class_id\n{A}|x|2\n{B}|y|0\n{C}|z|1",
    "names": f"{A} ANT\n{B} Sea_Lion\n{C} n02",
    "from 1": f"{A} 3\n{B} 1\n{C} 2",
    "comments and repeats": f"# by a script\n{CLEAN}# {A},1\n{A},2",
    "letter case and accents": f"A.PNG;2\n{B.upper()};0\ne\u0301.png;1",
    "another machine": f"2 C:\\my data\\{A}\n0 .\\{B}\n1 /home/x/{C}",
    "no extensions": "id;breed\na;ant\nmy photo, 2;sea lion\né;n02",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_list_reads_alike(folder, form):
    dataset = opened(folder, FORMS[form])
    assert list(labels(dataset).items()) == list(WANTED.items())
    assert dataset.warnings == [] and "val.csv" in dataset.label_rules.get("classify")


@pytest.mark.parametrize("text", ["\n".join(NAMES), f'path\n{C}\n"{B}"\n{A}', f",file\n0,{A}"])
def test_paths_alone_have_no_labels(folder, text):
    dataset = opened(folder, text, "val.txt")
    assert labels(dataset) == {name: None for name in NAMES if name in text}
    assert dataset.warnings == [] and dataset.label_rules.get("classify") is None


@pytest.mark.parametrize(
    ("images", "prefix"),
    [
        (["images/{}"] * 3, ""),
        (["images/{}"] * 3, "images\\"),
        (["x/1/{}", "x/2/{}", "y/{}"], ""),
        (["val/{}", "train/{}"] * 3, ""),
    ],
)
def test_images_are_found_in_folders_beside_the_list(tmp_path, images, prefix):
    write_pictures(tmp_path, [place.format(NAMES[i % 3]) for i, place in enumerate(images)])
    dataset = opened(tmp_path, "".join(f"{prefix}{n}\t{WANTED[n]}\n" for n in NAMES), "val_gt.tsv")
    assert labels(dataset) == WANTED
    assert not any(Path(sample.name).parent.name == "train" for sample in dataset)


def test_paths_from_the_current_folder_are_the_last_resort(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "lists").mkdir()
    assert labels(opened(folder / "lists", CLEAN)) == WANTED


def test_a_missing_image_is_named_and_not_taken_from_another_folder(tmp_path):
    write_pictures(tmp_path, [f"val/{A}", f"val/{B}", f"train/{C}"])
    dataset = opened(tmp_path, CLEAN)
    assert labels(dataset) == {A: 2, B: 0}
    assert dataset.warnings == [f"skipped {tmp_path / 'val.csv'}, line 3: there is no image '{C}'"]


def test_a_name_in_two_folders_is_refused(tmp_path):
    write_pictures(tmp_path, [f"one/{A}", f"two/{A}"])
    with pytest.raises(DataError, match=r"line 1: 'a.png' could be .*one.* or .*two"):
        opened(tmp_path, f"{A},0")


LABEL_FAULTS = {
    f"{A},0\n{C},3": "line 2: the label '3' is past the model's 3 classes",
    f"{A},0\n{C},-1": "line 2: the label '-1' is not a class number",
    f"{A},0.5\n{C},1.5": "line 1: the label '0.5' is not a class number",
    f"{A},0\n\n{C},NA": "line 3: the label 'NA' is not a class number",
    f"{A} 0 1 1": "line 1: the label '0 1 1' is not a class number",
    f"{A},0\n{A},1": "line 2: .* and '0' on line 1",
    f"{A},0,1": "line 1: it has 3 cells",
    f"file,label\n{A},ant, red": "line 2: it has 3 cells",
    f"file,cat,dog\n{A},0,1": "which of the columns 'file', 'cat', 'dog'",
    f"id,file\n1,{A}": "which of the columns 'id', 'file'",
}


@pytest.mark.parametrize("text", LABEL_FAULTS)
def test_faulty_labels_stop_scoring_but_not_calibration(folder, text):
    with pytest.raises(DataError, match=LABEL_FAULTS[text]):
        opened(folder, text)
    calibration = opened(folder, text, labels="sure")
    assert set(labels(calibration).values()) == {None} and "not used" in calibration.warnings[0]
    assert opened(folder, text, labels="none").warnings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Total,3", "line 4: 'Total 3' names no image"),
        ("a.pgn,1\n" + CLEAN, "line 1: 'a.pgn 1' names no image"),
        (f'{A},2\n{C},"1\n{A},2', "line 2: its quotes do not pair up"),
        ("file,label\ngone.png,1", "line 2: there is no image 'gone.png'"),
        ("ant\nbee", "names no images"),
        (CLEAN.encode("cp1252"), "line 3: it is not UTF-8"),
        (f"{A},2".encode("utf-16-le"), "Save it as UTF-8"),
        ("<!DOCTYPE html><img src=a.png>", "HTML page"),
    ],
)
def test_a_faulty_list_names_the_line_and_the_cause(folder, text, message):
    with pytest.raises(DataError, match=message):
        opened(folder, text)


@pytest.mark.parametrize(
    ("cells", "count", "wanted", "rule", "warning"),
    [
        ((1, 2, 10), 10, [0, 1, 9], "counting from 1, in numeric order", None),
        ((0, 2, 9), 10, [0, 2, 9], "counting from 0", None),
        ((1, 2, 9), 10, [1, 2, 9], "counting from 0", "Counting from 1 would fit"),
        ((0, 2, 999), 1001, [0, 2, 999], "counting from 0", "background"),
        (("dog", "Cat", "cat"), 2, [1, 0, 0], "in sorted order", None),
        (("dog", "cat", "ant"), 5, [2, 1, 0], "in sorted order", "may be wrong"),
        (("c1", "c2", "c10"), 3, [0, 2, 1], "in sorted order", "'c10' comes before 'c2'"),
        ((0, "", 2), 3, [0, None, 2], "counting from 0", "1 of the 3 images"),
    ],
)
def test_the_rule_is_stated_and_any_doubt_is_a_warning(folder, cells, count, wanted, rule, warning):
    text = "".join(f"{name};{cell}\n" for name, cell in zip(NAMES, cells, strict=True))
    dataset = opened(folder, text, classes=Classes(count))
    assert list(labels(dataset).values()) == wanted and rule in dataset.label_rules.get("classify")
    assert [warning in found for found in dataset.warnings] == ([True] if warning else [])


def test_classes_are_called_by_the_words_of_the_list(folder):
    assert opened(folder, FORMS["names"]).class_names == {0: "Sea_Lion", 1: "n02", 2: "ANT"}
    assert opened(folder, CLEAN).class_names == {}


def test_a_name_that_the_class_file_lacks_is_refused(folder):
    with pytest.raises(DataError, match="line 2: the label 'cow' does not match"):
        opened(folder, f"{A},ant\n{C},cow", classes=Classes(3, ANIMALS.names, Path("names.txt")))


@pytest.mark.parametrize("name", ["labels.csv", "Ground_Truth.TXT", "val.txt", "metadata.csv"])
def test_a_folder_takes_its_labels_from_a_list_in_it(folder, name):
    (folder / name).write_text(CLEAN, "utf-8")
    (folder / "predictions.csv").write_text(f"{A},0")
    (folder / "notes.txt").write_text(f"see {A}")
    (folder / "labels_old.csv").write_text("id,breed,age\n#1,a,2")
    (folder / "label_names.txt").write_text("ant\nbee\ncow")
    dataset = feeder(ANIMALS).open(folder)
    assert labels(dataset) == WANTED and dataset.warnings == []
    assert dataset.label_rules.get("classify") == f"numbers in {folder / name}, counting from 0"


def test_class_folders_give_way_only_to_a_list_named_for_labels(tmp_path):
    write_pictures(tmp_path, ["0/a.png", "1/b.png"])
    (tmp_path / "cameras.csv").write_text("a.png,1\nb.png,0")
    assert labels(feeder(Classes(2)).open(tmp_path)) == {"a.png": 0, "b.png": 1}
    (tmp_path / "cameras.csv").rename(tmp_path / "labels.csv")
    assert labels(feeder(Classes(2)).open(tmp_path)) == {"a.png": 1, "b.png": 0}


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"train.csv": f"{A},0", "val.csv": f"{C},0"}, "train.csv and val.csv, so none was used"),
        ({"labels.csv": f"{A},7"}, "line 1: the label '7'"),
    ],
)
def test_a_folder_says_why_its_list_was_not_used(folder, files, warning):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    dataset = feeder(ANIMALS).open(folder)
    assert labels(dataset) == dict.fromkeys(NAMES) and warning in dataset.warnings[0]


def test_a_limit_draws_the_same_images_from_a_list_as_from_class_folders(tmp_path):
    names = [f"{index // 9}/{index:02}.png" for index in range(12)]
    write_pictures(tmp_path / "val", names)
    text = "".join(f"{name} {name[0]}\n" for name in reversed(names))
    sources = [opened(tmp_path, text, labels=wanted) for wanted in ("sure", "none")]
    sources.append(feeder().open(tmp_path / "val"))
    taken = [list(labels(source.take(4)[0])) for source in sources]
    assert taken == [["00.png", "04.png", "09.png", "10.png"]] * 3


def test_class_folders_do_not_give_way_to_a_column_of_something_else(tmp_path):
    write_pictures(tmp_path, ["cat/a.png", "dog/b.png"])
    (tmp_path / "annotations.csv").write_text("file,photographer\na.png,y\nb.png,x")
    assert labels(feeder(Classes(2)).open(tmp_path)) == {"a.png": 0, "b.png": 1}
