"""Builds written C under strict flags, and compares it with the reference's fixed-point mode."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from eightfold.quant import load_model, save_model
from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import Session

from .commands import EXAMPLES

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]


def check_in_c(model, feeds, folder, tolerance=0.0, compiler=("cc", "-O0")):
    """Exact unless a tolerance is given, which is for float heads."""
    save_model(model, path := folder / "net.c")
    build = HostBuild(path, [*compiler, *STRICT])
    expected = Session(load_model(path)).run(feeds)
    for _ in range(2):  # the second run finds the first one's leavings in the arena
        for (name, wanted), got in zip(expected.items(), build.run([*feeds.values()]), strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=name, strict=True)
    return build


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def macros_of(source):
    found = re.findall(r"^#define (\w+) (.+)$", source.with_suffix(".h").read_text(), re.MULTILINE)
    as_json = str.maketrans("{}", "[]", "()f")
    return {name: json.loads(text.translate(as_json)) for name, text in found}


def run_recipe(folder, *headings):
    """What the shell blocks of docs/c.md print: the first one, then those under `headings`."""
    page = (EXAMPLES.parent / "docs" / "c.md").read_text(encoding="utf-8")
    parts = [page, *(page.split(f"\n## {heading}\n")[1] for heading in headings)]
    script = "".join(part.split("```sh\n")[1].split("```")[0] for part in parts)
    (folder / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return output_of("bash", "-ec", script, cwd=folder, env=os.environ | {"PATH": path}).decode()
