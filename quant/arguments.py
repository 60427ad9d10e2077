"""Opens and checks the arguments that `quantize` and `evaluate` share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..runtime import ModelError
from .defaults import usable_cpus
from .formats import PathLike, load_model, source_files
from .report import ModelFile


@dataclass(frozen=True)
class OpenModel:
    model: ir.Model
    file: ModelFile
    sources: list[Path]  # which nothing may overwrite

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


def named_files(*arguments: object) -> list[Path]:
    """Of those arguments that are paths."""
    return [Path(path).resolve() for path in arguments if isinstance(path, str | os.PathLike)]


def paths_of(given: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(map(Path, paths)))


def check_threads(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}. It must be 1 or more.")
    return threads or usable_cpus()
