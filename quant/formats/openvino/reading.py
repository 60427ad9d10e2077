"""The state of one translation from IR, and the tools that each layer's reader builds with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import Encoding, QuantizedArray
from ....runtime.graph.nodes import constant_of, made_by
from ....runtime.graph.qdq import DQ, Q
from ..common.inference import infer_outputs
from ..common.shaped_builder import BoundedBuilder
from .folding import Folder
from .net import Layer
from .operators import UntranslatableError

Operand = ir.Value | np.ndarray | list[int] | None  # a list becomes an int64 constant

# Takes the IrReading, then one value for each input of `IrReading.layer`.
LayerReader = Callable[..., ir.Value | Sequence[ir.Value]]


class IrReading:
    layer: Layer

    def __init__(self, builder: BoundedBuilder) -> None:
        self.builder = builder
        self.quantized: dict[ir.Value, QuantizedArray] = {}
        self.encodings: dict[ir.Node, Encoding] = {}  # of each QuantizeLinear
        self.new_nodes: list[ir.Node] = []  # of the current layer
        self._folder = Folder(builder.graph)

    def worked_out(self, x: ir.Value) -> np.ndarray | None:
        """The value of a constant, or of a few numbers that follow from constants and sizes."""
        array = known(x)
        return self._folder.value_of(x) if array is None else array

    def fixed(self, x: ir.Value) -> list[Any]:
        """The elements of an input that ONNX takes as an attribute."""
        if (array := self.worked_out(x)) is None:
            raise UntranslatableError
        return array.ravel().tolist()

    def need_opset(self, opset: int) -> None:
        """No operator that we emit beforehand changes its meaning on the way."""
        imports = self.builder.graph.opset_imports
        imports[""] = max(imports[""], opset)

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
        """A constant is reshaped at once, so that weights stay a direct input of their layer."""
        if x in self.quantized:
            array = self.quantized[x].reshape(shape)
            if array.encoding:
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

    def convert(self, op_type: str, x: Operand, encoding: Encoding) -> ir.Value:
        """A QuantizeLinear or a DequantizeLinear."""
        self.builder.allow(encoding)
        zero_point = np.asarray(encoding.zero_point, encoding.dtype)
        return self.op(op_type, x, np.asarray(encoding.scale), zero_point, axis=encoding.axis)

    def quantize(self, x: ir.Value, encoding: Encoding) -> ir.Value:
        """One QuantizeLinear serves all the layers that give `x` the same encoding."""
        for node in x.consumers():
            if self.encodings.get(node) == encoding:
                return node.outputs[0]
        integers = self.convert(Q, x, encoding)
        self.encodings[self.new_nodes[-1]] = encoding
        return integers

    def dequantized(self, array: QuantizedArray) -> ir.Value:
        if encoding := array.encoding:
            value = self.convert(DQ, array.codes, encoding)
        else:  # DequantizeLinear has one axis, so those that the scale varies along are merged
            order = array.axes + [i for i in range(array.codes.ndim) if i not in array.axes]
            moved = array.transpose(order)
            shape = moved.codes.shape
            merged = self.dequantized(moved.reshape([-1, *shape[len(array.axes) :]]))
            back = np.argsort(order).tolist()
            value = self.op("Transpose", self.op("Reshape", merged, list(shape)), perm=back)
        self.quantized[value] = array
        return value


def known(x: ir.Value | None) -> np.ndarray | None:
    """The value of a constant, or of a Cast of one."""
    if (cast := made_by(x, "Cast")) and x is not None and x.dtype is not None:
        array = constant_of(cast.inputs[0])
        return None if array is None else array.astype(x.dtype.numpy())
    return constant_of(x)


def like(x: ir.Value, number: float) -> np.ndarray:
    return np.array(number, (x.dtype or ir.DataType.FLOAT).numpy())
