"""Rough costs in time, in nanoseconds of our kernels on one core. Only their ratios matter."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import is_op
from ...runtime.graph.operators import is_layer
from ...runtime.graph.shapes import shape_of
from .gates import Gate
from .partition import Partition

_PER_PRODUCT, _PER_DEPTHWISE_PRODUCT, _PER_ELEMENT = 0.018, 0.07, 0.15
_PER_WIDE_ELEMENT = 0.6  # to round it, and to split it for each layer that reads it
_FLOAT_FACTOR, _PER_CONVERTED_ELEMENT = 3.5, 0.7
_PER_GATED_ELEMENT = 0.5  # beyond the table that a gate replaces
_OPEN_SIZE = 32  # stands for a size that the model leaves open


def element_count(value: ir.Value | None) -> int:
    """For one sample."""
    shape = (value and shape_of(value)) or ()
    return math.prod(size or (_OPEN_SIZE if axis else 1) for axis, size in enumerate(shape))


def node_time(node: ir.Node) -> float:
    weights, outputs = Weights.of(node) if is_layer(node) else None, element_count(node.outputs[0])
    if weights is None:
        return _PER_ELEMENT * max(outputs, element_count(node.inputs[0]))
    counted = (
        element_count(node.inputs[0])
        * len(weights.bias)
        // (len(weights.filters) * weights.filters.shape[2])
        if is_op(node, "ConvTranspose")
        else outputs
    )
    rate = _PER_DEPTHWISE_PRODUCT if weights.filters.shape[2] == 1 else _PER_PRODUCT
    return counted * weights.rows.shape[2] * rate + outputs * _PER_ELEMENT


def model_time(parts: Partition) -> float:
    """That of the integer nodes, and of rounding what float nodes hand them."""
    values = (activation.value for activation in parts.activations.values())
    entering = [
        value
        for value in values
        if not parts.exists_only_rounded(value) and value not in parts.in_chains
    ]
    return sum(map(node_time, parts.integer)) + _PER_CONVERTED_ELEMENT * sum(
        map(element_count, entering)
    )


def gate_time(gate: Gate) -> float:
    return _PER_GATED_ELEMENT * element_count(gate.result)


def widening_time(parts: Partition, values: Sequence[ir.Value]) -> float:
    """What 16 bits add for these tensors. An operator that reads them runs twice."""
    readers = dict.fromkeys(n for value in values for n in value.consumers() if n in parts.integer)
    return sum(_PER_WIDE_ELEMENT * element_count(value) for value in values) + sum(
        node_time(node) + _PER_WIDE_ELEMENT * element_count(node.outputs[0]) * is_layer(node)
        for node in readers
    )


def float_time(node: ir.Node) -> float:
    """What it adds to run a node in float, conversions included."""
    converted = element_count(node.inputs[0]) + element_count(node.outputs[0])
    return (_FLOAT_FACTOR - 1) * node_time(node) + _PER_CONVERTED_ELEMENT * converted
