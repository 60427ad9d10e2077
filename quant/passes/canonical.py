"""Gives one spelling to operations that exporters write in several ways."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    has_further_outputs,
    is_op,
    made_by,
    name_of,
    operand,
    sole_consumer,
)
from ...runtime.graph.shapes import rank_of
from .rules import for_each_node, respell

_POOLS = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}
_POOLED_RANKS = (3, 4, 5)  # onnxruntime pools no more than three axes


@for_each_node
def drop_no_ops(node: ir.Node, builder: Builder) -> bool:
    """Remove nodes that return their input: Identity, Dropout, a Cast to the same type..."""
    source = operand(node, 0)
    if source is None or not _returns_its_input(node, source):
        return False
    if not node.outputs[0].is_graph_output():
        node.outputs[0].replace_all_uses_with(source)
        builder.graph.remove(node, safe=True)
    elif source.producer() is not None and sole_consumer(source) is node:
        replace_node(node, source)
    else:
        return False
    return True


def _returns_its_input(node: ir.Node, source: ir.Value) -> bool:
    if is_op(node, "Dropout"):
        return not has_further_outputs(node)
    if is_op(node, "Pad"):
        return (pads := constant_of(node.inputs[1])) is not None and not pads.any()
    if is_op(node, "Resize") and attribute(node, "coordinate_transformation_mode") == "asymmetric":
        scales = constant_of(operand(node, 2))
        return scales is not None and scales.size > 0 and bool(np.all(scales == 1))
    if is_op(node, "Cast"):
        return source.dtype == attribute(node, "to")
    if is_op(node, "Reshape", "Expand", "Flatten"):
        shape = source.shape
        return shape is not None and shape.is_static() and shape == node.outputs[0].shape
    return is_op(node, "Identity") or (is_op(node, "Concat") and len(node.inputs) == 1)


@for_each_node
def make_dense_layers_gemm(node: ir.Node, builder: Builder) -> bool:
    """A matrix times constant weights becomes Gemm(x, W, b) with transB=1 and alpha=beta=1."""
    is_matrix_product = is_op(node, "MatMul") and rank_of(node.inputs[0]) == 2
    if not (is_matrix_product or is_op(node, "Gemm")):
        return False
    weight, bias = constant_of(node.inputs[1]), constant_of(operand(node, 2))
    if weight is None or weight.ndim != 2 or weight.dtype != np.float32:
        return False
    if operand(node, 2) is not None and (bias is None or np.prod(bias.shape[:-1]) != 1):
        return False
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    rows = weight if attribute(node, "transB", 0) else weight.T
    has_plain_bias = bias is None or bias.shape == (len(rows),)
    if rows is weight and alpha == beta == 1 and has_plain_bias:
        return False
    name = name_of(node)
    operands = [node.inputs[0], builder.constant(alpha * rows, f"{name}.weight")]
    if bias is not None:
        bias = np.broadcast_to(beta * bias.reshape(-1), len(rows))
        operands.append(builder.constant(bias, f"{name}.bias"))
    gemm = respell(node, builder, "Gemm", operands, transB=1)
    if attribute(node, "transA", 0):
        gemm.attributes["transA"] = node.attributes["transA"]
    return True


@for_each_node
def make_token_layers_matmul(node: ir.Node, builder: Builder) -> bool:
    """A Gemm between Reshapes that line tokens up and put them back is a MatMul."""
    weights = Weights.of(node) if is_op(node, "Gemm") else None
    inward, outward = made_by(operand(node, 0), "Reshape"), sole_consumer(node.outputs[0])
    if not (weights and inward and outward and is_op(outward, "Reshape")):
        return False
    x, y, (_, outputs, inputs) = inward.inputs[0], outward.outputs[0], weights.filters.shape
    if x is None or x.shape is None or y.shape is None or len(x.shape) < 3:
        return False
    if x.shape[-1] != inputs or y.shape != ir.Shape([*x.shape[:-1], outputs]):
        return False
    builder.before, name = outward, name_of(node)
    layer = builder.node("MatMul", [x, builder.constant(weights.rows[0].T, f"{name}.weight")])
    bias = builder.constant(weights.bias, f"{name}.bias")
    replace_node(outward, builder.op("Add", layer.outputs[0], bias, name=f"{name}.add"))
    node.name, layer.name = None, name
    return True


@for_each_node
def make_spatial_means_pools(node: ir.Node, builder: Builder) -> bool:
    """A mean over every axis after the channels is a GlobalAveragePool, which runtimes fuse.

    Likewise a maximum is a GlobalMaxPool.
    """
    rank = rank_of(source := operand(node, 0)) or 0
    if not is_op(node, *_POOLS) or rank not in _POOLED_RANKS:
        return False
    if source is None or source.dtype not in (ir.DataType.FLOAT, None):
        return False
    axes = attribute(node, "axes", constant_of(operand(node, 1)))
    if axes is None or sorted(np.ravel(axes) % rank) != list(range(2, rank)):
        return False
    name = name_of(node)
    pooled = builder.op(_POOLS[node.op_type], source, name=f"{name}.pool")
    if not attribute(node, "keepdims", 1):
        pooled = builder.op("Flatten", pooled, name=f"{name}.flatten")
    replace_node(node, pooled)
    return True
