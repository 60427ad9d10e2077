"""Reads nGraph's JSON, which keeps weights as Parameters and so holds no values for them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import empty_model
from ....runtime.graph.nodes import is_op, made_by, name_of
from ....runtime.graph.shapes import rank_of
from ..common.files import read_text
from ..common.limits import MAX_OPERATORS, check_count
from ..common.shaped_builder import ShapedBuilder, blaming
from .ngraph_operators import OPERATORS, NgraphNode

_WEIGHTED = ("BatchNormalization", "Conv", "ConvTranspose", "MatMul")  # in all inputs but the first
_REARRANGING = ("Cast", "Reshape", "Transpose", "Unsqueeze")


def read(path: Path) -> ir.Model:
    try:
        functions = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ModelError(f"it is incomplete or not JSON: {error}. Export it again.") from error
    except ValueError as error:  # a ModelError, or a number of thousands of digits
        raise ModelError(str(error)) from error
    if not (functions and isinstance(functions, list) and isinstance(functions[-1], dict)):
        raise ModelError("it is JSON, but not nGraph's list of functions. Name a model file.")
    with blaming("its last function"):
        return _translate(functions[-1])


def _translate(function: Mapping[str, Any]) -> ir.Model:
    ops, results = function["ops"], function["result"]
    results = [results] if isinstance(results, str) else results
    check_count(len(ops), "operators", MAX_OPERATORS)
    kinds = {f"{op['op']} v{op['op_version']}" if op.get("op_version") else op["op"] for op in ops}
    if missing := sorted(kinds - set(OPERATORS)):
        raise ModelError(
            f"it uses nGraph operators that are not supported: {', '.join(missing)}. "
            "Export the model without them; docs/formats.md lists those that are."
        )
    model = empty_model(str(function.get("name", "main")))
    builder = ShapedBuilder(model.graph, reserved=[*function["parameters"], *results])
    values: dict[str, ir.Value] = {}
    unexpanded: dict[ir.Value, ir.Value] = {}
    for fields in ops:
        with blaming(f"operator '{fields['name']}' ({fields['op']})"):
            if not isinstance(fields["name"], str) or fields["name"] in values:
                raise ValueError("its name is not unique text")
            inputs = [_result_of(source, values) for source in fields.get("inputs", ())]
            op = NgraphNode(builder, fields, inputs, unexpanded)
            values[fields["name"]] = OPERATORS[fields["op"]](op)
    parameters = [fields["name"] for fields in ops if fields["op"] == "Parameter"]
    if sorted(parameters) != sorted(function["parameters"]):
        raise ValueError("its list of parameters differs from its Parameter operators")
    model.graph.inputs.extend(values[name] for name in function["parameters"])
    for name in dict.fromkeys(results):
        value = _result_of(name, values)
        if name not in parameters and (value.producer() is None or value.is_graph_output()):
            value = builder.op("Identity", value)
        value.name = name
        model.graph.outputs.append(value)
    common.RemoveUnusedNodesPass()(model)
    return model


def _result_of(source: str | Mapping[str, Any], values: Mapping[str, ir.Value]) -> ir.Value:
    name = source if isinstance(source, str) else source["node"]
    if name not in values or (not isinstance(source, str) and source["index"]):
        raise ModelError(f"it reads {source!r}, which nothing before it gives. Export it again.")
    return values[name]


def check_bound(model: ir.Model) -> None:
    """Refuses a model whose layers still lack weights, and lists them."""
    graph = model.graph
    layers = [node for node in graph if is_op(node, *_WEIGHTED)]
    weights = {_origin(value) for node in layers for value in node.inputs[1:]}
    if layers:  # a vector that is spread over a layer's result is its bias
        terms = (value for node in graph if is_op(node, "Add", "Mul") for value in node.inputs)
        spread = (_origin(value) for value in terms if (rank_of(value) or 0) > 1)
        weights.update(origin for origin in spread if rank_of(origin) == 1)
    if weights.isdisjoint(graph.inputs):
        return
    unused = [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]
    lines = [
        f"  {name_of(value)}: {value.dtype and value.dtype.numpy()} {value.shape}"
        + (" (unused: any values will do)" if value in unused else "")
        for value in graph.inputs
        if value in weights or value in unused
    ]
    raise ModelError(
        "nGraph files hold no weights. Save these arrays by name with numpy.savez, and give the "
        "file as --weights FILE.npz:\n" + "\n".join(lines)
    )


def _origin(value: ir.Value | None) -> ir.Value | None:
    while node := made_by(value, *_REARRANGING):
        value = node.inputs[0]
    return value
