"""Outputs are whole or absent, in real processes that are signalled or run out of room."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.cli import main
from eightfold.quant.output import locks
from eightfold.quant.output.destinations import check_destinations
from eightfold.quant.output.drafts import recover, scratch_folder, write_together
from eightfold.runtime import ModelError
from support.commands import command_line, write_cnn
from support.random_graphs import random_graph

resource = pytest.importorskip("resource")
NAMES = ["m.xml", "m.bin", "m.c", "m.h", "report.json"]
OLD = b"written by eightfold"  # as a header must say, to be replaced
STEPS = ("fsync", "replace", "unlink", "rmdir", "mkdir")


def in_process(function):
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(function()))
    process.start()
    process.join()
    return process.exitcode


def signal_at(step, number, functions=STEPS):
    """Makes this process signal itself before its `step`th change to the disk."""
    count = itertools.count()

    def hooked(function):
        def call(*arguments, **options):
            if next(count) == step:
                os.kill(os.getpid(), number)
            return function(*arguments, **options)

        return call

    for name in functions:
        setattr(os, name, hooked(getattr(os, name)))


def killed_at(step, function, functions=STEPS):
    def run():
        signal_at(step, signal.SIGKILL, functions)
        function()

    return in_process(run) == -signal.SIGKILL


def state(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def write(folder, version):
    write_together({folder / name: [version] for name in NAMES})


def assert_pairs_match(folder):
    found = state(folder)
    for first, second in ("m.xml", "m.bin"), ("m.c", "m.h"):
        assert first not in found or found[first] == found[second]


@pytest.mark.parametrize("old", [{}, dict.fromkeys(NAMES, b"old")], ids=["first", "again"])
def test_a_kill_at_any_step_is_undone_by_the_next_command(old, tmp_path, monkeypatch):
    monkeypatch.setattr("eightfold.quant.output.drafts._SECONDS_TO_LOCK", -1)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    outcomes = []
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        for name, content in old.items():
            (folder / name).write_bytes(content)
        if not killed_at(step, lambda folder=folder: write(folder, b"new")):
            break
        assert_pairs_match(folder)
        killed_at(step % 7, lambda folder=folder: recover(folder))
        assert_pairs_match(folder)
        check_destinations([folder / "other.onnx"], [])
        outcomes.append(state(folder))
    new = dict.fromkeys(NAMES, b"new")
    assert outcomes == [old] * outcomes.count(old) + [new] * outcomes.count(new)
    assert outcomes.count(old) > 2 * len(NAMES)


def test_a_model_that_a_kill_set_aside_is_found_by_reading_it(tmp_path):
    save_model(random_graph(0), tmp_path / "m.xml")
    before = state(tmp_path)
    assert killed_at(3, lambda: save_model(random_graph(1), tmp_path / "m.xml"), ["replace"])
    assert "m.xml" not in state(tmp_path)
    assert state(tmp_path)["m.bin"] != before["m.bin"]
    load_model(tmp_path / "m.xml")
    assert state(tmp_path) == before


@pytest.mark.parametrize("name", [".eightfold-cache", ".eightfold-settings"])
def test_a_users_folder_with_a_name_like_ours_stays(tmp_path, monkeypatch, name):
    monkeypatch.setattr("eightfold.quant.output.drafts._SECONDS_TO_LOCK", -1)
    (tmp_path / name).mkdir()
    (tmp_path / name / "net.stats").write_bytes(b"mine")
    recover(tmp_path)
    assert [path.read_bytes() for path in (tmp_path / name).iterdir()] == [b"mine"]


def test_files_put_there_since_the_kill_stay(tmp_path):
    write(tmp_path, b"old")
    assert killed_at(len(NAMES) + 2, lambda: write(tmp_path, b"new"), ["replace"])
    for name in NAMES:
        (tmp_path / name).write_bytes(b"the user's")
    recover(tmp_path)
    assert state(tmp_path) == dict.fromkeys(NAMES, b"the user's")


def test_the_drafts_of_a_living_process_are_left_alone(tmp_path):
    with scratch_folder(tmp_path) as folder:
        assert in_process(lambda: recover(tmp_path)) == 0
        assert folder.is_dir()
    assert not state(tmp_path)


@pytest.mark.parametrize("step", range(2 * len(NAMES)))
def test_a_second_writer_waits_for_the_renames_of_the_first(step, tmp_path, monkeypatch):
    write(tmp_path, b"old")
    count, replace, is_held_up = itertools.count(), os.replace, threading.Event()

    def write_second():
        write(tmp_path, b"second")
        is_held_up.set()

    def replace_slowly(*paths):
        if threading.current_thread() is not second and next(count) == step:
            second.start()
            is_held_up.wait()
        replace(*paths)

    second = threading.Thread(target=write_second)
    monkeypatch.setattr(os, "replace", replace_slowly)
    monkeypatch.setattr(locks.time, "sleep", lambda _: is_held_up.set())
    write(tmp_path, b"first")
    second.join()
    assert state(tmp_path) == dict.fromkeys(NAMES, b"second")


def test_a_writer_that_never_finishes_is_named(tmp_path, monkeypatch):
    write(tmp_path, b"old")
    monkeypatch.setattr(locks, "_SECONDS_TO_WAIT", 0)
    with locks.turn_in(tmp_path), pytest.raises(OSError, match="another command is putting"):
        write(tmp_path, b"new")
    assert state(tmp_path) == dict.fromkeys(NAMES, b"old")


@pytest.mark.parametrize("names", [["m.onnx"], ["m.xml", "m.bin"]])
def test_links_are_written_through_and_modes_are_kept(names, tmp_path):
    links, store, plain = folders = [tmp_path / name for name in ("links", "store", "plain")]
    for folder in folders:
        folder.mkdir()
    for name in names:
        (links / name).symlink_to(f"../store/{name}")
    save_model(random_graph(0), links / names[0])  # the links lead to nothing yet
    modes = dict(zip(names, [0o600, 0o464], strict=False))
    for name, mode in modes.items():
        (store / name).chmod(mode)
    check_destinations([links / name for name in names], [])
    for folder in links, plain:
        save_model(random_graph(1), folder / names[0])
    assert state(store) == state(links) == state(plain)
    assert all(path.is_symlink() for path in links.iterdir())
    assert {path.name: path.stat().st_mode & 0o777 for path in store.iterdir()} == modes


@pytest.mark.parametrize("suffix", [".xml", ".bin"])
def test_a_link_to_half_of_a_pair_is_refused(suffix, tmp_path):
    save_model(random_graph(0), tmp_path / "v1.xml")
    (tmp_path / f"m{suffix}").symlink_to(f"v1{suffix}")
    before = state(tmp_path)
    with pytest.raises(ModelError, match="Link both files"):
        check_destinations([tmp_path / "m.xml", tmp_path / "m.bin"], [])
    with pytest.raises(ModelError, match="Link both files"):
        save_model(random_graph(1), tmp_path / "m.xml")
    assert state(tmp_path) == before


def test_a_c_model_is_not_replaced_through_links_of_another_name(tmp_path):
    (tmp_path / "app").mkdir()
    for suffix in ".c", ".h":
        (tmp_path / f"v1{suffix}").write_bytes(OLD)
        (tmp_path / "app" / f"v1{suffix}").symlink_to(f"../v1{suffix}")
        (tmp_path / f"m{suffix}").symlink_to(f"v1{suffix}")
    check_destinations([tmp_path / "app/v1.c", tmp_path / "app/v1.h"], [])
    with pytest.raises(ModelError, match=r"v1\.c would no longer compile"):
        check_destinations([tmp_path / "m.c", tmp_path / "m.h"], [])


@pytest.mark.parametrize(
    ("target", "cause"),
    [("m.onnx", "circle"), ("absent/m.onnx", "No such file"), ("report.json", "are one file")],
)
def test_a_link_that_cannot_be_written_through_is_found_early(target, cause, tmp_path):
    (tmp_path / "m.onnx").symlink_to(target)
    with pytest.raises(ModelError, match=cause):
        check_destinations([tmp_path / "m.onnx", tmp_path / "report.json"], [])


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in "out", "tmp":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    write_cnn(tmp_path / "model.onnx")
    np.save("x.npy", np.random.default_rng(0).normal(size=(4, 3, 16, 16)).astype("f4"))
    write(tmp_path / "out", OLD)
    return tmp_path


CONVERT = ["convert", "model.onnx", "out/m.xml"]
QUANTIZE = "quantize model.onnx --calib x.npy --effort fast --threads 1 -o out/m.xml -o out/m.c"
QUANTIZE = [*QUANTIZE.split(), "--report", "out/report.json"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_between_the_renames_leaves_the_old_files(number, project, capfd):
    def run():
        signal.signal(number, signal.SIG_DFL)  # a background job ignores some
        signal_at(3, number, ["replace"])
        return main(CONVERT)

    assert in_process(run) == 128 + number
    assert capfd.readouterr().err == "eightfold: interrupted\n"
    assert state(project / "out") == dict.fromkeys(NAMES, OLD)


@pytest.mark.parametrize("command", [CONVERT, QUANTIZE], ids=["convert", "quantize"])
def test_a_full_disk_is_named_and_leaves_the_old_files(command, project, capfd):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        return main(command)

    assert in_process(run) == 2
    error = capfd.readouterr().err
    assert "out/m." in error
    assert "File too large" in error
    assert state(project / "out") == dict.fromkeys(NAMES, OLD)
    assert not state(project / "tmp")


def test_the_drafts_of_a_killed_quantize_go_with_the_next(project):
    assert killed_at(2, lambda: main(QUANTIZE), ["fsync"])
    assert state(project / "tmp")
    assert main(QUANTIZE) == 0
    assert sorted(state(project / "out")) == sorted(NAMES)
    assert not state(project / "tmp")


def test_a_name_that_the_folder_cannot_hold_is_found_early(tmp_path):
    with pytest.raises(ModelError, match="too long"):
        check_destinations([tmp_path / f"{'m' * 300}.onnx"], [])


def test_help_into_a_closed_pipe_gives_no_complaint():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command_line("--help"), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
