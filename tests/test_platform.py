"""What differs between operating systems: names, processes, locks and renames.

It needs only pytest and the package, so every wheel can run it: pytest --noconftest FILE
"""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.cli import main
from eightfold.quant.output import locks
from eightfold.runtime import ModelError, Session, available_isas
from support.commands import EXAMPLES, contents, run_process, write_cnn

NAME = "мой 模型 é"


def test_every_format_under_names_in_other_alphabets(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "папка 画像").mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(EXAMPLES / "digits.onnx", "ψηφία.onnx")
    shutil.copytree(EXAMPLES / "digits/test/7", "семь 7")
    shutil.copytree(EXAMPLES / "digits/calib", "校正 data")
    models = [f"{NAME}{suffix}" for suffix in (".onnx", ".xml", ".tflite", ".c", ".e8")]
    command = ["quantize", "ψηφία.onnx", "--calib", "校正 data", "--limit", 32, "--threads", 2]
    command += ["--stats", f"{NAME}.stats", "--report", f"{NAME}.json"]
    done = run_process(*command, *(f"--output={name}" for name in models))
    assert done.returncode == 0, done.stderr
    assert b"onnxruntime" in done.stdout
    assert b"not checked with onnxruntime" not in done.stdout + done.stderr
    assert json.loads((folder / f"{NAME}.json").read_bytes())
    first = (folder / models[0]).read_bytes()
    assert main([*map(str, command), "-o", models[0]]) == 0  # over the old file, from saved numbers
    assert (folder / models[0]).read_bytes() == first
    for name in models:
        capsys.readouterr()
        assert main(["run", str(folder / name), "семь 7"]) == 0
        assert "class 7" in capsys.readouterr().out.splitlines()[1]
    assert not list(folder.glob(".eightfold*"))

    feeds = {"image": np.random.default_rng(0).normal(size=(1, 1, 32, 32)).astype(np.float32)}
    reference = Session(models[0], isa="reference")
    for isa in available_isas():
        np.testing.assert_equal(Session(models[-1], 2, isa).run(feeds), reference.run(feeds))
    with pytest.raises(ModelError, match="нет"):
        Session("нет.e8")


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The files of a folder with old.onnx, new.onnx, and out/ holding the first as IR."""
    monkeypatch.chdir(tmp_path)
    write_cnn(tmp_path / "new.onnx", classes=5)
    (tmp_path / "out").mkdir()
    save_model(load_model(write_cnn(tmp_path / "old.onnx")), tmp_path / "out" / f"{NAME}.xml")
    return contents(tmp_path)


def convert_until(stop):
    """Runs `stop` when the new weights are in place, and the new .xml is not."""
    program = f"""if True:
        import itertools, os, signal, sys
        from eightfold.quant.cli import main
        count, replace = itertools.count(), os.replace
        os.replace = lambda *paths: (next(count) == 3 and {stop}, replace(*paths))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.exit(main())"""
    command = [sys.executable, "-c", program, "convert", "new.onnx", f"out/{NAME}.xml"]
    return subprocess.run(command, capture_output=True, text=True)


def test_an_interrupted_write_leaves_the_old_files(written, tmp_path):
    done = convert_until("signal.raise_signal(signal.SIGINT)")
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "eightfold: interrupted\n")
    assert contents(tmp_path) == written


def test_a_killed_write_is_undone_by_the_next_reader(written, tmp_path):
    assert convert_until("os._exit(9)").returncode == 9
    assert not (tmp_path / "out" / f"{NAME}.xml").exists()
    load_model(f"out/{NAME}.xml")
    assert contents(tmp_path) == written


def test_writers_take_turns(tmp_path):
    with locks.turn_in(tmp_path), pytest.raises(TimeoutError), locks.turn_in(tmp_path, wait=False):
        pass
    with locks.turn_in(tmp_path, wait=False):
        assert (tmp_path / locks.TURN_FILE).exists()
    assert not contents(tmp_path)
