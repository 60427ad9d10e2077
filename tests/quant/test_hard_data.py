"""Untidy and plentiful images, from the folder to the written model."""

import gc
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from eightfold.quant import quantize
from eightfold.quant.cli import main
from eightfold.quant.inputs.defaults import EFFORTS
from eightfold.runtime import Session
from support.commands import contents, write_cnn
from support.oracles import run_onnxruntime
from support.pictures import picture, write_pictures


def test_litter_and_unreadable_images_leave_the_model_as_it_was(tmp_path):
    model = write_cnn(tmp_path / "model.onnx")
    images = write_pictures(tmp_path / "images", [f"{index}.png" for index in range(8)])
    quantize(model, images, output=tmp_path / "clean.onnx", effort="fast")
    write_pictures(images, ["__MACOSX/._0.png", ".ipynb_checkpoints/0.png"])
    (images / "0.png").rename(images / "0.PNG")
    picture(1).save(images / "1.webp", lossless=True)
    picture(2).convert("RGBA").save(images / "2.png")
    (images / "1.png").unlink()
    (images / "loop").symlink_to(images)
    (images / "cut.png").write_bytes((images / "3.png").read_bytes()[:200])
    for name in (".DS_Store", "notes.txt"):
        (images / name).write_bytes(b"\xff not an image")
    report = quantize(model, images, output=tmp_path / "untidy.onnx", effort="fast").report
    assert (tmp_path / "untidy.onnx").read_bytes() == (tmp_path / "clean.onnx").read_bytes()
    assert [words for words in report.warnings if str(images) in words] == [
        f"skipped {images / 'cut.png'}: it is cut off. Download or copy it again."
    ]


def test_images_of_three_sizes_give_a_uint8_model_for_a_fourth(tmp_path):
    form = {"input_type": TensorProto.UINT8, "opening": [("Div", 255)], "classes": None}
    model = write_cnn(tmp_path / "model.onnx", shape=("n", 3, "h", "w"), **form)
    for seed, size in enumerate([(32, 32), (64, 32), (32, 96)] * 4):
        picture(seed, *size).save(tmp_path / f"{seed}.png")
    quantize(model, tmp_path, output=tmp_path / "int8.onnx", effort="fast")
    assert onnx.load(tmp_path / "int8.onnx").graph.input == onnx.load(model).graph.input
    feed = {"x": np.asarray(picture(99, 21, 13)).transpose(2, 0, 1)[None].copy()}
    (wanted,) = run_onnxruntime(onnx.load(model), feed)
    got = Session(tmp_path / "int8.onnx").run(feed)["y"]
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_a_list_scores_as_its_class_folders_do(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cnn(tmp_path / "model.onnx")
    names = [f"{index % 4}/{index:02}.png" for index in range(15)]
    write_pictures(tmp_path / "val", names)
    (tmp_path / "val.txt").write_text("".join(f"{n[2:]} {int(n[0]) + 1}\n" for n in names))
    folders, listed = (quantize("model.onnx", "val", x, effort="fast") for x in ("val", "val.txt"))
    assert listed.report.accuracy == folders.report.accuracy
    assert "numbers in val.txt, counting from 1" in str(listed.report)
    assert main(["run", "model.onnx", "val.txt"]) == 0
    assert capsys.readouterr().out.count(".png\n") == 15


@pytest.mark.parametrize("effort", EFFORTS)
def test_more_images_take_no_more_memory_or_disk(tmp_path, monkeypatch, effort):
    """Only what Python and numpy allocate is traced. The buffers are shrunk, to fill sooner."""
    monkeypatch.setattr("eightfold.quant.scheme.holdout.MOST_HELD_BACK", 2)
    monkeypatch.setattr("eightfold.quant.scheme.calibration._SAMPLES_TO_RERUN", 4)
    model = write_cnn(tmp_path / "model.onnx", shape=(1, 3, 48, 48))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    before, peaks = contents(tmp_path), []

    def samples(count):
        random = np.random.default_rng(0)
        yield from (random.standard_normal((1, 3, 48, 48), np.float32) for _ in range(count))
        assert {path: data for path, data in contents(tmp_path).items() if data} == before

    for count in (34, 82):
        gc.collect()
        tracemalloc.start()
        result = quantize(model, samples(count), effort=effort, threads=1, explain=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert result.report.calibration.samples == count
    assert peaks[1] - peaks[0] < 24 * (3 * 48 * 48 * 4)  # half of what the 48 more samples weigh
    assert contents(tmp_path) == before
