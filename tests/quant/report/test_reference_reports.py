"""Reports on real models, against a scorer that shares no code with them."""

import json

import numpy as np
import pytest
from PIL import Image

from eightfold.quant.cli import main


def report_of(folder, *arguments):
    files = ["-o", folder / "int8.onnx", "--report", folder / "report.json"]
    assert main(["quantize", *map(str, [*arguments, "--effort", "fast", *files])]) == 0
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("name", ["resnet18-flowers", "efficientnet-lite0-flowers"])
def test_the_figures_are_those_of_an_independent_scorer(
    score, shared, reference_models, tmp_path, name
):
    sources, labels = zip(*score.labelled(shared / "flowers102" / "test")[::50], strict=True)
    paths = [tmp_path / f"{number}.png" for number in range(len(sources))]
    for source, path in zip(sources, paths, strict=True):
        Image.open(source).resize((300, 300)).save(path)  # its crop rounds other shapes differently
    rows = (f"{path},{label}" for path, label in zip(paths, labels, strict=True))
    (tmp_path / "test.csv").write_text("\n".join(rows))
    model, calibration = reference_models / f"{name}.onnx", shared / "flowers102" / "train"
    sources = ["--calib", calibration, "--limit", 20, "--eval", tmp_path / "test.csv"]
    report = report_of(tmp_path, model, *sources)

    wanted, got = (
        score.logits(score.runner(path), map(score.prepare, paths))
        for path in (model, tmp_path / "int8.onnx")
    )
    theirs = score.compare(wanted, got, np.array(labels))
    accuracy, fidelity = report["accuracy"], report["fidelity"]
    assert accuracy["float_top1"] == pytest.approx(theirs["float_top1"], abs=0.01)
    assert accuracy["int8_top1"] == pytest.approx(theirs["top1"], abs=0.01)
    assert 100 - fidelity["agreement"] == pytest.approx(theirs["flips_percent"], abs=0.01)
    assert fidelity["sqnr_db"] == pytest.approx(theirs["sqnr_db"], abs=0.2)
    assert fidelity["kl"] == pytest.approx(theirs["kl"], rel=0.03)
    # Only the timing's own checks depend on how busy the machine is.
    warned = {check["name"] for check in report["checks"] if check["status"] == "warning"}
    assert warned <= {"speed"}


def test_raw_pixels_draw_a_warning_that_gives_the_flags(shared, reference_models, tmp_path):
    model, images = reference_models / "resnet18-flowers.xml", shared / "flowers102" / "train"
    flags = ["--limit", 16, "--mean", "0,0,0", "--std", "1,1,1"]
    for index, image in enumerate(sorted(images.glob("*/*.jpg"))[::64]):
        (tmp_path / f"{index}.jpg").symlink_to(image)
    report = report_of(tmp_path, model, "--calib", tmp_path, *flags)
    assert any("--mean 123.675,116.28,103.53" in warning for warning in report["warnings"])
