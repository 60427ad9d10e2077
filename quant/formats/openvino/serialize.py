"""A Net to the bytes of its .xml and .bin files."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ....runtime import ModelError
from ..common.limits import check_size
from .net import NOTES, PRECISIONS, Layer, Net, Port
from .rt_info import nest

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def serialize(net: Net) -> tuple[bytes, list[bytes | memoryview]]:
    root = Element("net", name=net.name, version="11")
    layers, edges = SubElement(root, "layers"), SubElement(root, "edges")
    ids = {layer: str(index) for index, layer in enumerate(net.layers)}
    constants, places = _lay_out_constants(net)
    for layer in net.layers:
        layers.append(_layer_element(layer, ids[layer], layer.data | places.get(layer, {})))
        for socket, port in enumerate(layer.inputs):
            ends = {"from-layer": ids[port.layer], "from-port": str(_port_id(port))}
            SubElement(edges, "edge", ends | {"to-layer": ids[layer], "to-port": str(socket)})
    root.append(nest(net.metadata))
    indent(root, "\t")
    text = tostring(root, "unicode")
    if found := _NOT_XML.search(text):
        context = text[max(0, found.start() - 40) : found.end()]
        raise ModelError(
            f"XML cannot hold the control character that ends {context!r}. "
            "Remove it from that name or metadata entry, or write .onnx."
        )
    return f'<?xml version="1.0"?>\n{text}\n'.encode(), constants


def _lay_out_constants(net: Net) -> tuple[list[bytes | memoryview], dict[Layer, dict[str, str]]]:
    pieces: list[bytes | memoryview] = []
    places: dict[Layer, dict[str, str]] = {}
    end = 0
    for layer in net.layers:
        if layer.array is not None:
            gap = -end % layer.array.itemsize  # so that a reader can use each array in place
            pieces += [bytes(gap), layer.array.ravel().view(np.uint8).data]
            places[layer] = {"offset": str(end + gap), "size": str(layer.array.nbytes)}
            end += gap + layer.array.nbytes
    check_size(end, "its weights")
    return pieces, places


def _port_id(port: Port) -> int:
    return len(port.layer.inputs) + port.layer.outputs.index(port)


def _layer_element(layer: Layer, key: str, data: dict[str, str]) -> Element:
    version = f"opset{layer.opset}"
    element = Element("layer", id=key, name=layer.name, type=layer.type, version=version)
    if layer.output_names:
        element.set("output_names", _join_names(layer.output_names))
    if data:
        SubElement(element, "data", data)
    if layer.notes:
        _add_runtime_attribute(element, NOTES, layer.notes)
    if layer.inputs:
        inputs = SubElement(element, "input")
        inputs.extend(_port_element(port, key) for key, port in enumerate(layer.inputs))
    if layer.outputs:
        outputs = SubElement(element, "output")
        for port in layer.outputs:
            outputs.append(_port_element(port, _port_id(port)))
            if port.names:
                outputs[-1].set("names", _join_names(port.names))
            if port.layout:
                _add_runtime_attribute(outputs[-1], "layout", {"layout": port.layout})
    return element


def _port_element(port: Port, key: int) -> Element:
    precision = "UNSPECIFIED" if port.dtype is None else PRECISIONS[port.dtype]
    element = Element("port", id=str(key), precision=precision)
    for size in port.dims:
        SubElement(element, "dim").text = str(-1 if size is None else size)
    return element


def _add_runtime_attribute(parent: Element, name: str, fields: dict[str, str]) -> None:
    SubElement(SubElement(parent, "rt_info"), "attribute", {"name": name, "version": "0"} | fields)


def _join_names(names: list[str]) -> str:
    return ",".join(name.replace(",", "\\,") for name in names)
