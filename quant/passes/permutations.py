"""Orders of axes, and constants that follow them."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import attribute, constant_of, made_by, name_of

Perm = tuple[int, ...]


def compose(first: Perm, second: Perm) -> Perm:
    """Transpose(Transpose(x, first), second) == Transpose(x, compose(first, second))."""
    return tuple(first[axis] for axis in second)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_identity(perm: Sequence[int]) -> bool:
    return list(perm) == sorted(perm)


def dims_of(value: ir.Value | None) -> list[int | ir.SymbolicDim]:
    assert value is not None and value.shape is not None
    return list(value.shape)


def is_weight(value: ir.Value | None) -> bool:
    """Whether `value` is a constant, or a dequantized one."""
    if producer := made_by(value, "DequantizeLinear"):
        value = None if attribute(producer, "block_size") else producer.inputs[0]
    return constant_of(value) is not None


def rearranged_weight(
    builder: Builder,
    weight: ir.Value,
    rearrange: Callable[[np.ndarray], np.ndarray],
    new_axis: Callable[[int], int] = lambda axis: axis,
) -> ir.Value:
    """A copy of `weight` with its elements moved. `new_axis` follows a per-axis scale."""
    array, producer = constant_of(weight), weight.producer()
    if array is not None:
        return builder.constant(rearrange(array), name_of(weight))
    assert producer is not None and producer.inputs[0] is not None
    stored = rearranged_weight(builder, producer.inputs[0], rearrange)
    axis = new_axis(attribute(producer, "axis", 1))
    copy = builder.op(
        producer.op_type, stored, *producer.inputs[1:], name=name_of(weight), axis=axis
    )
    copy.shape, copy.type = stored.shape, weight.type
    return copy
