"""Turns a rule that rewrites one node into a pass over the whole graph."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.nodes import name_of


def for_each_node(rule: Callable[[ir.Node, Builder], bool]) -> Callable[[ir.Model], bool]:
    """The rule and the pass both say whether they changed anything. New nodes go before `node`."""

    def apply(model: ir.Model) -> bool:
        builder, changed = Builder(model.graph), False
        for node in model.graph:
            builder.before = node
            changed |= rule(node, builder)
        return changed

    return apply


def respell(
    node: ir.Node, builder: Builder, op_type: str, inputs: Sequence[ir.Value | None], **attrs: Any
) -> ir.Node:
    """Replaces `node` by another operator, which takes its name so that --keep-float matches."""
    name, new = name_of(node), builder.node(op_type, inputs, **attrs)
    replace_node(node, new.outputs[0])
    new.name = name
    return new
