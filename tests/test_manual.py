"""Runs the commands and Python of the README and of every page under docs/, on the digits example.

A page runs in order, in a folder with the files that `files` makes. Of a shell block, only our own
commands run. A block under `<!-- not run: WHY -->`, or a command that needs a cluster, is parsed.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from eightfold.quant import cli, load_model, quantize, save_model
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from support.commands import EXAMPLES

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?: *(<!-- not run: [^\n]+)\n)?( *)```(\w*)\n(.*?)^\2```", re.M | re.S)
SHELLS = ("sh", "bash", "")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    model = load_model(EXAMPLES / "digits.onnx")
    model.graph.inputs[0].name = "x"
    for name in ("model.onnx", "model.xml", "model.tflite", "resnet50vd-flowers.xml"):
        save_model(model, folder / name)

    images = sorted(EXAMPLES.glob("digits/test/*/*.png"))[::10]
    names = [f"val/{image.parent.name}/{image.name}" for image in images]
    labels = [int(image.parent.name) for image in images]
    for number, (image, name) in enumerate(zip(images, names, strict=True), 1):
        for copy in (name, f"images/{image.name}", f"flowers102/jpg/image_{number:05}.jpg"):
            (folder / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, folder / copy)
    ids = np.arange(1, len(images) + 1)
    scipy.io.savemat(folder / "flowers102/setid.mat", {"trnid": ids[::2], "tstid": ids[1::2]})
    scipy.io.savemat(folder / "flowers102/imagelabels.mat", {"labels": np.add(labels, 1)})
    (folder / "val.csv").write_text("".join(map("{},{}\n".format, names, labels)))
    (folder / "classes.txt").write_text("".join(f"digit {label}\n" for label in range(10)))
    Image.open(images[0]).save(folder / "photo.jpg")

    preprocessing = plan_feeding(model, DataOptions(), 1)[0].preprocessing
    samples = np.concatenate([preprocessing.load(image) for image in images])
    np.save(folder / "samples.npy", samples)
    outputs = [folder / "model.int8.onnx", folder / "model.int8.xml"]
    quantize(model, folder / "images", output=outputs, effort="fast")
    return folder, {"batch": samples[:1], "samples": samples, "labels": np.array(labels)}


def commands(script):
    """The words of each command. Those of a here-document are not commands."""
    script = re.sub(r"<<'(\w+)'\n.*?^\1$", "", script.replace("\\\n", " "), flags=re.M | re.S)
    for line in script.splitlines():
        words = []
        for word in [*shlex.split(line, comments=True), "&&"]:
            if word not in ("&&", "&", "|", ";", ">"):
                words.append(word)
            elif words:
                yield words
                words = []


def run_command(words, only_parse, monkeypatch):
    scripts = [word for word in words if word.startswith(("benchmarks/", "fuzz/", ".ci/"))]
    assert [script for script in scripts if not (ROOT / script).exists()] == []
    program = {"eightfold": cli.main, "quantize": cli.quantize_main}.get(Path(words[0]).name)
    if words[:2] == ["mkdir", "-p"]:
        Path(words[2]).mkdir(parents=True, exist_ok=True)
    elif program:
        with monkeypatch.context() as patch:
            if only_parse or "--scheduler" in words:
                for module in cli._COMMANDS.values():
                    patch.setattr(module, "main", lambda _: 0)
            assert program(words[1:]) in (0, 1 if "--max-drop" in words else 0), shlex.join(words)


def run_page(text, names, monkeypatch):
    for block in BLOCK.finditer(text):
        not_run, indent, language, body = block.groups()
        body = re.sub(rf"^{indent}", "", body, flags=re.M)
        if language == "python":
            code = compile("\n" * text.count("\n", 0, block.start(4)) + body, "the page", "exec")
            if not not_run:
                exec(code, names)
        elif language in SHELLS:
            for words in commands(body):
                run_command(words, not_run, monkeypatch)


@pytest.fixture
def run(files, tmp_path, monkeypatch):
    folder, names = files
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return lambda text: run_page(text, dict(names), monkeypatch)


WITH_BLOCKS = [page for page in PAGES if "```" in page.read_text("utf-8")]
WITH_BLOCKS.remove(ROOT / "docs" / "deploying.md")  # test_recipes.py also checks what it prints


@pytest.mark.parametrize("page", WITH_BLOCKS, ids=lambda page: page.name)
def test_a_page_runs_as_it_is_written(run, page):
    run(page.read_text("utf-8"))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\npip install . && .venv/bin/eightfold inspect \\\n gone.onnx\n```", AssertionError),
        ("<!-- not run: slow -->\n```sh\nquantize a --calib b --gone\n```", SystemExit),
        ("```sh\npython benchmarks/gone.py\n```", AssertionError),
        ("1. In a list:\n   ```python\n   gone\n   ```", NameError),
    ],
)
def test_a_stale_block_fails(run, text, fault):
    with pytest.raises(fault):
        run(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_path_into_the_source_exists(page):
    tops = "benchmarks|calib|datasets|fuzz|quant|runtime|tests|\\.ci"
    paths = re.findall(rf"`((?:{tops})/[\w/.-]*)`", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []
