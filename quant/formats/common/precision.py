"""Half-precision models are computed in float32, between inputs and outputs of their own types."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import is_op, name_of

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision")


def widened(dtype: ir.DataType) -> ir.DataType:
    return ir.DataType.FLOAT if dtype in _HALVES else dtype


def widen(model: ir.Model) -> bool:
    """Rewrites `model` in place, and says whether there was anything to do."""
    graph = model.graph
    narrow_outputs = {value: value.dtype for value in graph.outputs if value.dtype in _HALVES}
    final_casts = {v.producer() for v in narrow_outputs if _is_final_cast(v)}
    changed = [_widen_value(v) for g in model.graphs() for v in list(g.initializers.values())]
    for inner in graph.subgraphs():
        changed += map(_widen_value, inner.inputs)
    for node in graph.all_nodes():
        if node not in final_casts:
            changed += [_widen_attributes(node), *map(_widen_value, node.outputs)]
    narrow_inputs = [value for value in graph.inputs if value.dtype in _HALVES]
    if not (any(changed) or narrow_inputs or narrow_outputs):
        return False
    builder = Builder(graph)
    builder.before = next(iter(graph), None)
    for value in narrow_inputs:
        uses = [use for use in value.uses() if not is_op(use.node, "Cast")]
        if uses:
            name = f"{name_of(value)}/f32"
            wide = builder.op("Cast", value, name=name, to=int(ir.DataType.FLOAT))
            wide.dtype, wide.shape = ir.DataType.FLOAT, value.shape
            for node, index in uses:
                node.replace_input_with(index, wide)
    builder.before = None
    for index, value in enumerate(graph.outputs):
        dtype = narrow_outputs.get(value)
        if dtype is not None and value.dtype != dtype:
            name = name_of(value)
            value.name = builder.unique(f"{name}/f32")
            narrow = builder.op("Cast", value, to=int(dtype))
            narrow.name, narrow.dtype, narrow.shape = name, dtype, value.shape
            graph.outputs[index] = narrow
    return True


def _is_final_cast(value: ir.Value) -> bool:
    return is_op(value.producer(), "Cast") and not value.uses()


def _widen_tensor(tensor: ir.TensorProtocol) -> ir.Tensor:
    return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _widen_value(value: ir.Value) -> bool:
    tensor = value.const_value
    if (value.dtype if tensor is None else tensor.dtype) not in _HALVES:
        return False
    if tensor is not None:
        value.const_value = _widen_tensor(tensor)
    value.type = ir.TensorType(ir.DataType.FLOAT)
    return True


def _widen_attributes(node: ir.Node) -> bool:
    wide = [
        ir.AttrInt64(name, int(ir.DataType.FLOAT))
        for name, found in node.attributes.items()
        if name in _TYPE_ATTRIBUTES and found.value in _HALVES
    ] + [
        ir.AttrTensor(name, _widen_tensor(found.value))
        for name, found in node.attributes.items()
        if found.type == ir.AttributeType.TENSOR and found.value.dtype in _HALVES
    ]
    for found in wide:
        node.attributes.add(found)
    return bool(wide)


def drop_idle_casts(model: ir.Model) -> None:
    for node in model.graph:
        source = node.inputs[0] if is_op(node, "Cast") else None
        if source is not None and source.dtype == node.attributes.get_int("to"):
            node.op_type = "Identity"
            node.attributes.clear()
    common.IdentityEliminationPass()(model)
