"""The arrays of one forward pass."""

import numpy as np
import onnx_ir as ir

from ..runtime.graph.nodes import name_of

Tensors = dict[str, np.ndarray]


def array_of(value: ir.Value | None, tensors: Tensors) -> np.ndarray:
    """A constant, or what the forward pass computed."""
    if value is not None and value.const_value is not None:
        return value.const_value.numpy()
    return tensors[name_of(value)]


def by_channel(array: np.ndarray, channels: int, axis: int = 1) -> np.ndarray:
    """`array` as [batch, channel, position]. With one channel, that covers the whole tensor."""
    if channels > 1 and axis != 1:
        array = np.moveaxis(array, axis, 1) if axis else array[None]
    return array.reshape(len(array) if array.ndim > 1 else 1, channels, -1)


def dense(array: np.ndarray) -> np.ndarray:
    """As the compiled loops take it."""
    return np.ascontiguousarray(array, np.float32)
