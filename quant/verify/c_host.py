"""Builds a written NAME.c with the host's compiler, and runs it in this process."""

import ctypes
import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...runtime import ModelError
from ...runtime.native_graph import Shape
from ..formats.common.files import read_text
from ..output.drafts import scratch_folder

_ENTRY = re.compile(r"^void (\w+)_run(|_int8)\((.*)\);$", re.MULTILINE)
_PARAMETER = re.compile(r"(float|int8|int32)(?:_t)? \*((?:in|out)put\d*)")

Ports = dict[str, tuple[np.dtype, Shape]]


class HostBuild:
    """`command` is the compiler with any flags, by default $CC or cc."""

    def __init__(self, path: Path, command: Sequence[str] = ()) -> None:
        self._entries = _entries(path.with_suffix(".h"))
        self.compiler, self._library = _built(path, command)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._call(*self._entries[""], inputs)

    def run_int8(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._call(*self._entries["_int8"], inputs)

    def _call(self, function: str, ports: Ports, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        wanted = [port for name, port in ports.items() if name.startswith("input")]
        shapes, given = [shape for _, shape in wanted], [array.shape for array in inputs]
        if given != shapes:
            raise ModelError(f"{function} takes the shapes {shapes}, not {given}. Feed it those.")
        arrays = [np.asarray(x, port[0], order="C") for x, port in zip(inputs, wanted, strict=True)]
        outputs = [np.empty(shape, dtype) for dtype, shape in list(ports.values())[len(wanted) :]]
        self._library[function](*(ctypes.c_void_p(x.ctypes.data) for x in (*arrays, *outputs)))
        return outputs


def compiler_fault() -> str | None:
    """Why the default compiler builds nothing that runs here, as when it is a cross-compiler."""
    with scratch_folder() as folder:
        (path := folder / "empty.c").write_text("#include <stdint.h>\nint8_t nothing;\n", "ascii")
        try:
            _built(path, ())
        except ModelError as error:
            return " ".join(str(error).replace(str(path), "an empty file").split())
    return None


def _built(path: Path, command: Sequence[str]) -> tuple[str, ctypes.CDLL]:
    """The compiler's name, and the library."""
    command = command or shlex.split(os.environ.get("CC", "")) or ["cc"]
    if shutil.which(command[0]) is None:
        raise ModelError(
            f"the C compiler '{command[0]}' was not found. Install one (apt install gcc), "
            "or name one in CC."
        )
    # The program may be several words, as in "ccache gcc". The user's flags go last, to win.
    program = list(itertools.takewhile(lambda word: not word.startswith("-"), command))
    flags = ["-std=c99", "-O3", "-shared", "-fPIC", *command[len(program) :]]
    compiler = _output_of([*program, "--version"], path).partition("\n")[0]
    with scratch_folder() as folder:
        library = folder / "net.so"
        _output_of([*program, *flags, "-o", str(library), "-x", "c", str(path.absolute())], path)
        try:
            return compiler, ctypes.CDLL(str(library))
        except OSError as error:
            raise ModelError(
                f"what '{shlex.join(command)}' builds from {path} does not load here "
                f"({error}). Name a compiler for this machine in CC."
            ) from error


def _entries(header: Path) -> dict[str, tuple[str, Ports]]:
    """The two functions by their endings, each with its name and its parameters."""
    text, entries = read_text(header) if header.is_file() else "", {}
    shapes = dict(re.findall(r"^#define (\w+)_SHAPE \{([\d, ]*)\}$", text, re.MULTILINE))
    for prefix, ending, parameters in _ENTRY.findall(text):
        ports: Ports = {}
        for kind, name in _PARAMETER.findall(parameters):
            sizes = re.findall(r"\d+", shapes.get(f"{prefix}{ending}_{name}".upper(), ""))
            ports[name] = np.dtype("float32" if kind == "float" else kind), tuple(map(int, sizes))
        entries[ending] = f"{prefix}_run{ending}", ports
    if len(entries) != 2:
        raise ModelError(f"{header} is missing or was changed. Write the .c file again.")
    return entries


def _output_of(command: Sequence[str], source: Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ModelError(f"{command[0]} cannot build {source}:\n{done.stderr[:2000].rstrip()}")
    return done.stdout
