from types import SimpleNamespace

import pytest

from eightfold.quant.cli import main
from support.commands import write_cnn
from support.pictures import write_pictures


@pytest.fixture
def cli(capsys):
    """Runs `eightfold ...` in this process, and checks its exit status."""

    def run(*args, status=0):
        try:
            got = main(list(map(str, args)))
        except SystemExit as stop:
            got = stop.code
        out, err = capsys.readouterr()
        assert got == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, holding model.onnx and 40 images in 4 class folders under images/."""
    monkeypatch.chdir(tmp_path)
    write_cnn(tmp_path / "model.onnx")
    write_pictures(tmp_path / "images", [f"{index % 4}/{index:02}.png" for index in range(40)])
    return tmp_path
