"""Opens a model, and knows which files it came from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import onnx_ir as ir

from ...datasets.sources import Source
from ...runtime import ModelError
from ...runtime.program_file import is_program_file
from ..formats import PathLike, read_model, source_files
from ..output.drafts import recover
from .arguments import named_files
from .boundary import InputShapes
from .configs import metadata_beside
from .pytorch import export, is_from_pytorch


@dataclass(frozen=True)
class ModelFile:
    """`path` is None for a model in memory, whose `bytes` are those of its weights."""

    path: str | None
    bytes: int
    notes: Sequence[str] = ()  # what its format has to say: layouts, scales, memory

    @classmethod
    def on_disk(cls, path: Path, files: Sequence[Path], notes: Sequence[str] = ()) -> Self:
        return cls(str(path), sum(file.stat().st_size for file in files), notes)

    @classmethod
    def in_memory(cls, model: ir.Model) -> Self:
        tensors = (value.const_value for value in model.graph.initializers.values())
        return cls(None, sum(tensor.nbytes for tensor in tensors if tensor is not None))


class PyTorchModel(Protocol):
    """An nn.Module, an ExportedProgram or an ONNXProgram, whose types we cannot import."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def load_model(
    path: PathLike, weights: PathLike | Mapping[str, np.ndarray] | None = None
) -> ir.Model:
    """The model in a file of any format, as an ONNX graph with its weights in memory.

    `weights` (an .npz file or a mapping) turns the inputs that it names into constants.
    """
    if not os.path.exists(path):  # noqa: PTH110  # never raises
        recover(Path(os.path.realpath(path)).parent)  # a killed command may have set it aside
    model = read_model(Path(path), weights)
    model.metadata_props.update(metadata_beside(Path(path), model.metadata_props))
    return model


def to_run(model: ir.Model, path: PathLike | None) -> ir.Model | PathLike:
    """What a Session is given for a model that was read from `path`. An .e8 file's own program
    runs, and not one that is made anew from its graph."""
    return path if path and is_program_file(path) else model


@dataclass(frozen=True)
class OpenModel:
    model: ir.Model
    file: ModelFile
    sources: list[Path]  # which nothing may overwrite
    warnings: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.file.path or "the model"


def open_with_data(
    model: PathLike | ir.Model | PyTorchModel,
    weights: PathLike | Mapping[str, np.ndarray] | None,
    data: Source,
    shapes: InputShapes | None,
) -> tuple[OpenModel, Source]:
    """Takes PyTorch's models too. Returns the data anew, as a module is traced on its start."""
    if not is_from_pytorch(model):
        return open_model(model, weights), data
    exported = export(model, data, shapes)
    return replace(open_model(exported.model, weights), warnings=exported.warnings), exported.data


def open_model(
    model: PathLike | ir.Model | PyTorchModel, weights: PathLike | Mapping[str, np.ndarray] | None
) -> OpenModel:
    if isinstance(model, ir.Model):
        if weights is not None:
            raise ModelError("the model is loaded already. Pass `weights` to load_model.")
        return OpenModel(model, ModelFile.in_memory(model), [])
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            f"the model is a {type(model).__name__}. Pass its path, or what load_model returns."
        )
    loaded = load_model(model, weights)
    files = named_files(*source_files(model), weights)
    return OpenModel(loaded, ModelFile.on_disk(Path(model), files), files)
