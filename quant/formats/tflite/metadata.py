"""The normalisation, labels and credits in a TFLite file's metadata, as `metadata_props`."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..common.hints import converter_hints, stored_hints
from ..common.limits import check_size
from ..common.model_api import LABELS_KEY, model_api_hints
from .network import Network
from .schema import LAYER_NAMES, METADATA_NAME, PROPERTIES_NAME
from .tables import FlatTable, damaged, pack

_CREDITS = ("name", "description", "version", "author", "license")
_LABELS_NAME = "labels.txt"
_MAX_LABEL_BYTES = 2**24
_LABEL_FILES = ("TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS")


def read_metadata(flatbuffer: bytes, whole_file: bytes) -> dict[str, str]:
    root = FlatTable("ModelMetadata", flatbuffer)
    found = {f"tflite.{key}": getattr(root, key) for key in _CREDITS}
    for graph in root.subgraphs[:1]:
        units = (unit.options for tensor in graph.inputs for unit in tensor.process_units)
        if normalisation := next(filter(None, units), None):
            found["model_info.mean_values"] = " ".join(map(str, normalisation.mean))
            found["model_info.scale_values"] = " ".join(map(str, normalisation.std))
        files = (file for tensor in graph.outputs for file in tensor.associated_files)
        if name := next((file.name for file in files if file.type in _LABEL_FILES), None):
            lines = _packed_file(whole_file, name).decode("utf-8-sig", "replace").rstrip()
            # The key holds one word per class, and a blank line still stands for a class.
            labels = ["_".join(line.split()) or "_" for line in lines.splitlines()]
            found[LABELS_KEY] = " ".join(labels)
    return {key: value for key, value in found.items() if value}


def _packed_file(whole_file: bytes, name: str) -> bytes:
    """A file of the zip archive behind the model. Empty if a tool has dropped the archive."""
    if not re.search(b"PK\x03\x04.{26}" + re.escape(name.encode()), whole_file, re.DOTALL):
        return b""
    try:
        with zipfile.ZipFile(io.BytesIO(whole_file)) as archive:
            check_size(archive.getinfo(name).file_size, name, _MAX_LABEL_BYTES)
            return archive.read(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise damaged(f"{name}, packed at its end, cannot be read") from error


def read_texts(data: bytes, entry: str) -> dict[str, str]:
    try:
        found = json.loads(data)
    except RecursionError:
        found = None
    if not isinstance(found, dict) or not all(isinstance(text, str) for text in found.values()):
        raise damaged(f"the entry {entry} is not a table of texts")
    return found


def metadata_entries(network: Network) -> dict[str, bytes]:
    """All of `metadata_props` for our reader, and TFLite's standard metadata for other tools."""
    known = network.metadata
    inputs: list[dict[str, Any]] = [{"name": tensor.name} for tensor in network.inputs]
    outputs: list[dict[str, Any]] = [{"name": tensor.name} for tensor in network.outputs]
    if len(inputs) == 1:
        inputs[0] |= _image_fields(known)
    if known.get(LABELS_KEY):
        outputs[0]["associated_files"] = [{"name": _LABELS_NAME, "type": "TENSOR_AXIS_LABELS"}]
    notes = {key: known[f"tflite.{key}"] for key in _CREDITS if f"tflite.{key}" in known}
    graph = {"inputs": inputs, "outputs": outputs}
    root = {**notes, "subgraphs": [graph], "min_parser_version": "1.0.0"}
    names = {at: operator.name for at, operator in enumerate(network.operators) if operator.name}
    return {
        LAYER_NAMES: json.dumps(names, separators=(",", ":")).encode(),
        METADATA_NAME: pack("ModelMetadata", root, b"M001"),
        PROPERTIES_NAME: json.dumps(known, sort_keys=True).encode(),
    }


def _image_fields(known: Mapping[str, str]) -> dict[str, Any]:
    sources = [*stored_hints(known), model_api_hints(known)[0], converter_hints(known)]
    hints = next((hints for hints in sources if hints.mean or hints.std), None)
    if hints is None:
        return {}
    mean, std = np.broadcast_arrays(hints.mean or 0, hints.std or 1, [0])[:2]
    step = -1 if hints.bgr and not hints.input_order else 1
    options = {"mean": mean[::step], "std": std[::step]}
    unit = {"options_type": "NormalizationOptions", "options": options}
    fields: dict[str, Any] = {"process_units": [unit]}
    if hints.shape and not hints.bgr:  # the metadata has no name for BGR
        colours = {"color_space": "RGB" if len(mean) == 3 else "GRAYSCALE"}
        fields["content"] = {"properties_type": "ImageProperties", "properties": colours}
    return fields


def packed_labels(network: Network, model: bytes) -> bytes:
    """`model`, followed by a zip archive of its labels if it has any."""
    labels = network.metadata.get(LABELS_KEY, "").split()
    if not labels:
        return model
    file = io.BytesIO(model)
    file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_LABELS_NAME), "".join(f"{label}\n" for label in labels))
    return file.getvalue()
