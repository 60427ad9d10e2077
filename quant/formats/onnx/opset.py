"""Brings an ONNX model to an opset that has per-channel quantization and that runtimes know."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import OPSET, replace_node
from ....runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of, sole_consumer
from ....runtime.graph.shapes import infer_shapes, rank_of
from ...passes.opsets import with_opset
from ..common.validity import check_graph

WORKING_OPSET = 13
_SETTLED_OPSET = 21  # the newest that every onnxruntime we work with runs
_SETTLED_IR_VERSION = 10


def settle_opset(model: ir.Model) -> ir.Model:
    version = model.opset_imports.setdefault("", OPSET)
    if version < WORKING_OPSET:
        model = _upgrade(model, version)
    elif version > _SETTLED_OPSET:
        # Exporters stamp their newest opset, even where the operators in use are all older.
        nodes = [node for node in model.graph.all_nodes() if not node.domain]
        needs = [onnx.defs.get_schema(node.op_type, version).since_version for node in nodes]
        model.opset_imports[""] = max([_SETTLED_OPSET, *needs])
    opset = onnx.helper.make_opsetid("", model.opset_imports[""])
    least = onnx.helper.find_min_ir_version_for([opset], ignore_unknown=True)
    model.ir_version = max(least, min(model.ir_version, _SETTLED_IR_VERSION))
    return model


def _upgrade(old: ir.Model, version: int) -> ir.Model:
    for node in old.graph.all_nodes():
        if is_op(node, "Scan") and version < 9:  # the converter would drop its batch axis
            raise ModelError(
                f"node '{name_of(node)}' is a Scan of opset {version}, which cannot be upgraded. "
                f"Export the model with opset {WORKING_OPSET} or later."
            )
    check_graph(old)  # the converter crashes on some faults
    old.ir_version = max(old.ir_version, 4)  # from then on, weights need not be listed as inputs
    model = with_opset(old, WORKING_OPSET)
    if version == 10:
        _shrink_as_onnxruntime_does(model)
    _unwrap_softmaxes(model)
    return model


def _shrink_as_onnxruntime_does(model: ir.Model) -> None:
    """Opset 10 does not say how a nearest Resize rounds. onnxruntime rounds up when it shrinks."""
    for node in model.graph:
        scales = constant_of(node.inputs[2]) if is_op(node, "Resize") else None
        if scales is not None and scales.size and scales.max() <= 1:
            node.attributes.add(ir.AttrString("nearest_mode", "ceil"))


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
