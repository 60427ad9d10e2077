"""The recipes of docs/deploying.md, run as they are written."""

import re
import shlex

import pytest

from eightfold.quant.cli import main
from support.commands import EXAMPLES
from support.litert import xnnpack_share

PAGE = (EXAMPLES.parent / "docs" / "deploying.md").read_text("utf-8")


def test_each_recipe_reads_the_digit(tmp_path, monkeypatch, capsys):
    for module in ("tflite_micro", "ethosu", "onnxruntime_qnn"):
        pytest.importorskip(module, reason="needs the vendors' extras")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for command in re.findall(r"^(?:eightfold )?((?:quantize|verify) .*)$", PAGE, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    printed = capsys.readouterr().out
    assert "LiteRT" in printed and len(re.findall(r"Partitions +1 on the NPU", printed)) == 2
    taken, layers = xnnpack_share("digits.tflite")
    assert taken == layers > 0
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    assert capsys.readouterr().out.split() == ["7"] * 4
