"""Brings an ONNX model to an opset that has per-channel quantization and that runtimes know."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import OPSET, replace_node
from ....runtime.graph.nodes import (
    attribute,
    constant_of,
    is_op,
    made_by,
    name_of,
    operand,
    sole_consumer,
)
from ....runtime.graph.operator_versions import (
    FREE_WEIGHTS_IR_VERSION,
    PORTABLE_OPSET,
    SETTLED_OPSET,
    oldest_opset_of,
    stamp_oldest_opset,
)
from ....runtime.graph.shapes import infer_shapes, rank_of
from ...passes.opsets import ir_version_for, spell_out_lp_norms, with_opset
from ..common.validity import check_graph
from .old_resize import round_as_onnxruntime_does
from .recent import spell_out_recent

WORKING_OPSET = 13


def settle_opset(model: ir.Model) -> ir.Model:
    version = model.opset_imports.setdefault("", OPSET)
    if version < WORKING_OPSET:
        model = _upgrade(model, version)
    elif version > SETTLED_OPSET:
        # Exporters stamp their newest opset, even where the operators in use are all older.
        check_graph(model)  # inference crashes on some faults
        if oldest_opset_of(model, PORTABLE_OPSET) > PORTABLE_OPSET:
            spell_out_recent(model)
        model = with_oldest_opset(model, SETTLED_OPSET)
    least = ir_version_for(model.opset_imports[""])
    model.ir_version = max(least, min(model.ir_version, ir_version_for(SETTLED_OPSET)))
    return model


def with_oldest_opset(model: ir.Model, floor: int = WORKING_OPSET) -> ir.Model:
    """A copy with the oldest opset and IR version that say the same."""
    stamp_oldest_opset(model := model.clone(), floor)
    spell_out_lp_norms(model)
    return model


def _upgrade(old: ir.Model, version: int) -> ir.Model:
    for node in old.graph.all_nodes():
        if is_op(node, "Scan") and version < 9:  # the converter would drop its batch axis
            raise ModelError(
                f"node '{name_of(node)}' is a Scan of opset {version}, which cannot be upgraded. "
                f"Export the model with opset {WORKING_OPSET} or later."
            )
        if is_op(node, "MeanVarianceNormalization") and "axes" not in node.attributes:
            node.attributes.add(ir.AttrInt64s("axes", [0, 2, 3]))  # the converter lacks the default
    check_graph(old)  # the converter crashes on some faults
    old.ir_version = max(old.ir_version, FREE_WEIGHTS_IR_VERSION)
    model = with_opset(old, WORKING_OPSET)
    if version <= 10:
        _retype_former_attributes(model)
    if version == 10:
        round_as_onnxruntime_does(model)
    _unwrap_softmaxes(model)
    return model


def _retype_former_attributes(model: ir.Model) -> None:
    """The converter makes float32 operands of them, whatever the input's type."""
    for node in model.graph.all_nodes():
        first = {"Clip": 1, "Pad": 2}.get(node.op_type) if not node.domain else None
        x = operand(node, 0)
        if first is None or x is None or x.dtype in (None, ir.DataType.FLOAT):
            continue
        for value in filter(None, node.inputs[first:]):
            if x.dtype and (array := constant_of(value)) is not None:
                with np.errstate(over="ignore"):  # the widest bounds become infinite
                    tensor = ir.Tensor(array.astype(x.dtype.numpy()), name=value.name)
                value.const_value, value.dtype = tensor, x.dtype


def _unwrap_softmaxes(model: ir.Model) -> None:
    """Removes the Flatten and Reshape that the converter puts around a Softmax of unknown rank,
    where it turns out to be on the last axis."""
    nodes = [node for node in model.graph if is_op(node, "Softmax", "LogSoftmax")]
    if nodes:
        infer_shapes(model, follow_computed=True)
    for node in nodes:
        flatten, reshape = made_by(node.inputs[0], "Flatten"), sole_consumer(node.outputs[0])
        if not (flatten and reshape and is_op(reshape, "Reshape")):
            continue
        x, shape = flatten.inputs[0], made_by(reshape.inputs[1], "Shape")
        if shape and shape.inputs[0] is x and attribute(flatten, "axis", 1) + 1 == rank_of(x):
            node.replace_input_with(0, x)
            node.name = name_of(node)
            replace_node(reshape, node.outputs[0])
    common.RemoveUnusedNodesPass()(model)
