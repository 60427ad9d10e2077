"""An ONNX graph to a Net, node by node."""

import json
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import Builder
from ....runtime.graph.foreign import OPENVINO_DOMAIN
from ....runtime.graph.nodes import name_of
from ....runtime.graph.shapes import infer_shapes
from . import (
    read_linear,
    write_linear,
    write_movement,
    write_pointwise,
    write_quantized,
    write_recurrent,
    write_reductions,
    write_spatial,
)
from .boundary import ALIASES_KEY, LAYOUT_KEY, note_symbols, shape_text
from .net import Layer, Net, Port
from .operators import OPSET_ATTRIBUTE, UntranslatableError
from .shapes import dims_of
from .writing import IrWriting, NodeWriter, element_type

WRITERS: dict[str, NodeWriter] = {
    **write_linear.WRITERS,
    **write_movement.WRITERS,
    **write_pointwise.WRITERS,
    **write_quantized.WRITERS,
    **write_recurrent.WRITERS,
    **write_reductions.WRITERS,
    **write_spatial.WRITERS,
}


def to_net(model: ir.Model) -> Net:
    model = model.clone()
    common.RemoveUnusedNodesPass()(model)
    infer_shapes(model, follow_computed=True)
    graph, metadata = model.graph, dict(model.metadata_props)
    w = IrWriting(graph.opset_imports.get("", 0))
    parameters = [_parameter(w, value) for value in graph.inputs if not value.is_initializer()]
    for node in graph:
        _write_node(w, node)
    results = [_result(w, value) for value in graph.outputs]
    _name_boundary(parameters, results, metadata)
    layers = [*parameters, *_needed(w.layers, results), *results]
    names = Builder(ir.Graph([], [], nodes=[]))
    # Convolutions and matrix products get their names first, since reports find them by name.
    for layer in sorted(layers, key=lambda layer: layer.type not in read_linear.READERS):
        layer.name = names.unique(layer.name)
    return Net(graph.name or "model", layers, metadata)


def _parameter(w: IrWriting, value: ir.Value) -> Layer:
    try:
        data = {"shape": shape_text(value.shape), "element_type": element_type(value.dtype)}
    except UntranslatableError as error:
        raise ModelError(f"input '{value.name}': {error}. Write .onnx instead.") from error
    layer = Layer("Parameter", 1, name_of(value), data)
    dims = () if value.shape is None else dims_of(value)
    w.ports[value] = Port(layer, value.dtype, dims, [name_of(value)])
    layer.outputs.append(w.ports[value])
    note_symbols(layer, value.shape)
    return layer


def _result(w: IrWriting, value: ir.Value) -> Layer:
    name = name_of(value)
    try:
        port = w.port(value)
    except UntranslatableError as error:
        raise ModelError(f"output '{name}': {error}. Write .onnx instead.") from error
    layer = Layer("Result", 1, f"{name}/sink_port_0", inputs=[port], output_names=[name])
    note_symbols(layer, value.shape)
    return layer


def _name_boundary(parameters: list[Layer], results: list[Layer], metadata: dict[str, str]) -> None:
    """Moves what the reader kept as metadata back to the ports, and clears inner names there."""
    for layer in results:
        if layer.inputs[0].layer.type != "Parameter":
            layer.inputs[0].names.clear()
    for layer in parameters + results:
        port = layer.end
        names = layer.output_names or port.names
        port.layout = metadata.pop(LAYOUT_KEY + names[0], port.layout)
        try:
            names += map(str, json.loads(metadata.pop(ALIASES_KEY + names[0], "[]")))
        except (ValueError, TypeError, RecursionError) as error:
            key = ALIASES_KEY + names[0]
            raise ModelError(f"the metadata '{key}' is not a JSON list. Remove it.") from error
        port.names = list(dict.fromkeys(port.names + names))


def _write_node(w: IrWriting, node: ir.Node) -> None:
    w.node, first_new = node, len(w.layers)
    try:
        ports = _translate(w, node)
        if any(value.uses() or value.is_graph_output() for value in node.outputs[len(ports) :]):
            raise UntranslatableError("IR has only its first output")
        for value in node.outputs:
            element_type(value.dtype or ir.DataType.FLOAT)
    except (UntranslatableError, ValueError, LookupError, ArithmeticError, TypeError) as error:
        raise ModelError(
            f"node '{name_of(node)}' ({node.op_type}) has no form in OpenVINO IR: {error}. "
            "Write .onnx instead."
        ) from error
    new_layers = w.layers[first_new:]
    if ports[0].layer in new_layers and all(new.name != name_of(node) for new in new_layers):
        ports[0].layer.name = name_of(node)
    for value, port in zip(node.outputs, ports, strict=False):
        w.ports[value] = port
        if port.layer in new_layers and not port.names:
            port.dtype = value.dtype or port.dtype
            port.dims = () if value.shape is None else dims_of(value)
            port.names = [value.name] if value.name else []


def _translate(w: IrWriting, node: ir.Node) -> Sequence[Port]:
    if node.domain == OPENVINO_DOMAIN:
        data = {name: found.value for name, found in node.attributes.items()}
        opset, inputs = data.pop(OPSET_ATTRIBUTE), filter(None, node.inputs)
        layer = w.layer(node.op_type, opset, *inputs, outputs=len(node.outputs))
        layer.data = data
        return layer.outputs
    if node.domain or node.op_type not in WRITERS:
        raise UntranslatableError("the operator is not supported")
    ports = WRITERS[node.op_type](w, *node.inputs)
    return [ports] if isinstance(ports, Port) else ports


def _needed(layers: list[Layer], results: list[Layer]) -> list[Layer]:
    needed = {layer.inputs[0].layer for layer in results}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(port.layer for port in layer.inputs)
    return [layer for layer in layers if layer in needed]
