"""Valid model files to start from: those that the tests build, without the reference data."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from harness import MAX_INPUT_BYTES, ROOT, WORK

_FOLDER = WORK / "built"
_TESTS = ("formats", "importing", "exporting", "c/test_c_files.py", "test_graph_forms.py")


@cache
def built(suffix: str) -> list[Path]:
    from eightfold.quant import load_model
    from eightfold.runtime import ModelError

    if not _FOLDER.exists():
        subprocess.run([sys.executable, __file__], cwd=ROOT, check=False)
    listing = _FOLDER / f"valid{suffix}.txt"
    if not listing.exists():
        valid = {}
        for path in sorted(_FOLDER.rglob(f"*{suffix}")):
            if path.is_file() and path.stat().st_size < MAX_INPUT_BYTES // 2:
                try:
                    load_model(path)
                except ModelError as error:
                    if "hold no weights" not in str(error):
                        continue
                valid[path.read_bytes()] = str(path)
        listing.write_text("\n".join(valid.values()))
    return [*map(Path, listing.read_text().splitlines())]


def onnx_models() -> Iterator[onnx.ModelProto]:
    return map(onnx.load, built(".onnx"))


def recipes() -> Iterator[bytes]:
    """The TFLite files again, as recipes."""
    from eightfold.quant.formats.tflite.reader import read_network

    def fields(key: str, values: Any) -> str:
        return " ".join(f"{key}: {value}" for value in np.ravel(values))

    for network in map(read_network, built(".tflite")):
        used = {t: None for o in network.operators for t in (*o.inputs, *o.outputs) if t}
        names, lines = {None: '""'} | {t: f'"t{at}"' for at, t in enumerate(used)}, []
        for t in used:
            text = f"type: {t.dtype.name.upper()} shape {{ {fields('dim', t.shape)} }}"
            if t.data is not None:
                tag, words = ("explicit", t.data.flat) if t.data.size < 9 else ("gaussian", (0, 1))
                text += f' filler {{ tag: "{tag}" {fields("arg", [repr(str(w)) for w in words])} }}'
            if t.encoding:
                encoding = (
                    fields("scale", t.encoding.scale),
                    fields("zero_point", t.encoding.zero_point),
                )
                text += (
                    f" quant {{ {' '.join(encoding)} quantized_dimension: {t.encoding.axis or 0} }}"
                )
            lines.append(f"operand {{ name: {names[t]} {text} }}")

        def ends(part: Any, names: dict[Any, str] = names) -> str:
            sides = ("input", part.inputs), ("output", part.outputs)
            return " ".join(fields(side, [*map(names.get, tensors)]) for side, tensors in sides)

        for o in network.operators:
            options = " ".join(fields(key, value) for key, value in o.options.items())
            lines.append(f'operation {{ type: "{o.kind}" {ends(o)} all_options {{ {options} }} }}')
        yield "\n".join([*lines, ends(network)]).encode()


def operator_tests() -> Iterator[bytes]:
    """The ONNX models of one node again, as tests. Their answers are wrong, which is no fault."""

    def tensor(array: np.ndarray) -> dict[str, Any]:
        return {"data": array.ravel().tolist(), "dims": array.shape, "type": array.dtype.name}

    x = tensor(np.ones((1, 4, 6, 7), "f4"))
    for model in onnx_models():
        if len(model.graph.node) != 1:
            continue
        [node] = model.graph.node
        if any(found.type in (found.TENSOR, found.GRAPH) for found in node.attribute):
            continue
        arrays = {t.name: tensor(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer}
        inputs = [arrays.get(name, x) if name else {"data": None} for name in node.input]
        test = {
            "name": "test",
            "operator": node.op_type,
            "opset": {"domain": node.domain, "version": 1 if node.domain else 19},
            "attributes": [
                {
                    "name": found.name,
                    "type": found.AttributeType.Name(found.type).lower(),
                    "data": onnx.helper.get_attribute_value(found),
                }
                for found in node.attribute
            ],
            "cases": [{"name": "case", "inputs": inputs, "outputs": [tensor(np.ones(1, "f4"))]}],
        }
        yield json.dumps([test], default=bytes.decode).encode()


class _OwnFilesOnly:
    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        items[:] = [item for item in items if "shared" not in item.fixturenames]


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    tests = [f"tests/quant/{name}" for name in _TESTS]
    pytest.main(["-q", f"--basetemp={_FOLDER}", *tests], plugins=[_OwnFilesOnly()])
