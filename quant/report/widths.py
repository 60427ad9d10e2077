"""Finds a model's 16-bit activations, whichever tool or format it comes from."""

import onnx_ir as ir

from ...runtime.graph.nodes import is_op, made_by, name_of
from ...runtime.graph.qdq import DQ, Q, encoding_of, is_wide


def wide_activations(model: ir.Model) -> list[str]:
    """Their names, in the graph's order."""
    results = (node.outputs[0] for node in model.graph if is_op(node, DQ))
    return list(dict.fromkeys(_name(value) for value in results if is_wide(encoding_of(value))))


def _name(rounded: ir.Value) -> str:
    """That of the tensor before it was rounded, unless it is one of the model's outputs."""
    if rounded.is_graph_output():
        return name_of(rounded)
    for op_type in (DQ, Q):
        if (node := made_by(rounded, op_type)) and node.inputs[0] is not None:
            rounded = node.inputs[0]
    return name_of(rounded)
