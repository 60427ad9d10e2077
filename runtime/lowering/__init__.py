"""Turns the quantized operators of a QDQ graph into integer ones."""

from collections.abc import Callable

import onnx_ir as ir

from ..errors import MALFORMED, ModelError
from ..graph.nodes import name_of
from ..graph.norms import NORM_OPSETS
from . import boundary, conv_transpose, elementwise, linear, move, pool, resize, scale, tokens
from .state import Lowering

# A rule emits integer operators and binds the node's output, or returns without doing so, which
# leaves the node in float.
RULES: dict[str, Callable[[ir.Node, Lowering], None]] = {
    "Add": elementwise.add,
    "AveragePool": pool.average_pool,
    "Clip": elementwise.clip,
    "Concat": move.concat,
    "Conv": linear.conv,
    "ConvTranspose": conv_transpose.conv_transpose,
    "DepthToSpace": move.depth_to_space,
    "DequantizeLinear": boundary.dequantize,
    "Flatten": move.flatten,
    "Gather": tokens.embedding,
    "Gelu": tokens.gelu,
    "Gemm": linear.gemm,
    "GlobalAveragePool": pool.global_average_pool,
    "GlobalMaxPool": pool.global_max_pool,
    "Identity": move.identity,
    "MatMul": linear.matmul,
    "MaxPool": pool.max_pool,
    "Mul": scale.mul,
    "PRelu": scale.prelu,
    "Pad": move.pad,
    "QuantizeLinear": boundary.quantize,
    "ReduceMean": pool.reduce_mean,
    "Relu": elementwise.clip,
    "Reshape": move.reshape,
    "Resize": resize.resize,
    "Slice": move.slice_,
    "Softmax": scale.softmax,
    "SpaceToDepth": move.space_to_depth,
    "Split": move.split,
    "Squeeze": move.squeeze,
    "Sub": elementwise.add,
    "Transpose": move.transpose,
    "Unsqueeze": move.unsqueeze,
    **dict.fromkeys(NORM_OPSETS, tokens.norm),
}


def lower(model: ir.Model) -> Lowering:
    """Reads the model and leaves it as it is."""
    lowering = Lowering(model)
    for name in (*lowering.values, *(node.name for node in model.graph)):
        if isinstance(name, bytes):  # as protobuf gives it
            raise ModelError(f"the name {name} is not UTF-8.\nExport the model again.")
    for node in model.graph:
        _check_wiring(node, lowering)
        if not node.domain and node not in lowering.absorbed:
            try:
                _lower_node(node, lowering)
            except MALFORMED as error:
                raise ModelError(
                    f"{node.op_type} node '{node.name}' is malformed: {error}.\n"
                    "Check the model, or export it again."
                ) from error
    return lowering


def _check_wiring(node: ir.Node, lowering: Lowering) -> None:
    if not node.outputs:
        raise ModelError(
            f"{node.op_type} node '{node.name}' has no output.\nExport the model again."
        )
    for name in filter(None, map(name_of, node.inputs)):
        if name not in lowering.values:
            raise ModelError(f"nothing in the graph computes '{name}'.\nExport the model again.")


def _lower_node(node: ir.Node, lowering: Lowering) -> None:
    is_table = elementwise.tabulate(node, lowering)
    rule = RULES.get(node.op_type)
    if rule and (not is_table or rule is elementwise.clip):
        rule(node, lowering)
