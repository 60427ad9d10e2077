"""Edits that several passes make."""

import onnx_ir as ir

from ..graph import name_of


def replace(node: ir.Node, value: ir.Value) -> None:
    """Remove `node`. `value`, computed by another node, takes over its output's name and uses."""
    old, graph = node.outputs[0], node.graph
    assert graph is not None
    name = name_of(old)
    old.replace_all_uses_with(value, replace_graph_outputs=True)
    graph.remove(node, safe=True)
    value.name, value.shape, value.type = name, old.shape, old.type
    value.metadata_props.update(old.metadata_props)
