"""Spells out operators that are too new for the oldest onnxruntime that we allow."""

from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute, name_of
from ....runtime.graph.operator_versions import PORTABLE_OPSET, oldest_opset, schema_of
from ....runtime.graph.shapes import infer_shapes, rank_of
from ..common.limits import MAX_OPERATORS, check_count
from ..common.shaped_builder import blaming
from ..common.tidy import put_in_order
from .rewriting import Rule, restate, rewrite

_DOMAIN = "eightfold.definitions"


def spell_out_recent(model: ir.Model) -> None:
    """By a rule of ours, or else by the function with which ONNX defines the operator."""
    version = model.opset_imports[""]
    while True:  # a definition may use other recent operators
        infer_shapes(model)
        recent = [
            n for n in model.graph if oldest_opset([n], version, PORTABLE_OPSET) > PORTABLE_OPSET
        ]
        if rewrite(model, RULES, recent):
            continue
        if not sum(_call_definition(model, node, index) for index, node in enumerate(recent)):
            return
        common.InlinePass()(model)
        check_count(len(model.graph), "operators once spelled out", MAX_OPERATORS)
        put_in_order(model)


def _call_definition(model: ir.Model, node: ir.Node, index: int) -> bool:
    version = model.opset_imports[""]
    schema = schema_of(node.op_type, version)
    types = [value.type if value else None for value in node.inputs]
    if schema is None or any(
        value and not kind for value, kind in zip(node.inputs, types, strict=True)
    ):
        return False
    with blaming(f"node '{name_of(node)}' ({node.op_type})"):
        proto = _definition(schema, node)
    if proto is None or not all(schema_of(part.op_type, version) for part in proto.node):
        return False
    for name, found in schema.attributes.items():
        if name not in node.attributes and found.default_value.name:
            node.attributes.add(ir.serde.deserialize_attribute(found.default_value))
    function = ir.serde.deserialize_function(proto)
    function.opset_imports[""] = version
    function.domain = node.domain = _DOMAIN
    function.overload = node.overload = str(index)
    model.functions[function.identifier()] = function
    return True


def _definition(schema: onnx.defs.OpSchema, node: ir.Node) -> onnx.FunctionProto | None:
    native: Any = schema  # the stubs lack these
    if not native.has_context_dependent_function:
        return native.function_body if native.has_function else None
    types = [ir.serde.serialize_value(x).type if x else onnx.TypeProto() for x in node.inputs]
    found = native.get_context_dependent_function(
        ir.serde.serialize_node(node).SerializeToString(), [t.SerializeToString() for t in types]
    )
    proto = onnx.FunctionProto.FromString(found)
    del proto.output[len(node.outputs) :]
    made = {name for part in proto.node for name in part.output}
    return proto if made and made.issuperset(proto.output) else None


def _number(builder: Builder, number: float, dtype: ir.DataType | None) -> ir.Value:
    return builder.constant(number, "number", (dtype or ir.DataType.FLOAT).numpy())


def _times(builder: Builder, x: ir.Value, factor: float, dtype: ir.DataType | None) -> ir.Value:
    return x if factor == 1 else builder.op("Mul", x, _number(builder, factor, dtype))


def _expm1(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    return builder.op("Sub", builder.op("Exp", x), _number(builder, 1, x.dtype))


def _log1p(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    return builder.op("Log", builder.op("Add", x, _number(builder, 1, x.dtype)))


def _swish(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    """As exporters write SiLU, which the passes know."""
    gate = builder.op("Sigmoid", _times(builder, x, attribute(node, "alpha", 1), x.dtype))
    return builder.op("Mul", x, gate)


def _gemm(
    builder: Builder, node: ir.Node, a: ir.Value, b: ir.Value, c: ir.Value | None = None
) -> ir.Value | None:
    """Of other than two axes, or of an unknown number."""
    rank, dtype, beta = rank_of(a), a.dtype or b.dtype, attribute(node, "beta", 1)
    if attribute(node, "transA") and rank != 1:
        if rank is None:
            return None
        a = builder.op("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    if attribute(node, "transB"):
        b = builder.op("Transpose", b, perm=[1, 0])
    product = restate(builder, node, "MatMul", a, b, drop=tuple(node.attributes))
    y = _times(builder, product, attribute(node, "alpha", 1), dtype)
    return builder.op("Add", y, _times(builder, c, beta, dtype)) if c is not None and beta else y


def _with_long_indices(
    builder: Builder, node: ir.Node, x: ir.Value, indices: ir.Value, *updates: ir.Value
) -> ir.Value | None:
    if indices.dtype != ir.DataType.INT32:
        return None
    indices = builder.op("Cast", indices, to=int(ir.DataType.INT64))
    return restate(builder, node, node.op_type, x, indices, *updates)


RULES: dict[tuple[str, str], Rule] = {
    ("", "Expm1"): _expm1,
    ("", "GatherND"): _with_long_indices,
    ("", "Gemm"): _gemm,
    ("", "Log1p"): _log1p,
    ("", "ScatterND"): _with_long_indices,
    ("", "Swish"): _swish,
}
