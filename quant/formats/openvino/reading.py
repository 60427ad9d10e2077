"""The state of one translation from IR, and the tools that each layer's reader builds with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import constant_of, is_op
from ..inference import infer_outputs
from ..shaped_builder import BoundedBuilder
from .grids import Grid, QuantizedArray
from .net import Layer
from .operators import UntranslatableError

Operand = ir.Value | np.ndarray | list[int] | None  # a list becomes an int64 constant

# Takes the Reading, then one value for each input of `Reading.layer`.
LayerReader = Callable[..., ir.Value | Sequence[ir.Value]]


class Reading:
    layer: Layer

    def __init__(self, builder: BoundedBuilder) -> None:
        self.builder = builder
        self.quantized: dict[ir.Value, QuantizedArray] = {}
        self.grids: dict[ir.Node, Grid] = {}  # of each QuantizeLinear
        self.new_nodes: list[ir.Node] = []  # of the current layer

    def node(
        self, op_type: str, *operands: Operand, outputs: int = 1, **attributes: Any
    ) -> ir.Node:
        """A new node, with the types and shapes of its outputs inferred."""
        inputs = [x if x is None or isinstance(x, ir.Value) else self.const(x) for x in operands]
        node = self.builder.node(op_type, inputs, f"{self.layer.name}/{op_type}", outputs)
        for attribute in ir.convenience.convert_attributes(attributes):
            node.attributes.add(attribute)
        infer_outputs(node)
        self.new_nodes.append(node)
        return node

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, *operands, **attributes).outputs[0]

    def const(self, array: np.ndarray | list[int], name: str = "") -> ir.Value:
        array = np.array(array, np.int64) if isinstance(array, list) else array
        return self.builder.constant(array, name or f"{self.layer.name}/const")

    def check_broadcast(self, *arrays: np.ndarray | None) -> None:
        """Before arithmetic on constants: a row and a column can make a huge table."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays if array is not None))
        self.builder.check_room(4 * math.prod(shape))

    def cast(self, x: ir.Value, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        if x.dtype == dtype:
            return x
        array = constant_of(x)
        if array is not None and dtype == ir.DataType.INT64:
            return self.const(array.astype(np.int64))
        return self.op("Cast", x, to=int(dtype))

    def vector(self, x: ir.Value) -> ir.Value:
        """Axes or sizes as ONNX wants them: int64, and never a scalar."""
        x = self.cast(x)
        return self.reshape(x, [-1]) if x.shape is not None and len(x.shape) == 0 else x

    def reshape(self, x: ir.Value, shape: Sequence[int]) -> ir.Value:
        """Weights are reshaped here and now, so that they stay next to their operator."""
        if x in self.quantized:
            array = self.quantized[x].reshape(shape)
            if len(array.grid.axes) <= 1:
                return self.dequantized(array)
            value = self.op("Reshape", x, list(shape))
            self.quantized[value] = array
            return value
        if (array := constant_of(x)) is not None:
            return self.const(array.reshape(shape))
        return self.op("Reshape", x, list(shape))

    def transpose(self, x: ir.Value, order: list[int]) -> ir.Value:
        if x in self.quantized:
            return self.dequantized(self.quantized[x].transpose(order))
        if (array := constant_of(x)) is not None:
            return self.const(array.transpose(order))
        return self.op("Transpose", x, perm=order)

    def on_grid(self, op_type: str, x: Operand, grid: Grid) -> ir.Value:
        """QuantizeLinear or DequantizeLinear, for a grid that varies along one axis at most."""
        if not grid.axes:
            return self.op(op_type, x, grid.scale, grid.zero)
        return self.op(op_type, x, grid.scale.ravel(), grid.zero.ravel(), axis=grid.axes[0])

    def quantize(self, x: ir.Value, grid: Grid) -> ir.Value:
        """One QuantizeLinear serves all the layers that put `x` on the same grid."""
        for node in x.consumers():
            if node in self.grids and self.grids[node].equals(grid):
                return node.outputs[0]
        integers = self.on_grid("QuantizeLinear", x, grid)
        self.grids[self.new_nodes[-1]] = grid
        return integers

    def dequantized(self, array: QuantizedArray) -> ir.Value:
        grid = array.grid
        if len(grid.axes) <= 1:
            value = self.on_grid("DequantizeLinear", array.integers, grid)
        else:  # DequantizeLinear has one axis, so those that the grid varies along are merged
            order = grid.axes + [i for i in range(grid.scale.ndim) if i not in grid.axes]
            moved = array.transpose(order)
            shape = moved.integers.shape
            merged = self.dequantized(moved.reshape([-1, *shape[len(grid.axes) :]]))
            back = np.argsort(order).tolist()
            value = self.op("Transpose", self.op("Reshape", merged, list(shape)), perm=back)
        self.quantized[value] = array
        return value


def known(x: ir.Value | None) -> np.ndarray | None:
    """The value of a constant, or of a Cast of one."""
    producer = None if x is None else x.producer()
    if x is not None and x.dtype is not None and producer is not None and is_op(producer, "Cast"):
        array = constant_of(producer.inputs[0])
        return None if array is None else array.astype(x.dtype.numpy())
    return constant_of(x)


def fixed(x: ir.Value) -> list[Any]:
    """The elements of an input that ONNX takes as an attribute."""
    array = known(x)
    if array is None:
        raise UntranslatableError
    return array.ravel().tolist()


def like(x: ir.Value, number: float) -> np.ndarray:
    return np.array(number, (x.dtype or ir.DataType.FLOAT).numpy())
