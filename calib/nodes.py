"""Reads what calibration needs from a graph's nodes."""

import numpy as np
import onnx_ir as ir

from ..runtime.nodes import name_of

Tensors = dict[str, np.ndarray]


def values_read(node: ir.Node) -> list[ir.Value | None]:
    """A node's inputs, then what the bodies of an If or a Loop take from the graph around it."""
    bodies = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    inner = (value for body in bodies for member in body.all_nodes() for value in member.inputs)
    return [*node.inputs, *dict.fromkeys(v for v in inner if v and v.graph is node.graph)]


def array_of(value: ir.Value | None, tensors: Tensors) -> np.ndarray:
    """A constant, or what the forward pass computed."""
    if value is not None and value.const_value is not None:
        return value.const_value.numpy()
    return tensors[name_of(value)]


def is_rectified(value: ir.Value) -> bool:
    """Whether it comes from a Relu, or from a Clip that lets nothing negative through."""
    node = value.producer()
    if node is None or node.op_type != "Clip":
        return node is not None and node.op_type == "Relu"
    bounds = [bound and bound.const_value for bound in node.inputs[1:]]
    return bool(bounds) and all(b is not None and b.numpy().min() >= 0 for b in bounds)


def by_channel(array: np.ndarray, channels: int) -> np.ndarray:
    """`array` as [batch, channel, position]. With one channel, that covers all of axis 1."""
    batch = len(array) if array.ndim > 1 else 1
    return array.reshape(batch, channels, -1)
