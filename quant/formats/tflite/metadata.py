"""The normalisation, labels and credits in a TFLite file's metadata, as `metadata_props`."""

import io
import re
import zipfile
import zlib

from ..files import check_size
from .tables import Table, damaged

_MAX_LABEL_BYTES = 2**24
_LABEL_FILES = ("TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS")


def read_metadata(flatbuffer: bytes, whole_file: bytes) -> dict[str, str]:
    root = Table("ModelMetadata", flatbuffer)
    credits = ("name", "description", "version", "author", "license")
    found = {f"tflite.{key}": getattr(root, key) for key in credits}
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
            found["model_info.labels"] = " ".join(labels)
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
