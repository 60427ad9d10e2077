"""onnxruntime's operator test files (.jsonc): each case is a one-node model and its answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import pyjson5

from ....runtime import ModelError, Session
from ....runtime.graph.building import IR_VERSION, OPSET
from ..common.files import check_is_model_file, naming, read_text
from ..common.limits import MAX_DEPTH
from ..common.shaped_builder import blaming
from ..common.tidy import tidy
from ..onnx.graph import from_proto

# The tolerances of onnxruntime's own runner on a CPU. A value passes if it meets either.
ABSOLUTE_TOLERANCE = 1e-4
RATIO_TOLERANCE = 1.000001

_ELEMENTS = {"int": int, "float": float, "string": str}
_TYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64")


@dataclass(frozen=True)
class Case:
    name: str
    proto: onnx.ModelProto  # every operand is an input, weights too
    inputs: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray]

    def model(self) -> ir.Model:
        model = from_proto(self.proto)
        tidy(model)
        return model


@dataclass(frozen=True)
class CaseResult:
    name: str
    fault: str | None  # None if the case passed

    def __str__(self) -> str:
        return f"pass  {self.name}" if self.fault is None else f"FAIL  {self.name}: {self.fault}"


def run_cases(path: Path, threads: int = 1) -> Iterator[CaseResult]:
    """A case that cannot be run fails, and the others go on. A bad file is a ModelError."""
    with naming(path):
        check_is_model_file(path)
        cases = read_cases(path)
    for case in cases:
        try:
            actual = Session(case.model(), threads).run(case.inputs)
            faults = (_mismatch(name, actual[name], want) for name, want in case.expected.items())
            fault = next(filter(None, faults), None)
        except ModelError as error:
            fault = str(error).splitlines()[0]
        yield CaseResult(case.name, fault)


def read(path: Path) -> ir.Model:
    cases = read_cases(path)
    if len(cases) > 1:
        raise ModelError(
            f"it holds {len(cases)} test cases, not one model. Run them with `eightfold run`."
        )
    return cases[0].model()


def read_cases(path: Path) -> list[Case]:
    try:
        tests = pyjson5.decode(read_text(path), maxdepth=MAX_DEPTH)
    except pyjson5.Json5DecoderException as error:
        raise ModelError(
            f"it is incomplete or not JSON with comments: {error.message}. Mend that place."
        ) from error
    cases = []
    for number, test in enumerate(tests if isinstance(tests, list) else [], 1):
        with blaming(f"test {number}"):
            cases += [_case(test, fields) for fields in test["cases"]]
    if not cases:
        raise ModelError("it holds no list of tests with cases. Name an operator test file.")
    return cases


def _case(test: Mapping[str, Any], fields: Mapping[str, Any]) -> Case:
    operands, inputs = _tensors("input", fields["inputs"])
    results, expected = _tensors("output", fields["outputs"])
    if not expected:
        raise ValueError("a case expects no output")
    opset = {"domain": "", "version": OPSET, **test.get("opset", {})}
    node = onnx.helper.make_node(test["operator"], operands, results, test["operator"])
    node.domain = opset["domain"]
    node.attribute.extend(map(_attribute, test.get("attributes", ())))
    graph = onnx.helper.make_graph(
        [node],
        "case",
        [_value_info(name, array, array.shape) for name, array in inputs.items()],
        [_value_info(name, array, None) for name, array in expected.items()],
    )
    versions = {"": OPSET, opset["domain"]: opset["version"]}
    imports = [onnx.helper.make_opsetid(*item) for item in versions.items()]
    proto = onnx.helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    return Case(f"{test['name']} / {fields['name']}", proto, inputs, expected)


def _tensors(
    role: str, entries: Sequence[Mapping[str, Any]]
) -> tuple[list[str], dict[str, np.ndarray]]:
    """A name for each place, empty where an optional tensor is left out, and the arrays."""
    names = ["" if entry["data"] is None else f"{role}_{i}" for i, entry in enumerate(entries)]
    arrays = {}
    for name, entry in zip(names, entries, strict=True):
        if name and entry["type"].removeprefix("u") not in _TYPES:
            raise ModelError(f"tensors of type {entry['type']} are not supported. Leave it out.")
        if name:
            with np.errstate(over="ignore"):  # a float that is too large is infinite
                arrays[name] = np.array(entry["data"], entry["type"]).reshape(entry["dims"])
    return names, arrays


def _value_info(name: str, array: np.ndarray, shape: Sequence[int] | None) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element, shape)


def _attribute(entry: Mapping[str, Any]) -> onnx.AttributeProto:
    """By its stated type, since a float may be written as 2."""
    kind, data = entry["type"], entry["data"]
    if (element := _ELEMENTS.get(kind.removesuffix("s"))) is None:
        raise ModelError(f"attributes of type {kind} are not supported. Leave that test out.")
    value = [*map(element, data)] if kind.endswith("s") else element(data)
    code = getattr(onnx.AttributeProto, kind.upper())
    return onnx.helper.make_attribute(entry["name"], value, attr_type=code)


def _mismatch(name: str, actual: np.ndarray, expected: np.ndarray) -> str | None:
    if actual.shape != expected.shape:
        return f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}"
    agrees = actual == expected
    if expected.dtype.kind == "f":
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            agrees |= (np.isnan(a) & np.isnan(b)) | (abs(a - b) < ABSOLUTE_TOLERANCE)
            agrees |= (a * b > 0) & (np.maximum(a / b, b / a) < RATIO_TOLERANCE)
    if agrees.all():
        return None
    first = int(np.argmin(agrees))
    return (
        f"{agrees.size - agrees.sum()} of {agrees.size} values of {name} differ; at index {first} "
        f"it is {actual.flat[first]!s}, not {expected.flat[first]!s}"
    )
