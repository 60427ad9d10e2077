"""What applications see of a net's inputs and outputs: names, shapes and layouts."""

import json
import re

import onnx_ir as ir

from .net import Layer
from .parse import port_label

# Metadata keys, each followed by an input's or output's name.
LAYOUT_KEY = "openvino.layout."
ALIASES_KEY = "openvino.aliases."  # a JSON list of the tensor's other names

_BOUNDS = r"\d*\.\.\d*"


def names_of(layer: Layer) -> list[str]:
    """The names of a Parameter's or a Result's tensor, the one that we use first."""
    port = layer.end
    names = layer.output_names or port.names or [port_label(port)]
    favourites = (layer.name.removesuffix("/sink_port_0"), port_label(port))
    first = next((name for name in favourites if name in names), min(names))
    return [first, *(name for name in names if name != first)]


def read_shape(layer: Layer, name: str) -> ir.Shape | None:
    """A Parameter's shape. A bounded size becomes a symbol that ends in its bounds."""
    text = layer.text("shape").strip("[]")
    if text == "...":
        return None
    dims: list[int | str | None] = []
    for axis, item in enumerate(text.replace(",", " ").split()):
        if re.fullmatch(_BOUNDS, item):
            dims.append(f"{name}_{axis}={item}")
        elif item in ("?", "-1"):
            dims.append(None)
        elif item.isdecimal() and int(item) < 2**63:
            dims.append(int(item))
        else:
            raise ValueError(f"'{item}' is not a size")
    return with_symbols(ir.Shape(dims), layer)


def shape_text(shape: ir.Shape | None) -> str:
    if shape is None:
        return "..."
    return ",".join(str(size) if isinstance(size, int) else _bounds(size) for size in shape)


def _bounds(size: ir.SymbolicDim) -> str:
    found = re.search(f"=({_BOUNDS})$", size.value or "")
    return found[1] if found else "?"


def note_symbols(layer: Layer, shape: ir.Shape | None) -> None:
    """Keeps the names of open sizes in the layer's notes, since IR has no place for them."""
    if shape is not None and not shape.is_static():
        symbols = [size if isinstance(size, int) else size.value for size in shape]
        layer.notes["symbols"] = json.dumps(symbols, ensure_ascii=False)


def with_symbols(shape: ir.Shape, layer: Layer) -> ir.Shape:
    symbols = json.loads(layer.notes.get("symbols", "[]"))
    if len(symbols) != len(shape):
        return shape
    # If the note and the shape disagree on an input or on a number, the file was edited after
    # we wrote it, so the shape wins.
    keeps = any if layer.type == "Parameter" else all
    return ir.Shape(
        size if keeps(isinstance(item, int) for item in (size, noted)) else noted
        for size, noted in zip(shape, symbols, strict=True)
    )
