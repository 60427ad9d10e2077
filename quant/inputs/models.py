"""Opens a model, and knows which files it came from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ..formats import PathLike, read_model, source_files
from ..output.drafts import recover
from .arguments import named_files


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


def load_model(
    path: PathLike, weights: PathLike | Mapping[str, np.ndarray] | None = None
) -> ir.Model:
    """The model in a file of any format, as an ONNX graph with its weights in memory.

    `weights` (an .npz file or a mapping) turns the inputs that it names into constants.
    """
    if not os.path.exists(path):  # noqa: PTH110  # never raises
        recover(Path(os.path.realpath(path)).parent)  # a killed command may have set it aside
    return read_model(Path(path), weights)


@dataclass(frozen=True)
class OpenModel:
    model: ir.Model
    file: ModelFile
    sources: list[Path]  # which nothing may overwrite
    warnings: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.file.path or "the model"


def open_model(
    model: PathLike | ir.Model, weights: PathLike | Mapping[str, np.ndarray] | None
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
