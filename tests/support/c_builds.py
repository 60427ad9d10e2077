"""Builds written C under strict flags, and compares it with the reference's fixed-point mode."""

import subprocess

import numpy as np

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.c.host import HostBuild
from eightfold.runtime import Session

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]


def check_in_c(model, feeds, folder, tolerance=0.0, flags=("-O1",)):
    """Exact unless a tolerance is given, which is for float heads."""
    save_model(model, path := folder / "net.c")
    build = HostBuild(path, ["cc", *STRICT, *flags])
    expected = Session(load_model(path)).run(feeds)
    for _ in range(2):  # the second run finds the first one's leavings in the arena
        for (name, wanted), got in zip(expected.items(), build.run([*feeds.values()]), strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=name, strict=True)
    return build


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
