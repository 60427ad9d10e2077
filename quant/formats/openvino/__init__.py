"""OpenVINO IR, versions 10 and 11: an .xml file of layers beside a .bin file of constants."""

from pathlib import Path

import onnx_ir as ir

from ....runtime.graph.qdq import is_quantized
from ...passes import with_whole_norms
from ..common.files import Contents
from .parse import parse, weights_path
from .reader import READERS, to_model
from .serialize import serialize
from .writer import WRITERS, to_net

__all__ = ["READERS", "WRITERS", "read", "weights_files", "write"]


def read(path: Path) -> ir.Model:
    model = to_model(parse(path))
    model.graph.sort()
    # IR spells a norm in several layers, and our kernels take it as one.
    return with_whole_norms(model) if is_quantized(model) else model


def write(model: ir.Model, path: Path) -> Contents:
    xml, constants = serialize(to_net(model))
    return {path: [xml], path.with_suffix(".bin"): constants}


def weights_files(path: Path) -> list[Path]:
    return [weights_path(path)]
