"""Replaces operators by a table of rules, each of which spells one out in others."""

from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir

from ....runtime.graph.building import Builder, replace_node
from ....runtime.graph.nodes import name_of
from ..common.shaped_builder import blaming

# Takes a builder, the node and its inputs. Returns the new output, or None to leave the node.
Rule = Callable[..., ir.Value | None]


def rewrite(
    model: ir.Model, rules: Mapping[tuple[str, str], Rule], among: Iterable[ir.Node] | None = None
) -> bool:
    """Applies `rules`, keyed by domain and operator. Says whether any did apply."""
    among = model.graph if among is None else among
    nodes = [node for node in among if (node.domain, node.op_type) in rules]
    if not nodes:
        return False
    builder, changed = Builder(model.graph), False
    for node in nodes:
        builder.before = node
        with blaming(f"node '{name_of(node)}' ({node.op_type})"):
            value = rules[node.domain, node.op_type](builder, node, *node.inputs)
            if value is not None:
                replace_node(node, value)
                changed = True
    return changed


def restate(
    builder: Builder,
    node: ir.Node,
    op_type: str,
    *inputs: ir.Value | None,
    drop: tuple[str, ...] = (),
) -> ir.Value:
    """A standard operator with the name and the attributes of `node`."""
    kept = {key: found for key, found in node.attributes.items() if key not in drop}
    new = builder.node(op_type, inputs, f"{name_of(node)}/{op_type}", 1, "", **kept)
    new.name = name_of(node)
    return new.outputs[0]
