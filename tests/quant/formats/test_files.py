"""What holds for every format: paths, stand-in files, versions, and writing whole or not at all."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eightfold.quant import formats, load_model, save_model
from eightfold.quant.formats import default_extension, output_files, source_files
from eightfold.runtime import ModelError
from support.onnx_text import saved, text_model
from support.oracles import assert_close, run_float
from support.random_graphs import random_graph

WRITTEN = ["m.onnx", "m.xml"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_paths():
    assert source_files("a.b.xml") == output_files("a.b.xml") == [Path("a.b.xml"), Path("a.b.bin")]
    assert [default_extension(name) for name in ("a.XML", "a.expect")] == [".xml", ".onnx"]
    with pytest.raises(ModelError, match=r"cannot write.*'\.expect'.*\.onnx, \.xml"):
        output_files("a.expect")
    with pytest.raises(ModelError, match=r"cannot read.*'\.pt'"):
        load_model("a.pt")


@pytest.mark.parametrize("name", [*WRITTEN, "m.expect"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
    ],
)
def test_what_stands_in_for_a_model_is_named(name, content, cause, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}: .*{cause}"):
        load_model(tmp_path / name)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_newer_format_version_is_refused(name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(formats, "FORMAT_VERSION", formats.FORMAT_VERSION + 1)
        save_model(random_graph(0), tmp_path / name)
    with pytest.raises(ModelError, match="newer eightfold"):
        load_model(tmp_path / name)


def test_bytes_depend_on_neither_locale_hash_seed_nor_path(tmp_path):
    model, odd = random_graph(1), tmp_path / "模型 тест é"
    model.graph[0].name = model.graph.outputs[0].name = "層 é"
    source = tmp_path / "source.onnx"
    save_model(model, source)
    for folder in tmp_path / "plain", odd:
        folder.mkdir()
    for name in WRITTEN:
        save_model(load_model(source), tmp_path / "plain" / name)
    script = (
        "import sys; from eightfold.quant import load_model, save_model\n"
        "for path in sys.argv[2:]: save_model(load_model(sys.argv[1]), path); load_model(path)"
    )
    settings = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", script, source, *(odd / name for name in WRITTEN)]
    subprocess.run(command, env=os.environ | settings, check=True)
    assert contents(odd) == contents(tmp_path / "plain")
    assert load_model(odd / "m.xml").graph.outputs[0].name == "層 é"


@pytest.mark.parametrize("has_old", [False, True])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_at_any_step_leaves_what_was_there(fault, has_old, tmp_path, monkeypatch):
    path, new = tmp_path / "m.xml", random_graph(1)
    if has_old:
        save_model(random_graph(0), path)
    before, countdown, seen = contents(tmp_path), [], []

    def failing(function):
        def step(*arguments):
            seen.append({k: v for k, v in contents(tmp_path).items() if k.startswith("m.")})
            if countdown and countdown.pop():
                raise fault
            return function(*arguments)

        return step

    for name in "fsync", "replace":
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for healthy_steps in range(7 if has_old else 5):
        countdown[:] = [True] + [False] * healthy_steps
        with pytest.raises(type(fault)):
            save_model(new, path)
        assert contents(tmp_path) == before
        assert len(list(tmp_path.iterdir())) == len(before)
    save_model(new, path)
    assert sorted(contents(tmp_path)) == ["m.bin", "m.xml"]
    # Each of these is what a kill would have left.
    assert all(state == before for state in seen if "m.xml" in state)


def test_an_unwritable_place_is_named(tmp_path):
    with pytest.raises(OSError, match=r"absent.m\.xml"):
        save_model(random_graph(0), tmp_path / "absent/m.xml")
    (tmp_path / "m.bin").mkdir()
    with pytest.raises(ModelError, match=r"m\.bin: it is not a file"):
        save_model(random_graph(0), tmp_path / "m.xml")
    assert [path.name for path in tmp_path.iterdir()] == ["m.bin"]


def test_weights_bind_to_inputs_by_name(tmp_path):
    path = saved(text_model("y = Mul(x, w)", "float[2] w, float[2]"), tmp_path)
    np.savez(tmp_path / "w.npz", w=[2, 3])
    model = load_model(path, tmp_path / "w.npz")
    assert_close(run_float(model, {"x": np.float32([1, 2])}), [np.float32([2, 6])])
    np.savez(tmp_path / "w.npz", w=np.array([None, None]))
    for weights, cause in [
        ({"v": np.ones(2)}, "'v'.*one of: w, x"),
        ({"w": np.ones(3)}, r"'w' as float64 \[3\]"),
        (tmp_path / "w.npz", "cannot read weights"),
        (path, "cannot read weights"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load_model(path, weights)
