"""A TFLite graph as plain data, whether it came from a FlatBuffer or from a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.graph.encoding import Encoding
from ..common.limits import MAX_RANK, check_count, check_shape

TYPES = ("FLOAT32", "FLOAT16", "FLOAT64", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    shape: Sequence[int]  # -1 where the size is free
    data: np.ndarray | None = None
    encoding: Encoding | None = None

    @property
    def onnx_type(self) -> ir.DataType:
        return ir.DataType.from_numpy(self.dtype)


@dataclass(frozen=True)
class Operator:
    kind: str  # a builtin's name, or a custom operator's code
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Mapping[str, Any]
    custom_options: bytes | None = None  # None for a builtin
    name: str = ""  # of the layer that it was written from


@dataclass(frozen=True)
class Network:
    name: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: Sequence[Operator]
    metadata: Mapping[str, str] = field(default_factory=dict)

    def with_tensors(self, new: Mapping[Tensor, Tensor]) -> "Network":
        """With each of these tensors replaced, wherever it is used."""
        operators = [
            replace(
                o,
                inputs=[x and new.get(x, x) for x in o.inputs],
                outputs=[new.get(y, y) for y in o.outputs],
            )
            for o in self.operators
        ]
        inputs, outputs = ([new.get(x, x) for x in side] for side in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs, operators=operators)


def dtype_of(type_name: str) -> np.dtype:
    if type_name not in TYPES:
        raise ModelError(
            f"its type {type_name} is not supported. Export the model with float or 8-bit tensors."
        )
    return np.dtype(type_name.lower())


def checked_shape(shape: Sequence[int] | np.ndarray, dtype: np.dtype) -> list[int]:
    check_count(len(shape), "axes", MAX_RANK)
    dims = [int(dim) for dim in shape]
    if min(dims, default=0) < -1:
        raise ValueError(f"its shape is {dims}")
    check_shape(dims, dtype.itemsize, "it")
    return dims


def stored_encoding(parameters: Any, dtype: np.dtype, shape: Sequence[int]) -> Encoding | None:
    """The encoding in a tensor's quantization parameters, if it has 8 or 16 bits and a scale.

    A bias needs none: TFLite's kernels take its scale to be the input's times the weights'.
    """
    scale = np.asarray(parameters.scale if parameters else (), np.float32)
    if dtype not in (np.int8, np.uint8, np.int16) or not scale.any():
        return None
    zero_point = np.asarray(parameters.zero_point, np.int64)
    zero_point = np.broadcast_to(zero_point if zero_point.size else 0, scale.shape)
    axis = parameters.quantized_dimension if len(shape) > 1 else 0
    if not np.all(np.isfinite(scale) & (scale >= 0)):
        raise ValueError("a scale is negative or not finite")
    if np.any(zero_point != zero_point.astype(dtype)):
        raise ValueError(f"a zero point is outside {dtype}")
    if scale.size == 1:
        return Encoding(scale, zero_point, dtype)
    if not 0 <= axis < len(shape) or shape[axis] != scale.size:
        raise ValueError(f"{scale.size} scales do not fit axis {axis} of {list(shape)}")
    return Encoding(scale, zero_point, dtype, axis)
