"""Reads an .onnx file for a Session."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from .errors import MALFORMED, ModelError
from .external_data import embed_external_data
from .graph.operator_versions import PORTABLE_OPSET, stamp_oldest_opset

_ADVICE = (
    "Session reads .onnx and .e8 files; give other formats to eightfold.quant.load_model first."
)
_UNREADABLE = (DecodeError, ValueError, KeyError, ir.serde.SerdeError)
_LISTS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")


def check_values(tensor: ir.TensorProtocol | None, name: str) -> None:
    """onnx_ir would read a tensor that was saved without its data as zeros."""
    if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.size:
        proto = tensor.raw
        if not proto.HasField("raw_data") and not any(getattr(proto, key) for key in _LISTS):
            raise ModelError(f"tensor '{name}' has no values. Export the model with its weights.")


def read_onnx(path: str | os.PathLike[str]) -> ir.Model:
    try:
        proto = onnx.ModelProto.FromString(Path(path).read_bytes())
        embed_external_data(proto, Path(path))
        model = ir.from_proto(proto)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except _UNREADABLE as error:
        raise ModelError(f"{path} cannot be read as ONNX: {error}\n{_ADVICE}") from error
    if not model.graph.outputs:
        raise ModelError(f"{path} holds no ONNX graph.\n{_ADVICE}")
    for name, value in model.graph.initializers.items():
        check_values(value.const_value, name)
    if model.opset_imports.get("", 0) > PORTABLE_OPSET:  # which onnxruntime may not know yet
        try:
            model.graph.sort()
            stamp_oldest_opset(model, PORTABLE_OPSET)
        except MALFORMED as error:
            raise ModelError(f"{path} is malformed: {error}\nExport the model again.") from error
    return model
