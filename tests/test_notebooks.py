"""Runs each notebook in an empty folder, with its first cell pointed at the data."""

import html
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from support.commands import EXAMPLES

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
DIGITS = {
    "MODEL": EXAMPLES / "digits.onnx",
    "CALIB": EXAMPLES / "digits" / "calib",
    "TEST": EXAMPLES / "digits" / "test",
}


def run(name, folder, parameters):
    """All that it printed and displayed, by media type."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    first = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    for key, value in parameters.items():
        first.source += f"\n{key} = {str(value) if isinstance(value, Path) else value!r}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    shown = {"text": [], "text/html": [], "image/png": []}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        for kind, found in shown.items():
            found += filter(None, [output.get(kind), output.get("data", {}).get(kind)])
    return shown


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_flowers102(shared, reference_models, tmp_path):
    for split in ("train", "test"):
        for folder in sorted((shared / "flowers102" / split).iterdir())[:26]:
            (tmp_path / split / folder.name).mkdir(parents=True)
            (tmp_path / split / folder.name / "0.jpg").symlink_to(min(folder.iterdir()))
    model = reference_models / "efficientnet-lite0-flowers.xml"
    shown = run("flowers102", tmp_path, {"MODEL": model, "CALIB": "train", "TEST": "test"})
    assert "26 samples of test, none of them calibrated on" in "".join(shown["text"])
    assert "Where the error comes from" in shown["text/html"][0]
    assert (tmp_path / "flowers.html").exists()


def test_ranges_and_rounding(tmp_path):
    assert len(run("ranges_and_rounding", tmp_path, DIGITS)["image/png"]) == 3


def test_from_bad_to_deployed(tmp_path):
    shown = run("from_bad_to_deployed", tmp_path, DIGITS)
    text = "".join(shown["text"])
    assert "--mean 78 --std 80" in text and "This is a 7" in text
    assert "is met, with '/Relu_3_output_0' at 16 bits." in text
    assert "The budget of 1 is met. " in text
    assert "times as wide as the median one" in html.unescape(shown["text/html"][0])


def test_detector(shared, tmp_path):
    bear, skier = "000000000285", "000000000785"
    layout = ("images", "jpg"), ("labels", "txt")
    names = [f"{kind}/{n}.{end}" for n in (bear, skier) for kind, end in layout]
    for name in (*names, "data.yaml"):
        (tmp_path / "coco" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "coco" / name).symlink_to(shared / "coco" / name)
    model = shared / "modern" / "yolox_nano.onnx"
    parameters = {"MODEL": model, "CALIB": "coco/images", "EFFORT": "fast", "MAX_DROP": 50}
    shown = run("detector", tmp_path, parameters)
    text = "".join(shown["text"])
    assert "at most 50 (points of mAP50-95)" in text and "class 21  bear" in text
    assert "Surest: class 21" in text and len(shown["image/png"]) == 1
    assert "Images that differ most" in shown["text/html"][0]
