"""ONNX files: binary, protobuf text and ONNX's own text, with or without external data."""

import itertools
import re
from pathlib import Path

import onnx
import onnx.parser
import onnx_ir as ir
from google.protobuf import message, text_format

from ....runtime import ModelError
from ....runtime.external_data import data_file, external_tensors
from ..common.files import Contents, naming, parser_message, read_text
from ..common.limits import MAX_DEPTH, check_count, check_size
from .external import load_external_data
from .graph import from_proto
from .opset import with_oldest_opset

TEXT_EXTENSIONS = (".expect", ".textproto", ".prototxt", ".pbtxt", ".txtpb", ".onnxtxt")


def read(path: Path) -> ir.Model:
    proto = _parse(path)
    load_external_data(proto, path)
    return from_proto(proto)


def write(model: ir.Model, path: Path) -> Contents:
    tensors = (value.const_value for value in model.graph.initializers.values())
    check_size(sum(tensor.nbytes for tensor in tensors if tensor is not None), "its weights")
    return {path: [ir.to_proto(with_oldest_opset(model)).SerializeToString(deterministic=True)]}


def external_files(path: Path) -> list[Path]:
    with naming(path):
        return sorted({data_file(tensor, path) for tensor in external_tensors(_parse(path))})


def _parse(path: Path) -> onnx.ModelProto:
    suffix = path.suffix.lower()
    try:
        if suffix == ".onnxtxt":
            proto = onnx.parser.parse_model(_check_nesting(read_text(path)))
        elif suffix in TEXT_EXTENSIONS:
            proto = text_format.Parse(read_text(path), onnx.ModelProto())
        else:
            proto = onnx.ModelProto.FromString(path.read_bytes())
    except (text_format.ParseError, onnx.parser.ParseError, RecursionError) as error:
        raise ModelError(
            f"it is incomplete or not an ONNX model in text form: {parser_message(error)}\n"
            "Mend that place, or export the model again."
        ) from error
    except message.DecodeError as error:
        raise ModelError(
            "it is incomplete, damaged or not an ONNX model. Download or export it again."
        ) from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(
            "it holds no ONNX graph with an opset, so it is incomplete or not an ONNX model. "
            "Download or export it again."
        )
    return proto


def _check_nesting(text: str) -> str:
    """ONNX's own parser recurses in C++, where too deep a text would end the process."""
    code = re.sub(r'"(?:[^"\\]|\\.)*+"?|#.*', "", text)
    steps = (1 if bracket in "({[" else -1 for bracket in re.findall(r"[(){}\[\]]", code))
    check_count(max(itertools.accumulate(steps), default=0), "levels of brackets", 4 * MAX_DEPTH)
    return text
