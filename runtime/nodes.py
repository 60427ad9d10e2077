"""Reads the parts of a graph's nodes."""

from typing import Any

import onnx_ir as ir


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input of `node`, or None where it is left out."""
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.name == "" else value


def name_of(item: ir.Value | ir.Node | None) -> str:
    """A value's name; a node's name, or failing that its first output's."""
    if isinstance(item, ir.Node):
        return item.name or name_of(item.outputs[0])
    return "" if item is None else item.name or ""
