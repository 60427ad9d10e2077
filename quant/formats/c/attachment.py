"""The comment that ends a written .c file. It holds the model, so the file can be read back."""

import base64
import binascii
import re
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ....runtime import ModelError
from ....runtime.external_data import external_tensors
from ....runtime.session import DEFAULT_ISA_KEY, FIXED_POINT
from ..onnx import file as onnx_file
from ..onnx.graph import from_proto

_OPENING = b"/* eightfold-model-1"
_PURPOSE = b": this model as ONNX in base64, for `eightfold run`, `eval` and `verify`.\n"


def attachment(model: ir.Model, path: Path) -> list[bytes]:
    native = base64.encodebytes(b"".join(onnx_file.write(model, path)[path]))
    return [b"\n", _OPENING, _PURPOSE, native, b"*/\n"]


def read(path: Path) -> ir.Model:
    """Sessions run it in the C code's own arithmetic."""
    _, _, comment = path.read_bytes().partition(_OPENING + b":")
    native, closing, _ = re.sub(rb"\A[^\r\n]*", b"", comment).partition(b"*/")
    try:
        proto = onnx.ModelProto.FromString(base64.b64decode(native if closing else b""))
    except (binascii.Error, DecodeError):
        proto = None
    if proto is None or not proto.opset_import or any(external_tensors(proto)):
        raise ModelError(
            "it does not end in the comment that holds its model, or that is incomplete or "
            "damaged. Only a whole .c file from this version of eightfold can be read; write it "
            "again."
        )
    model = from_proto(proto)
    model.graph.meta[DEFAULT_ISA_KEY] = FIXED_POINT
    return model
