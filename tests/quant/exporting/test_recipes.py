"""The recipes of docs/deploying.md, run as they are written."""

import re
import shlex

from eightfold.quant.cli import main
from support.commands import EXAMPLES
from support.litert import xnnpack_share

PAGE = (EXAMPLES.parent / "docs" / "deploying.md").read_text("utf-8")


def test_each_recipe_reads_the_digit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for command in re.findall(r"```sh\n(?:eightfold )?((?:quantize|verify) .*)\n", PAGE):
        assert main(shlex.split(command)) == 0
    assert "LiteRT" in capsys.readouterr().out
    taken, layers = xnnpack_share("digits.tflite")
    assert taken == layers > 0
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    assert capsys.readouterr().out.split() == ["7"] * 3
