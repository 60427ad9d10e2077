"""Reads the parts of a graph's nodes."""

from typing import Any

import numpy as np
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
    if type(item) is not ir.Value and isinstance(item, ir.Node):  # `isinstance` is slow on these
        return item.name or name_of(item.outputs[0])
    return "" if item is None else item.name or ""


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    """The array behind an initializer or a Constant node, or None if computed at run time."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """The one node that reads `value`, if nothing else does, the model's caller included.

    A node in the body of an If or a Loop does not count: it cannot be joined with one outside.
    """
    uses = value.uses()
    reader = next(iter(uses)).node if len(uses) == 1 and not value.is_graph_output() else None
    return reader if reader is not None and reader.graph is value.graph else None


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computes `value`, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def other_operand(node: ir.Node, value: ir.Value | None) -> ir.Value | None:
    """Of a node with two inputs, the one that is not `value`."""
    return node.inputs[node.inputs[0] is value]


def has_further_outputs(node: ir.Node) -> bool:
    """Whether anything reads an output after the first, such as a MaxPool's indices."""
    return any(value.uses() or value.is_graph_output() for value in node.outputs[1:])


def values_read(node: ir.Node) -> list[ir.Value | None]:
    """A node's inputs, then what the bodies of an If or a Loop take from the graph around it."""
    bodies = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    inner = (value for body in bodies for member in body.all_nodes() for value in member.inputs)
    return [*node.inputs, *dict.fromkeys(v for v in inner if v and v.graph is node.graph)]


def pads_with_zero(pad: ir.Node) -> bool:
    fill = constant_of(operand(pad, 2))
    return operand(pad, 2) is None or (fill is not None and not fill.any())
