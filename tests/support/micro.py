"""Runs .tflite files in any build of TFLite Micro.

Micro runs in another process, which is this file: it aborts on a fault, and old builds need
numpy 1. So nothing of ours is imported here.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ARENA_BYTES = 2**25


class MicroRun(NamedTuple):
    outputs: list[np.ndarray]  # each with a leading axis of samples
    arena_bytes: int


def run_micro(
    path: Path, inputs: Sequence[np.ndarray], outputs: int = 1, build: str | None = None
) -> MicroRun:
    """Each input has a leading axis of samples. `build` is a folder that holds another version."""
    with tempfile.TemporaryDirectory() as folder:
        arrays = Path(folder) / "arrays.npz"
        np.savez(arrays, *inputs)
        command = [sys.executable, "-P", __file__, path, arrays, str(outputs)]
        environment = os.environ | ({"PYTHONPATH": build} if build else {})
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(f"TFLite Micro fails on {path}: {done.stderr[-1000:]}")
        arena = re.findall(r"Arena allocation total (\d+)", done.stdout + done.stderr)
        with np.load(arrays) as results:
            return MicroRun(list(results.values()), int(arena[0]))


def _main(path: str, arrays: str, outputs: str) -> None:
    from unittest.mock import Mock

    # Old builds import TensorFlow, for file helpers that the interpreter does not call.
    for module in ("", ".python", ".python.platform", ".python.util"):
        sys.modules[f"tensorflow{module}"] = Mock()
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(path, arena_size=_ARENA_BYTES)
    with np.load(arrays) as stored:
        inputs = list(stored.values())
    results = []
    for sample in zip(*inputs, strict=True):
        for index, x in enumerate(sample):
            interpreter.set_input(np.ascontiguousarray(x), index)
        if interpreter.invoke():
            sys.exit("an operator failed")
        results.append([interpreter.get_output(index).copy() for index in range(int(outputs))])
    interpreter.print_allocations()
    np.savez(arrays, *map(np.stack, zip(*results, strict=True)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
