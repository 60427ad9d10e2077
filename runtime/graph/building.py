"""Adds nodes and constants to a graph, and replaces them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from .nodes import name_of

OPSET = 19  # of the graphs that we build from other formats
IR_VERSION = 9


def empty_model(name: str) -> ir.Model:
    graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": OPSET})
    return ir.Model(graph, ir_version=IR_VERSION, producer_name="eightfold")


class Builder:
    """Adds nodes and initializers to a graph, under names that no other value has.

    Nodes go before `self.before`, or at the end while that is None.
    """

    def __init__(self, graph: ir.Graph, reserved: Iterable[str] = ()) -> None:
        self.graph = graph
        self.before: ir.Node | None = None
        self._taken = set(reserved) | set(ir.convenience.create_value_mapping(graph))
        self._taken.update(node.name for node in graph if node.name)
        self._last_suffix: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._taken.add(name)
        return name

    def constant(
        self, array: ArrayLike, name: str = "const", dtype: DTypeLike | None = None
    ) -> ir.Value:
        name = self.unique(name)
        tensor = ir.Tensor(np.asarray(array, dtype, order="C"), name=name)
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str = "",
        outputs: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> ir.Node:
        """A new node. Its first output shares its name."""
        name = self.unique(name or op_type)
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs, name=name)
        for index, value in enumerate(node.outputs):
            value.name = self.unique(f"{name}_{index}") if index else name
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)
        return node

    def op(
        self, op_type: str, *inputs: ir.Value | None, name: str = "", **attributes: Any
    ) -> ir.Value:
        """The output of a new node that has one."""
        return self.node(op_type, inputs, name, **attributes).outputs[0]

    def follow(self, value: ir.Value, op_type: str, *others: ir.Value, name: str) -> ir.Value:
        """Puts a node straight after `value`, and gives its result `value`'s readers and name."""
        maker, uses, before = value.producer(), tuple(value.uses()), self.before
        assert maker is not None
        self.before = maker
        node = self.node(op_type, [value, *others], name)
        self.graph.insert_after(maker, node)
        self.before, result, own = before, node.outputs[0], name_of(value)
        for reader, index in uses:
            reader.replace_input_with(index, result)
        if value.is_graph_output():
            self.graph.outputs[:] = [result if v is value else v for v in self.graph.outputs]
        value.name, result.name = self.unique(f"{own}.before"), own
        result.shape, result.type = value.shape, value.type
        result.metadata_props.update(value.metadata_props)
        return result


def replace_node(node: ir.Node, value: ir.Value) -> None:
    """Remove `node`. `value`, computed by another node, takes over its output's name and uses."""
    old, graph = node.outputs[0], node.graph
    assert graph is not None
    name = name_of(old)
    old.replace_all_uses_with(value, replace_graph_outputs=True)
    graph.remove(node, safe=True)
    value.name, value.shape, value.type = name, old.shape, old.type
    value.metadata_props.update(old.metadata_props)
