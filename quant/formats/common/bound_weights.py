"""Weights that come apart from their model, as `--weights` gives them."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ....datasets import DataError
from ....datasets.array_files import open_arrays
from ....runtime import ModelError
from ....runtime.graph.nodes import name_of
from .files import check_is_model_file
from .limits import check_size


def bind_weights(
    model: ir.Model, weights: str | os.PathLike[str] | Mapping[str, np.ndarray]
) -> None:
    """Turns each input that `weights` names into an initializer."""
    arrays = weights if isinstance(weights, Mapping) else _read_arrays(Path(weights))
    inputs = {name_of(value): value for value in model.graph.inputs}
    for name, array in arrays.items():
        if name not in inputs:
            raise ModelError(
                f"the weights hold '{name}', but the model has no such input. "
                f"Name each array after one of: {', '.join(inputs)}."
            )
        value, array = inputs[name], np.asarray(array)
        if not _fits(array.shape, value.shape) or array.dtype.kind not in "biuf":
            raise ModelError(
                f"the weights give '{name}' as {array.dtype} {list(array.shape)}, but the model "
                f"takes {value.dtype} {value.shape}. Save that array again."
            )
        dtype = array.dtype.newbyteorder("=") if value.dtype is None else value.dtype.numpy()
        value.const_value = ir.Tensor(np.asarray(array, dtype, order="C"), name=name)
        value.shape = ir.Shape(array.shape)
        model.graph.inputs.remove(value)
        model.graph.register_initializer(value)


def _fits(actual: tuple[int, ...], declared: ir.Shape | None) -> bool:
    return declared is None or (
        len(actual) == len(declared)
        and all(not isinstance(d, int) or d == a for a, d in zip(actual, declared, strict=True))
    )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        check_is_model_file(path)
        arrays = open_arrays(path)
        if not isinstance(arrays, dict):
            raise ModelError("it holds one array with no name. Save them with numpy.savez.")
        sizes = (math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())
        check_size(sum(sizes), "it")
        return {name: array.rows(0, array.shape) for name, array in arrays.items()}
    except DataError as error:  # which names the file
        raise ModelError(f"cannot read weights: {error}") from error
    except ModelError as error:
        raise ModelError(f"cannot read weights from {path}: {error}") from error
