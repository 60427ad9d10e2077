"""Reads model files into the one graph type, and writes it back."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ...runtime.graph.foreign import OPENVINO_DOMAIN, TFLITE_DOMAIN
from ...runtime.graph.walks import input_encoding
from . import c, e8, openvino
from .common.bound_weights import bind_weights
from .common.files import Contents, check_is_model_file, naming
from .common.model_api import for_writing
from .common.tidy import tidy
from .importers import ngraph, operator_tests, recipe
from .onnx import file as onnx_file
from .tflite import reader as tflite_reader
from .tflite import writer as tflite_writer

PathLike = str | os.PathLike[str]
FORMAT_VERSION = 1  # of what we add to a file: the `eightfold.*` metadata and layer notes
_VERSION_KEY = "eightfold.format_version"


@dataclass(frozen=True)
class Format:
    """One file format. Readers and writers raise ModelError; the path is added to its message."""

    name: str
    extensions: tuple[str, ...]
    read: Callable[[Path], ir.Model] | None = None
    write: Callable[[ir.Model, Path], Contents] | None = None  # returns bytes, touches no file
    also_reads: Callable[[Path], Iterable[Path]] = lambda _: ()
    also_writes: tuple[str, ...] = ()  # extensions of files written beside the named one
    check_bound: Callable[[ir.Model], None] | None = None  # runs once `weights` are bound
    describe: Callable[[ir.Model], list[str]] | None = None  # lines for the summary
    target: str = "onnxruntime"  # the profile that a model is finished for before it is written
    domain: str = ""  # of the foreign operators that it can carry
    fixed_shapes: bool = False  # whatever its target allows


FORMATS = (
    Format(
        "ONNX",
        (".onnx",),
        onnx_file.read,
        onnx_file.write,
        onnx_file.external_files,
        domain=TFLITE_DOMAIN,
    ),
    Format(
        "OpenVINO IR",
        (".xml",),
        openvino.read,
        openvino.write,
        openvino.weights_files,
        (".bin",),
        target="openvino",
        domain=OPENVINO_DOMAIN,
    ),
    Format("ONNX text", onnx_file.TEXT_EXTENSIONS, onnx_file.read, None, onnx_file.external_files),
    Format(
        "TFLite",
        (".tflite",),
        tflite_reader.read,
        tflite_writer.write,
        describe=tflite_writer.describe,
        target="litert",
        domain=TFLITE_DOMAIN,
    ),
    Format("C", (".c",), c.read, c.write, c.header_files, (".h",), describe=c.describe, target="c"),
    Format("eightfold program", (".e8",), e8.read, e8.write, target="eightfold", fixed_shapes=True),
    Format("tflchef recipe", (".recipe",), recipe.read),
    Format("nGraph JSON", (".json",), ngraph.read, check_bound=ngraph.check_bound),
    Format("onnxruntime operator test", (".jsonc",), operator_tests.read),
)


def read_model(path: Path, weights: PathLike | Mapping[str, np.ndarray] | None) -> ir.Model:
    form = format_of(path, "read")
    assert form.read is not None
    with naming(path):
        check_is_model_file(path)
        model = form.read(path)
        _check_version(model.metadata_props.pop(_VERSION_KEY, "1"))
        if weights is not None:
            bind_weights(model, weights)
        if form.check_bound is not None:
            form.check_bound(model)
        tidy(model)
    return model


def file_contents(model: ir.Model, path: Path) -> Contents:
    """`model` must be finished for the format's target."""
    form = format_of(path, "write")
    assert form.write is not None
    encoding = next(map(input_encoding, model.graph.inputs), None)
    metadata = for_writing(model.metadata_props, encoding, path.suffix.lower())
    stamped = ir.Model(
        model.graph,
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=list(model.functions.values()),
        metadata_props={**metadata, _VERSION_KEY: str(FORMAT_VERSION)},
    )
    return form.write(stamped, path)


def source_files(path: PathLike) -> list[Path]:
    """Every file that reading the model at `path` opens."""
    path = Path(path)
    return [path, *format_of(path, "read").also_reads(path)]


def output_files(path: PathLike) -> list[Path]:
    """Every file that saving to `path` replaces. Refuses an extension that cannot be written."""
    path = Path(path)
    return [path, *map(path.with_suffix, format_of(path, "write").also_writes)]


def default_extension(path: PathLike) -> str:
    """The extension for a model made from `path`: its own, or ONNX's if that is only read."""
    form = format_of(Path(path), "read")
    return form.extensions[0] if form.write else ".onnx"


def format_of(path: Path, action: str) -> Format:
    able = {ext: form for form in FORMATS if getattr(form, action) for ext in form.extensions}
    if path.suffix.lower() not in able:
        raise ModelError(
            f"{path}: cannot {action} a model with the extension '{path.suffix}'. "
            f"Name a file that ends in one of {', '.join(able)}."
        )
    return able[path.suffix.lower()]


def _check_version(version: str) -> None:
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelError(
            f"it was written by a newer eightfold (format version {version}; this one reads up "
            f"to {FORMAT_VERSION}). Upgrade eightfold."
        )
