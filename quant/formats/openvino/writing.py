"""The state of one translation to IR, and the tools that each node's writer builds with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import QuantizedArray
from ....runtime.graph.nodes import attribute, constant_of, name_of
from .net import ELEMENT_TYPES, Layer, Port
from .operators import UntranslatableError

Source = ir.Value | Port | np.ndarray | list[int]  # a list becomes an int64 constant
ALMOST_ZERO = np.array(1e-30, np.float32)  # OpenVINO merges a Pad of true zeros into its reader

# Takes the IrWriting, then the inputs of `IrWriting.node`, with None for one that is left out.
NodeWriter = Callable[..., Port | Sequence[Port]]


class IrWriting:
    node: ir.Node

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.layers: list[Layer] = []  # those that no output needs are dropped at the end
        self.ports: dict[ir.Value, Port] = {}
        self.quantized: dict[ir.Value, QuantizedArray] = {}
        self.fake_quantized: dict[ir.Value, Port] = {}  # by the output of the QuantizeLinear

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def port(self, source: Source) -> Port:
        if isinstance(source, Port):
            return source
        if not isinstance(source, ir.Value):
            return self.const(np.array(source, np.int64) if isinstance(source, list) else source)
        if source not in self.ports:
            self.ports[source] = self.const(required(source), name_of(source))
        return self.ports[source]

    def const(self, array: np.ndarray, name: str = "") -> Port:
        dtype = ir.DataType.from_numpy(array.dtype)
        data = {"element_type": element_type(dtype), "shape": _text(array.shape)}
        layer = Layer("Const", 1, name or f"{name_of(self.node)}/Const", data, array=array)
        layer.outputs.append(Port(layer, dtype, array.shape))
        self.layers.append(layer)
        return layer.outputs[0]

    def layer(
        self, kind: str, opset: int, *sources: Source, outputs: int = 1, **data: Any
    ) -> Layer:
        inputs = [self.port(source) for source in sources]
        texts = {key: _text(value) for key, value in data.items()}
        layer = Layer(kind, opset, f"{name_of(self.node)}/{kind}", texts, inputs)
        layer.outputs = [Port(layer, inputs[0].dtype if inputs else None) for _ in range(outputs)]
        self.layers.append(layer)
        return layer

    def op(self, kind: str, opset: int, *sources: Source, **data: Any) -> Port:
        return self.layer(kind, opset, *sources, **data).outputs[0]

    def marked(self, port: Port) -> Port:
        """Notes the node's operator, where our reader would otherwise choose another."""
        port.layer.notes["op"] = self.node.op_type
        return port

    def convert(self, source: Source, dtype: ir.DataType) -> Port:
        port = self.port(source)
        if port.dtype == dtype:
            return port
        converted = self.op("Convert", 1, port, destination_type=element_type(dtype))
        converted.dtype, converted.dims = dtype, port.dims
        return converted

    def shape_of(self, source: Source) -> Port:
        port = self.op("ShapeOf", 3, source, output_type="i64")
        port.dtype = ir.DataType.INT64
        return port

    def reshape(self, x: ir.Value, shape: Sequence[int]) -> Port:
        """A constant is reshaped at once: OpenVINO looks for weights right before their layer."""
        if x in self.quantized:
            return self.dequantized(self.quantized[x].reshape(shape))
        if (array := constant_of(x)) is not None:
            return self.const(array.reshape(shape), name_of(x))
        return self.op("Reshape", 1, x, list(shape), special_zero=False)

    def weights(self, array: QuantizedArray) -> Port:
        """Records `array` as the node's output, so that later nodes can rearrange it further."""
        self.quantized[self.node.outputs[0]] = array
        return self.dequantized(array)

    def dequantized(self, array: QuantizedArray) -> Port:
        return self.dequantize(array.codes, array.scale, array.zero_point)

    def dequantize(self, integers: Source, scale: np.ndarray, zero: np.ndarray) -> Port:
        port = self.convert(integers, ir.DataType.FLOAT)
        dims = port.dims
        if zero.any():
            port = self.op("Subtract", 1, port, self.convert(zero, ir.DataType.FLOAT))
            port.dims = dims
        port = self.op("Multiply", 1, port, scale)
        port.dims = dims
        return port


def element_type(dtype: ir.DataType | None) -> str:
    if dtype is None or dtype not in ELEMENT_TYPES:
        raise UntranslatableError(f"IR has no element type for {dtype}")
    return ELEMENT_TYPES[dtype]


def required(x: ir.Value) -> np.ndarray:
    if (array := constant_of(x)) is None:
        raise UntranslatableError(f"'{x.name}' must be a constant")
    return array


def scalar(number: int) -> np.ndarray:
    return np.array(number, np.int64)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
