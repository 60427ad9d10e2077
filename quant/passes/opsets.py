"""Raises a graph's opset, for operators that need a later one."""

import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime import ModelError


def with_opset(model: ir.Model, version: int) -> ir.Model:
    """`model` itself if it has that opset or a later one, and otherwise a converted copy."""
    if (own := model.opset_imports[""]) >= version:
        return model
    try:
        converted = ir.from_proto(
            onnx.version_converter.convert_version(ir.to_proto(model), version)
        )
    except Exception as error:  # the converter's exceptions share no narrower base
        raise ModelError(
            f"it cannot be upgraded from opset {own}: {str(error).rpartition('failed: ')[2]}\n"
            f"Export it with opset {version} or later."
        ) from error
    converted.metadata_props.update(model.metadata_props)
    converted.graph.meta.update(model.graph.meta)
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    converted.ir_version = max(model.ir_version, least)
    for value, declared in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        value.shape = declared.shape
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(converted)
    return converted
