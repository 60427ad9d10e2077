import pytest

from eightfold.datasets import DataError
from eightfold.datasets.classes import read_classes
from eightfold.datasets.labels import label_folders

NAMES = ("tench", "sea lion, seal", "zèbre")


def read(tmp_path, text, count=3, name="classes.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return read_classes(tmp_path / name, count)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftench \r\n\r\nsea lion, seal\r\nzèbre\r\n\r\n",
        '# my classes\nClass Name\ntench,\n"sea lion, seal",\n,\nzèbre,',
        "0 tench\n1 sea lion, seal\n2 zèbre",
        "1. tench\n2. sea lion, seal\n3. zèbre",
        'id,name\n2,zèbre\n0,tench\n1,"sea lion, seal"',
        'id,name,notes\n2.0,zèbre,x\n0.0,tench,\n1.0,"sea lion, seal",y',
        "Name;Index\nzèbre;3\ntench;1\nsea lion, seal;2",
        "tench 0\nsea lion, seal 1\nzèbre\t2",
        "{0: 'tench',\n 1: 'sea lion, seal',\n 2: 'zèbre'}",
        "['tench', 'sea lion, seal', 'zèbre']",
        '[\n  "tench",  # a fish\n  "sea lion, seal",\n  "zèbre",\n]',
        "import os\nMEAN = [1, 2, 3]\nNAMES: tuple = ('tench', 'sea lion, seal', 'zèbre')",
        "names = {2: 'zèbre', 0: 'tench', 1: 'sea lion, seal'}",
        "{'tench': 0, 'sea lion, seal': 1, 'zèbre': 2}",
        "- tench\n- sea lion, seal\n- zèbre\n",
        "[tench, 'sea lion, seal', zèbre]",
        "path: ../fish\nnc: 3\nnames: ['tench', 'sea lion, seal', zèbre]",
        "train: a\nnames:  # all\n  0: tench\n  1: sea lion, seal\n  2: zèbre\n",
        '["tench", "sea lion, seal", "z\\u00e8bre"]',
        '{"3": "zèbre", "1": "tench", "2": "sea lion, seal"}',
        '{"zèbre": 2, "tench": 0, "sea lion, seal": 1}',
        '{"depth": 4, "id2label": {"0": "tench", "1": ["sea lion,", "seal"], "2": "zèbre"}}',
    ],
)
def test_every_form_of_a_class_file_reads_alike(tmp_path, text):
    assert read(tmp_path, text).names == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("1", "10", "2"),
        ("3 stars", "1 star", "2 stars"),
        ("type 2", "type 1", "type 3"),
        ("#", ",", "label"),
        ("[PAD]", "[UNK]", "a"),
        ("(", "'", ")"),
        ("[", ",", "x]y"),
        ("-", "+", "="),
        ("apple", "1 euro", "2 pounds"),
    ],
)
def test_names_that_look_like_something_else_stay(tmp_path, names):
    assert read(tmp_path, "\n".join(names)).names == names


@pytest.mark.parametrize(
    ("text", "folders", "wanted"),
    [
        ("1 ant\n2 bee\n3 cow", ["1", "2"], [0, 1]),
        ("1 ant\n2 bee\n3 cow", ["0", "2"], [0, 2]),
        ("0 ant\n1 bee\n2 cow", ["1_bee", "2_cow"], [1, 2]),
        ('{"1": 0, "10": 1, "2": 2}', ["1", "10", "2"], [0, 1, 2]),
        ("ant,bee,cow", ["cow"], [2]),
        ("n01440764 tench, Tinca\nn01443537 goldfish\nx", ["goldfish", "tinca"], [1, 0]),
    ],
)
def test_folders_match_the_numbers_or_names_of_the_file(tmp_path, text, folders, wanted):
    found = label_folders(tmp_path, folders, read(tmp_path, text))
    assert [found.labels[folder] for folder in folders] == wanted and found.warning is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("background\na\nb\nc", r"4 classes \('background' to 'c'\), and the model has 3"),
        ("id,name\n0,a\n1,b", "lists 2 classes"),
        ("0,a\n1,b\n1,c", "line 3: class 1 is on line 2 too"),
        ("0,a\n1,b\nc", "line 3: it lacks a number"),
        ('["a", "b"', "not valid JSON"),
        ("['a', 'b'", "not valid Python"),
        ("names = [open('a').read(), 'b', 'c']", "no list, tuple or dict of plain names"),
        ("names: [a, b", "not valid YAML"),
        ('["a", "b", null]', "null is not a class name"),
        ('{"0": "a", "1": "b", "3": "c"}', "without a gap"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9", "Git LFS pointer"),
    ],
)
def test_a_faulty_class_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "lines",
    [("01 cat", "02 dog"), ("cat 1", "dog 2"), ("2 wheeler", "1 axle"), ("4:3", "16:9", "16:10")],
)
def test_folders_named_as_whole_lines_take_the_lines_order(tmp_path, lines):
    classes = read(tmp_path, "\n".join(lines), len(lines))
    labels = label_folders(tmp_path, sorted(lines), classes).labels
    assert labels == {line: index for index, line in enumerate(lines)}


@pytest.mark.parametrize("text", ["[no, 007, null]", "no: 0\n007: 1\nnull: 2"])
def test_yaml_keeps_names_as_they_are_spelled(tmp_path, text):
    assert read(tmp_path, text, name="classes.yaml").names == ("no", "007", "null")


def test_a_tensorflow_label_map_is_not_taken_for_lines_of_names(tmp_path):
    (path := tmp_path / "label_map.pbtxt").write_text("item {\n  id: 1\n  name: 'cat'\n}\n")
    with pytest.raises(DataError, match="TensorFlow label map"):
        read_classes(path, None)


def test_cvats_label_map_gives_names_without_their_colours(tmp_path):
    text = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\ndog:0,128,0:head:\n"
    assert read(tmp_path, text).names == ("background", "cat", "dog")
