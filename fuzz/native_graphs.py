"""Fuzzes Session with QDQ graphs whose shapes, attributes and constants are wrong.

Whatever runs on the kernels must also equal the numpy reference. fuzz/native/ goes below this.
"""

import math
import subprocess
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import harness  # first, since it switches telemetry off
import model_mutations
import numpy as np
import onnx
import onnxruntime  # noqa: F401  # imported here, so that the workers need not
import pytest

from eightfold.runtime import Session, available_isas
from eightfold.runtime.graph import shapes
from support.qdq import QdqBuilder

_SEEDS = harness.WORK / "graphs" / "seeds"
_LARGEST_SEED_BYTES = 12_000
_LARGEST_INPUT = 2**16
_OPEN_SIZE = 5


@cache
def _seeds() -> list[bytes]:
    if not _SEEDS.exists():
        subprocess.run([sys.executable, __file__, "--seeds"], cwd=harness.ROOT, check=True)
    return [path.read_bytes() for path in sorted(_SEEDS.iterdir())]


def _record_seeds() -> None:
    """The small graphs that the tests build, a few for each sequence of operators."""
    build = QdqBuilder.proto

    def build_and_keep(builder: QdqBuilder, *outputs: Any) -> onnx.ModelProto:
        model = build(builder, *outputs)
        if len(data := model.SerializeToString()) <= _LARGEST_SEED_BYTES:
            operators = " ".join(node.op_type for node in model.graph.node).encode()
            (_SEEDS / f"{zlib.crc32(operators):08x}-{zlib.crc32(data) % 3}").write_bytes(data)
        return model

    _SEEDS.mkdir(parents=True)
    QdqBuilder.proto = build_and_keep
    names = ("kernels", "lowering", "operators", "resize", "tables", "gates", "wide", "volumes")
    pytest.main(["-q", *(f"tests/runtime/test_{name}.py" for name in names)])


def _inputs(path: Path, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    for value in onnx.ModelProto.FromString(path.read_bytes()).graph.input:
        kind = value.type.tensor_type
        shape = [size.dim_value if size.dim_value > 0 else _OPEN_SIZE for size in kind.shape.dim]
        if value.name in names and math.prod(shape) <= _LARGEST_INPUT and len(shape) < 9:
            dtype = {2: np.uint8, 3: np.int8, 7: np.int64}.get(kind.elem_type, np.float32)
            yield value.name, abs(random.normal(0, 2, shape)).astype(dtype)


def _run(path: Path) -> None:
    isas, dice = available_isas(), zlib.crc32(path.read_bytes())
    session = Session(path, 1 + dice % 2, isas[dice // 2 % len(isas)])
    inputs = dict(_inputs(path, session.input_names))
    found = session.run(inputs)
    if not session.float_nodes:
        for name, wanted in Session(path, isa="reference").run(inputs).items():
            np.testing.assert_array_equal(found[name], wanted, strict=True)


if __name__ == "__main__" and sys.argv[1:] == ["--seeds"]:
    _record_seeds()
elif __name__ == "__main__":
    # Sizes near the real limit are valid, and would only be mistaken for hangs.
    shapes.MOST_ELEMENTS = 2**21
    mutate = model_mutations.onnx_binary(_seeds)
    sys.exit(harness.main({"graphs": harness.Target("m.onnx", _seeds, _run, mutate, False)}))
