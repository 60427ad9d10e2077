"""Reads what calibration needs from a graph's nodes."""

from typing import Any

import numpy as np
import onnx_ir as ir

Tensors = dict[str, np.ndarray]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def tensor_name(value: ir.Value | None) -> str:
    return "" if value is None else value.name or ""


def values_read(node: ir.Node) -> list[ir.Value | None]:
    """A node's inputs, then what the bodies of an If or a Loop take from the graph around it."""
    bodies = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    inner = (value for body in bodies for member in body.all_nodes() for value in member.inputs)
    return [*node.inputs, *dict.fromkeys(v for v in inner if v and v.graph is node.graph)]


def array_of(value: ir.Value | None, tensors: Tensors) -> np.ndarray:
    """A constant, or what the forward pass computed."""
    if value is not None and value.const_value is not None:
        return value.const_value.numpy()
    return tensors[tensor_name(value)]


def by_channel(array: np.ndarray, channels: int) -> np.ndarray:
    """`array` as [batch, channel, position]. With one channel, that covers all of axis 1."""
    batch = len(array) if array.ndim > 1 else 1
    return array.reshape(batch, channels, -1)
