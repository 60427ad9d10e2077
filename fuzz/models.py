"""Fuzzes the readers of model files, and what `inspect` and `convert` then do with the graph."""

import argparse
import contextlib
import io
import json
import math
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import harness  # first, since it switches telemetry off
import model_mutations as mutate
import model_seeds
import numpy as np
import onnx
import onnx_ir  # noqa: F401  # imported here, so that the workers need not
import onnxruntime  # noqa: F401
from google.protobuf import text_format
from harness import Target
from model_mutations import BIN_MARK, Mutate, Seeds
from mutations import packed_number

from eightfold.quant import api, load_model  # noqa: F401  # the commands import it all later
from eightfold.quant.cli import convert, inspect
from eightfold.quant.formats.common import limits
from eightfold.quant.formats.importers.operator_tests import run_cases
from eightfold.quant.output.saving import contents_for
from eightfold.runtime import ModelError, Session
from eightfold.runtime.program_file import checksum
from support.onnx_text import saved, text_model

# A model just within the real limits may need more time and memory than an input gets here.
limits.MAX_MADE_BYTES = limits.MAX_TENSOR_BYTES = 2**24


def _command(module: ModuleType, *words: object) -> None:
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    module.main(parser.parse_args(list(map(str, words))))


def use(path: Path, *flags: object) -> None:
    """One command, chosen by the input. What is written has the input's name in its own."""
    endings = ("", "", ".onnx", ".xml", ".tflite", ".c", ".e8")
    if ending := endings[zlib.crc32(path.read_bytes()) % len(endings)]:
        _command(convert, path, f"{path}{ending}", *flags)
    else:
        _command(inspect, path, *flags)


def _use_pair(path: Path) -> None:
    xml, _, weights = path.read_bytes().partition(BIN_MARK)
    path.write_bytes(xml)
    path.with_suffix(".bin").write_bytes(weights)
    use(path)


def _use_ngraph(path: Path) -> None:
    """With the weights that the first attempt asks for."""
    try:
        use(path)
    except ModelError as error:
        wanted = re.findall(r"^  (\w+): \w+ (\[[\d,]*\])", str(error), re.MULTILINE)
        shapes = {name: json.loads(shape) for name, shape in wanted}
        if not shapes or any(math.prod(max(n, 1) for n in s) > 2**20 for s in shapes.values()):
            raise
        with zipfile.ZipFile(path.with_suffix(".npz"), "w") as archive:
            for name, shape in shapes.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.ones(shape, "f4"))
        use(path, "--weights", path.with_suffix(".npz"))


def _use_program(path: Path) -> None:
    """With a mended checksum. fuzz/native/ runs the program; this reads what only Python does."""
    data = path.read_bytes()
    data += bytes(-len(data) % 4)
    checked = struct.pack("<Q", len(data)) + data[40:]
    path.write_bytes(data[:16] + struct.pack("<2Q", *checksum([checked])) + checked)
    Session(path)
    use(path)


def _programs() -> Iterator[bytes]:
    for path in model_seeds.built(".onnx")[::8]:
        with contextlib.suppress(ModelError):
            (pieces,) = contents_for(load_model(path), Path("seed.e8")).values()
            yield b"".join(pieces)


def _use_cases(path: Path) -> None:
    list(run_cases(path))
    use(path)


_NEEDS_WEIGHTS = text_model("y = Conv(x, w, b)", "float[2,1,k,3] w, float[2] b, float[1,1,4,4]")


def _use_weights(path: Path) -> None:
    model = saved(_NEEDS_WEIGHTS, path.parent, f"{path.name}.onnx")
    _command(convert, model, f"{path}.xml", "--weights", path)


def _weights() -> Iterator[bytes]:
    for save in np.savez, np.savez_compressed:
        for dtype in "<f4", ">f8", "f2", "i1", "?":
            save(file := io.BytesIO(), w=np.ones((2, 1, 3, 3), dtype, "F"), b=np.ones(2, dtype))
            yield file.getvalue()


def _files(suffix: str) -> Seeds:
    return lambda: map(Path.read_bytes, model_seeds.built(suffix))


def _pairs() -> Iterator[bytes]:
    for path in model_seeds.built(".xml"):
        with contextlib.suppress(FileNotFoundError):
            yield path.read_bytes() + BIN_MARK + path.with_suffix(".bin").read_bytes()


def _onnx_as(write: Callable[[onnx.ModelProto], str]) -> Seeds:
    return lambda: (write(m).encode() for m in model_seeds.onnx_models() if m.ByteSize() < 2000)


def _comments() -> Iterator[bytes]:
    """Nothing reads the code before it."""
    return (seed[seed.index(b"/* eightfold-model") :] for seed in _files(".c")())


def _target(
    name: str, seeds: Seeds, mutator: Callable[[Seeds], Mutate], run: Callable[[Path], None] = use
) -> Target:
    return Target(name, seeds, run, mutator(seeds))


TARGETS = {
    "onnx": _target("model.onnx", _files(".onnx"), mutate.onnx_binary),
    "pbtxt": _target("model.pbtxt", _onnx_as(text_format.MessageToString), mutate.text),
    "onnxtxt": _target("model.onnxtxt", _onnx_as(onnx.printer.to_text), mutate.text),
    "openvino": _target("model.xml", _pairs, mutate.text, _use_pair),
    "tflite": _target("model.tflite", _files(".tflite"), mutate.tflite),
    "recipe": _target("model.recipe", model_seeds.recipes, mutate.text),
    "ngraph": _target("model.json", _files(".json"), mutate.json_tree, _use_ngraph),
    "jsonc": _target("model.jsonc", model_seeds.operator_tests, mutate.json_tree, _use_cases),
    "c": _target("model.c", _comments, mutate.c_comment),
    "e8": Target("model.e8", _programs, _use_program, packed_number),
    "weights": Target("weights.npz", _weights, _use_weights, mutate.npz()),
}

if __name__ == "__main__":
    sys.exit(harness.main(TARGETS))
