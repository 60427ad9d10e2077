"""Raises a graph's opset, for operators that need a later one."""

import numpy as np
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime import ModelError
from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.nodes import attribute, is_op, name_of

_MOST_CONVERTED = 2**14  # elements; the converter reads only axes, sizes and the like
_RUN_ONLY_BEFORE_22 = ("GlobalLpPool", "MaxRoiPool", "RoiAlign")


def with_opset(model: ir.Model, version: int) -> ir.Model:
    """`model` itself if it has that opset or a later one, and otherwise a converted copy."""
    if (own := model.opset_imports[""]) >= version:
        return model
    for node in model.graph.all_nodes() if version >= 22 else ():
        if is_op(node, *_RUN_ONLY_BEFORE_22):
            raise ModelError(f"onnxruntime has no {node.op_type} of opset {version}.")
    light, weights = _without_weights(model)
    try:
        converted = ir.from_proto(
            onnx.version_converter.convert_version(ir.to_proto(light), version)
        )
    except Exception as error:  # the converter's exceptions share no narrower base
        raise ModelError(
            f"it cannot be upgraded from opset {own}: {str(error).rpartition('failed: ')[2]}\n"
            f"Export it with opset {version} or later."
        ) from error
    for value in [value for value in converted.graph.inputs if value.name in weights]:
        converted.graph.inputs.remove(value)
        value.const_value = weights[value.name]
        converted.graph.register_initializer(value)
    converted.metadata_props.update(model.metadata_props)
    converted.graph.meta.update(model.graph.meta)
    converted.ir_version = max(model.ir_version, ir_version_for(version))
    for value, declared in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        value.shape = declared.shape
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(converted)
    spell_out_lp_norms(converted)
    return converted


def spell_out_lp_norms(model: ir.Model) -> None:
    """Older onnxruntimes have LpNormalization only before opset 22."""
    nodes = [node for node in model.graph if is_op(node, "LpNormalization")]
    if not nodes or model.opset_imports[""] < 22:
        return
    builder = Builder(model.graph)
    for node in nodes:
        builder.before, x = node, node.inputs[0]
        dtype = ((x and x.dtype) or ir.DataType.FLOAT).numpy()
        axes = builder.constant([attribute(node, "axis", -1)], "axes", np.int64)
        norm = builder.op(f"ReduceL{attribute(node, 'p', 2)}", x, axes)
        norm = builder.op("Max", norm, builder.constant(np.finfo(dtype).tiny, "least", dtype))
        replace_node(node, builder.op("Div", x, norm))


def ir_version_for(opset: int) -> int:
    """The oldest that has this opset."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], True)


def _without_weights(model: ir.Model) -> tuple[ir.Model, dict[str | None, ir.TensorProtocol]]:
    """A copy with its large constants as inputs, since the converter copies all that it gets."""
    model, weights = model.clone(), {}
    for value in list(model.graph.initializers.values()):
        tensor = value.const_value
        if tensor is not None and tensor.size > _MOST_CONVERTED and not value.is_graph_input():
            del model.graph.initializers[name_of(value)]
            value.const_value, value.dtype = None, tensor.dtype
            value.shape = ir.Shape(tensor.shape.numpy())
            model.graph.inputs.append(value)
            weights[value.name] = tensor
    return model, weights
