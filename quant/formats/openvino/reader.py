"""A Net to an ONNX graph, layer by layer."""

import inspect
import json
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import empty_model
from ....runtime.graph.foreign import OPENVINO_DOMAIN
from ..common.precision import widened
from ..common.shaped_builder import BoundedBuilder, blaming
from . import (
    read_attention,
    read_linear,
    read_movement,
    read_pointwise,
    read_recurrent,
    read_reductions,
    read_spatial,
)
from .boundary import ALIASES_KEY, LAYOUT_KEY, names_of, read_shape, with_symbols
from .net import Layer, Net, Port
from .operators import ALIASES, OPAQUE, OPSET_ATTRIBUTE, UntranslatableError
from .parse import port_label
from .reading import IrReading, LayerReader

READERS: dict[str, LayerReader] = {
    **read_attention.READERS,
    **read_linear.READERS,
    **read_movement.READERS,
    **read_pointwise.READERS,
    **read_recurrent.READERS,
    **read_reductions.READERS,
    **read_spatial.READERS,
}
_SIGNATURES = {name: inspect.signature(reader) for name, reader in READERS.items()}


def to_model(net: Net) -> ir.Model:
    model = empty_model(net.name or "model")
    model.metadata_props.update(net.metadata)
    translator = _Translator(model, net)
    for layer in net.layers:
        with blaming(layer):
            translator.add(layer)
    common.RemoveUnusedNodesPass()(model)
    return model


class _Translator:
    def __init__(self, model: ir.Model, net: Net) -> None:
        self._model = model
        self._values: dict[Port, ir.Value] = {}
        self._dims_are_stale = False
        self._public_names: dict[Layer, str] = {}
        self._reading = IrReading(BoundedBuilder(model.graph, stored=net.stored_bytes))
        # Stored ranges go by tensors' names, which a layer of the same name must not take first.
        # A float model keeps the names under which its statistics may have been saved.
        is_quantized = any(layer.type == "FakeQuantize" for layer in net.layers)
        ports = (port for layer in net.layers for port in layer.outputs if is_quantized)
        self._reserved = {port.names[0] for port in ports if port.names}
        ends: dict[Layer, list[str]] = {}
        for layer in net.layers:
            if layer.type in ("Parameter", "Result"):
                with blaming(layer):
                    ends[layer] = names_of(layer)
                self._public_names[layer] = self._reading.builder.unique(ends[layer][0] or "y")
        taken = set(self._public_names.values())
        for layer, name in self._public_names.items():
            if aliases := [alias for alias in ends[layer][1:] if alias not in taken]:
                model.metadata_props[ALIASES_KEY + name] = json.dumps(aliases)
            if layer.end.layout:
                model.metadata_props[LAYOUT_KEY + name] = layer.end.layout

    def add(self, layer: Layer) -> None:
        r = self._reading
        r.layer, r.new_nodes = layer, []
        inputs = [self._values[port] for port in layer.inputs]
        if layer.type == "Parameter":
            self._values[layer.outputs[0]] = self._parameter(layer)
        elif layer.type == "Result":
            self._result(layer, inputs[0])
        elif layer.array is not None:
            dtype = widened(layer.dtype("element_type")).numpy()
            array = layer.array.astype(dtype, copy=False)
            self._values[layer.outputs[0]] = r.const(array, layer.name)
        else:
            outputs = self._translate(layer, inputs)
            for port, value in zip(layer.outputs, outputs, strict=False):
                self._values[port] = value
                self._describe(value, port)

    def _parameter(self, layer: Layer) -> ir.Value:
        name, dtype = self._public_names[layer], layer.dtype("element_type")
        value = ir.Value(name=name, shape=read_shape(layer, name), type=ir.TensorType(dtype))
        self._model.graph.inputs.append(value)
        sizes = tuple(size if isinstance(size, int) else None for size in value.shape or ())
        self._dims_are_stale |= sizes != layer.outputs[0].dims
        return self._reading.cast(value, widened(dtype))

    def _result(self, layer: Layer, value: ir.Value) -> None:
        r, declared = self._reading, layer.inputs[0].dtype
        if declared is not None and widened(declared) == value.dtype:
            value = r.cast(value, declared)
        if value.producer() is None or value.is_graph_output():
            value = r.op("Identity", value)
        value.name = self._public_names[layer]
        if value.shape is not None:
            value.shape = with_symbols(value.shape, layer)
        self._model.graph.outputs.append(value)

    def _translate(self, layer: Layer, inputs: list[ir.Value]) -> Sequence[ir.Value]:
        kind = ALIASES.get(layer.type, layer.type)
        if not layer.opset or not (kind in READERS or kind in OPAQUE):
            raise ModelError(
                "its operator is unknown or unsupported. "
                "Cut the model before it, or export it with the operators in docs/formats.md."
            )
        if kind in OPAQUE:
            return self._opaque(layer, inputs)
        layer.type = kind
        try:
            _SIGNATURES[kind].bind(self._reading, *inputs)
        except TypeError as error:
            raise ValueError(f"it cannot take {len(inputs)} inputs") from error
        if kind in read_pointwise.AUTO_BROADCASTING and layer.text("auto_broadcast", "") == "pdpd":
            return self._opaque(layer, inputs)
        try:
            outputs = READERS[kind](self._reading, *inputs)
        except UntranslatableError:
            return self._opaque(layer, inputs)
        return [outputs] if isinstance(outputs, ir.Value) else outputs

    def _opaque(self, layer: Layer, inputs: list[ir.Value]) -> Sequence[ir.Value]:
        builder, name = self._reading.builder, f"{layer.name}/{layer.type}"
        node = builder.node(layer.type, inputs, name, len(layer.outputs), OPENVINO_DOMAIN)
        for key, text in layer.data.items():
            node.attributes.add(ir.AttrString(key, text))
        node.attributes.add(ir.AttrInt64(OPSET_ATTRIBUTE, layer.opset))
        self._model.graph.opset_imports[OPENVINO_DOMAIN] = 1
        self._reading.new_nodes.append(node)
        return node.outputs

    def _describe(self, value: ir.Value, port: Port) -> None:
        """Gives a layer's output the file's names, and the sizes that could not be inferred."""
        r, node = self._reading, value.producer()
        if node is None:
            return
        if node in r.new_nodes:
            node.name = port.layer.name
        if port.names or (node in r.new_nodes and port_label(port) not in self._reserved):
            value.name = r.builder.unique(port.names[0] if port.names else port_label(port))
        if value.dtype is None and port.dtype is not None:
            value.dtype = widened(port.dtype)
        if not port.dims:
            return
        inferred = list(value.shape or [None] * len(port.dims))
        pairs = list(zip(inferred, port.dims, strict=False))
        # OpenVINO ignores these sizes, so they go stale when an input's shape is edited by hand.
        self._dims_are_stale |= len(inferred) != len(port.dims) or any(
            isinstance(size, int) and listed not in (size, None) for size, listed in pairs
        )
        if not self._dims_are_stale:
            inferred = [size if listed is None else listed for size, listed in pairs]
        value.shape = ir.Shape(inferred)
