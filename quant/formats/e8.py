"""Programs for the C library. See docs/library.md."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...datasets.inputs import InputSpec
from ...datasets.preprocessing import WHITE
from ...runtime import ModelError
from ...runtime.external_data import external_tensors
from ...runtime.graph.shapes import shape_of
from ...runtime.native_graph import NativeNode
from ...runtime.program_file import StoredProgram, note, program_bytes
from .common.files import Contents
from .common.metadata import damaged_preprocessing, stored_preprocessing
from .common.unrolling import unrolled
from .onnx.graph import from_proto


def write(model: ir.Model, path: Path) -> Contents:
    return {path: program_bytes(unrolled(model), _preprocessing(model))}


def read(path: Path) -> ir.Model:
    """The graph that the program was made from."""
    proto = StoredProgram(path).graph()
    if not proto.opset_import or any(external_tensors(proto)):
        raise ModelError("it is damaged: its graph is incomplete. Copy or write it again.")
    return from_proto(proto)


def _preprocessing(model: ir.Model) -> list[NativeNode]:
    """What the metadata says of pictures, in a form that needs no parser of JSON."""
    stored, inputs = stored_preprocessing(model.metadata_props), model.graph.inputs
    if not stored or len(inputs) != 1:
        return []
    spec = InputSpec("", shape_of(inputs[0]), np.dtype(np.float32))
    if not spec.layout or len(stored["mean"]) != spec.size_of("C"):
        return []
    try:
        fields = {key: np.array(stored[key], float) for key in ("mean", "std", "crop_fraction")}
        fields["window"] = np.array(stored["window"] or (0, WHITE), float).reshape(2)
        fields |= {key: str(stored[key]) for key in ("resize", "interpolation")}
        fields |= {"bgr": bool(stored["bgr"]), "pad_value": np.uint8(stored["pad_value"]).item()}
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise damaged_preprocessing() from error
    return [note("preprocessing", "", layout=spec.layout, **fields)]
