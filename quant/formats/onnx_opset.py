"""Raises an ONNX model to the oldest opset that has per-channel quantization."""

import onnx
import onnx.version_converter

from ...runtime import ModelError

OLDEST_OPSET = 7
WORKING_OPSET = 13


def upgrade(proto: onnx.ModelProto) -> onnx.ModelProto:
    version = next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), None)
    if version is None or version >= WORKING_OPSET:
        return proto
    try:
        return onnx.version_converter.convert_version(proto, WORKING_OPSET)
    except Exception as error:
        raise ModelError(f"cannot upgrade it from opset {version}: {error}") from error
