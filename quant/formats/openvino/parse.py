"""The .xml and .bin files to a Net."""

import graphlib
import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

import defusedxml.ElementTree
import numpy as np

from ....runtime import ModelError
from ....runtime.external_data import is_beside
from ..common.files import read_markup, read_weights
from ..common.limits import MAX_OPERATORS, check_count, check_made, check_size
from ..common.precision import widened
from ..common.shaped_builder import blaming
from .net import DTYPES, NOTES, Dims, Layer, Net, Port
from .operators import ONCE_EXPERIMENTAL
from .rt_info import flatten

VERSIONS = ("10", "11")
_ENDINGS = ("NO_ELEMENTS", "UNCLOSED_TOKEN", "PARTIAL_CHAR", "UNCLOSED_CDATA_SECTION")
_ENDS_EARLY = {errors.codes[getattr(errors, f"XML_ERROR_{name}")] for name in _ENDINGS}
# XML allows nothing before its declaration. OpenVINO allows blank lines and comments.
_LATE_DECLARATION = re.compile(
    rb"(?P<mark>(?:\xef\xbb\xbf)?)(?P<before>(?:\s++|<!--.*?-->)++)(?P<declaration><\?xml\s[^>]*>)",
    re.DOTALL,
)


def weights_path(path: Path) -> Path:
    """NET.XML may come with NET.BIN."""
    usual, capitals = path.with_suffix(".bin"), path.with_suffix(".BIN")
    return capitals if capitals.exists() and not usual.exists() else usual


def parse(path: Path) -> Net:
    root = _read_xml(path)
    if root.tag != "net":
        raise ModelError(f"it is not OpenVINO IR: its root is <{root.tag}>. Name a model's .xml.")
    if root.get("version") not in VERSIONS:
        raise ModelError(
            f"it is IR version {root.get('version')}, and only {' and '.join(VERSIONS)} are read. "
            "Convert the original model with a current OpenVINO."
        )
    check_count(len(root.findall("layers/layer")), "layers", MAX_OPERATORS)
    layers = _connect(root)
    stored = _load_constants([layer for layer in layers if layer.type == "Const"], path)
    if root.get("version") == "10":
        _present_as_openvino_does(layers)
    sections = [*root.iterfind("meta_data"), *root.iterfind("rt_info")]
    metadata = {key: value for section in sections for key, value in flatten(section)}
    return Net(root.get("name", ""), layers, metadata, stored)


def _read_xml(path: Path) -> Element:
    content = read_markup(path)
    if late := _LATE_DECLARATION.match(content):  # swapped, so that lines keep their numbers
        content = b"".join([*late.group("mark", "declaration", "before"), content[late.end() :]])
    try:
        return defusedxml.ElementTree.fromstring(content, forbid_dtd=True)
    except defusedxml.DefusedXmlException as error:
        raise ModelError(
            "it declares XML entities or a document type, which IR never does and which are not "
            "expanded. Remove the <!DOCTYPE>, or export the model again."
        ) from error
    except ParseError as error:
        line, column = error.position
        place = f"line {line}, column {column + 1}"
        if error.code not in _ENDS_EARLY:
            raise ModelError(
                f"the XML is malformed at {place}: {errors.messages[error.code]}. "
                "Mend that place, or export the model again."
            ) from error
        begun = re.findall(rb'<layer id="(\d+)"', content)
        if begun and b"</layers>" not in content:
            place += f", at layer {int(begun[-1][:18])}"
        raise ModelError(
            f"the file is incomplete: the XML is cut off at {place}. Download or export it again."
        ) from error
    except (LookupError, ValueError) as error:
        raise ModelError(f"its encoding cannot be read: {error}. Save it as UTF-8.") from error


def _connect(root: Element) -> list[Layer]:
    layers: dict[str | None, Layer] = {}
    ports: dict[tuple[str | None, str | None], Port] = {}
    sockets: dict[Layer, list[tuple[str | None, Element]]] = {}
    for element in root.iterfind("layers/layer"):
        key, layer = element.get("id"), _layer(element)
        if layers.setdefault(key, layer) is not layer:
            raise ModelError(f"two layers have the id {key}. Export the model again.")
        for port, listed in zip(layer.outputs, element.iterfind("output/port"), strict=True):
            ports[key, listed.get("id")] = port
        sockets[layer] = [(key, port) for port in element.iterfind("input/port")]
    sources = {
        (edge.get("to-layer"), edge.get("to-port")): (edge.get("from-layer"), edge.get("from-port"))
        for edge in root.iterfind("edges/edge")
    }
    for layer, wanted in sockets.items():
        for key, socket in wanted:
            source = sources.get((key, socket.get("id")))
            if source not in ports:
                raise ModelError(
                    f"no edge leads from a layer to port {socket.get('id')} of {layer}. "
                    "Export the model again."
                )
            layer.inputs.append(port := ports[source])
            port.readers += 1
            port.shape_readers += layer.type == "ShapeOf"
            if port.layer.type == "Parameter":  # an edit by hand leaves the old sizes here
                with blaming(layer):
                    port.dims = _dims(socket) or port.dims
    return _sorted(list(sockets))


def _layer(element: Element) -> Layer:
    layer = Layer(element.get("type", ""), 0, element.get("name", ""))
    if standard := re.fullmatch(r"opset(\d{1,3})", element.get("version", "")):
        layer.opset = int(standard[1])
    elif element.get("version") in ("experimental", "extension"):
        layer.opset = 6 if layer.type.startswith(ONCE_EXPERIMENTAL) else 0
    for data in element.iterfind("data"):
        layer.data.update(data.attrib)
    for notes in element.iterfind(f"rt_info/attribute[@name='{NOTES}']"):
        layer.notes = {k: v for k, v in notes.attrib.items() if k not in ("name", "version")}
    layer.output_names = _split_names(element.get("output_names", ""))
    with blaming(layer):
        for port in element.iterfind("output/port"):
            dtype, dims = DTYPES.get(port.get("precision", "")), _dims(port)
            layer.outputs.append(Port(layer, dtype, dims, _split_names(port.get("names", ""))))
            for layout in port.iterfind("rt_info/attribute[@name='layout']"):
                layer.outputs[-1].layout = layout.get("layout", "")
    return layer


def _dims(port: Element) -> Dims:
    sizes = [int(dim.text or "") for dim in port.iterfind("dim")]
    return tuple(size if size >= 0 else None for size in sizes)


def _split_names(names: str) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", names) if name]


def _sorted(layers: list[Layer]) -> list[Layer]:
    """In topological order. A valid order is kept, so that a graph we wrote reads back the same."""
    position = {layer: index for index, layer in enumerate(layers)}
    inner = layers
    if any(position[port.layer] >= position[layer] for layer in layers for port in layer.inputs):
        needs = {layer: [port.layer for port in layer.inputs] for layer in layers}
        try:
            inner = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise ModelError(
                f"the edges form a cycle through {error.args[1][0]}. Export the model again."
            ) from error
    return [
        *(layer for layer in layers if layer.type == "Parameter"),
        *(layer for layer in inner if layer.type not in ("Parameter", "Result")),
        *(layer for layer in layers if layer.type == "Result"),
    ]


def _load_constants(layers: list[Layer], path: Path) -> int:
    """Returns how many bytes of the weights file they span."""
    spans: dict[Layer, slice] = {}
    for layer in layers:
        with blaming(layer):
            shape, start = layer.integers("shape"), layer.integer("offset")
            size = math.prod(shape) * layer.dtype("element_type").numpy().itemsize
            if min([start, *shape]) < 0 or layer.integer("size") < size:
                raise ValueError(f"its offset and size do not hold the shape {shape}")
            spans[layer] = slice(start, start + size)
    if not spans:
        return 0
    total = sum(span.stop - span.start for span in spans.values())
    check_size(total, "the sum of its constants")
    if not is_beside(weights := weights_path(path), path):
        raise ModelError(
            f"its weights file {weights.name} is a link that leads outside the model's folder. "
            "Put the file itself there."
        )
    data = read_weights(weights, max(span.stop for span in spans.values()))
    check_made(total, "the sum of its constants", len(data))  # they may overlap
    for layer, span in spans.items():
        with blaming(layer):
            array = data[span].view(layer.dtype("element_type").numpy())
            layer.array = np.require(array, requirements="A").reshape(layer.integers("shape"))
    return len(data)


def _present_as_openvino_does(layers: list[Layer]) -> None:
    """In version 10, inputs and outputs also go by their layers' names, and f16 ones are f32."""
    for layer in layers:
        if layer.data.get("element_type") == "f16" and layer.type == "Parameter":
            layer.data["element_type"] = "f32"
        for port in {"Parameter": layer.outputs, "Result": layer.inputs}.get(layer.type, ()):
            port.dtype = port.dtype and widened(port.dtype)
            if port_label(port) not in port.names:
                port.names.append(port_label(port))


def port_label(port: Port) -> str:
    siblings = port.layer.outputs
    return port.layer.name + (f".{siblings.index(port)}" if len(siblings) > 1 else "")
