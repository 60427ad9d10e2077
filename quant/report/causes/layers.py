"""Finds the tensors of a float graph that tell how its input should be scaled."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, is_op, operand
from ....runtime.graph.operators import Trait, has_trait, is_layer

_HIGHEST_BEND = 6  # a Clip saturates, as Relu6 does, if its top is no higher
_FIRST_LAYERS = 3


@dataclass
class Opening:
    """The first BatchNorm and activation function, looked for in the first few layers."""

    norm: ir.Node | None = None  # the first BatchNorm
    norm_is_linear: bool = False  # in the input
    activation: ir.Node | None = None  # the first operator that is not linear

    @property
    def activation_is_curved(self) -> bool:
        if self.activation is not None and is_op(self.activation, "Clip"):
            top = constant_of(operand(self.activation, 2))
            return top is not None and bool((top <= _HIGHEST_BEND).all())
        return has_trait(self.activation, Trait.CURVED)


def opening_of(model: ir.Model, start: ir.Value) -> Opening:
    opening, depths, bent = Opening(), {start: 0}, set()
    for node in model.graph:
        reads = [value for value in node.inputs if value is not None and value in depths]
        if not reads or is_op(node, "Shape"):
            continue
        depth = max(depths[value] for value in reads)
        if depth > _FIRST_LAYERS:
            continue
        is_product = len(reads) > 1 and is_op(node, "Mul", "Div")
        linear = has_trait(node, Trait.LINEAR) and not is_product
        if not linear or not bent.isdisjoint(reads):
            bent.update(node.outputs)
        depths.update(dict.fromkeys(node.outputs, depth + is_layer(node)))
        if depth and node.inputs[0] in depths:
            if opening.norm is None and is_op(node, "BatchNormalization"):
                opening.norm, opening.norm_is_linear = node, node.outputs[0] not in bent
            if opening.activation is None and not linear:
                opening.activation = node
    return opening


def last_layers(model: ir.Model) -> list[ir.Value]:
    """The outputs of the layers that no other layer follows."""
    followed: set[ir.Node] = set()
    for node in reversed(model.graph):
        if node in followed or is_layer(node):
            followed.update(node.predecessors())
    return [n.outputs[0] for n in model.graph if is_layer(n) and n not in followed]


def logits_of(output: ir.Value) -> ir.Value:
    """A classifier's scores before any Softmax."""
    node = output.producer()
    while node and (source := operand(node, 0)):
        if not (is_op(node, "Softmax", "LogSoftmax") or has_trait(node, Trait.KEEPING_VALUES)):
            break
        output, node = source, source.producer()
    return output


def evens_out_scale(values: Sequence[ir.Value]) -> bool:
    """Whether an operator before `values`, such as a LayerNorm, may undo a change of scale."""
    waiting, seen = [node for value in values if (node := value.producer())], set()
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting += node.predecessors()
    keeping_scale = Trait.LINEAR | Trait.PROPORTIONAL | Trait.SIZING
    return not all(has_trait(node, keeping_scale) for node in seen)
