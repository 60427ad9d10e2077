"""Brings a freshly read graph to the form that the rest of the toolkit counts on."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.lib.npyio import NpzFile
from onnx_ir.passes import common

from ...runtime import ModelError
from ..graph import name_of
from .files import check_size
from .precision import widen


def tidy(model: ir.Model) -> None:
    put_in_order(model)
    widen(model)


def put_in_order(model: ir.Model) -> None:
    """Sorted nodes, unique names, and weights that are initializers and not inputs."""
    for node in model.graph.all_nodes():
        if not node.outputs:
            raise ModelError(f"a {node.op_type} node has no outputs. Export the model again.")
        node.name = name_of(node)
        for value in node.inputs:
            if value is not None and not _is_defined(value):
                raise ModelError(
                    f"node '{name_of(node)}' reads '{value.name}', which nothing produces. "
                    "Export the model again."
                )
    if not model.graph.outputs:
        raise ModelError("the graph has no outputs. Export the model again.")
    for value in model.graph.outputs:
        if not _is_defined(value):
            raise ModelError(f"nothing produces the output '{value.name}'. Export it again.")
    try:
        model.graph.sort()
    except ValueError as error:
        raise ModelError("the graph has a cycle. Export the model again.") from error
    common.RemoveInitializersFromInputsPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.NameFixPass()(model)


def _is_defined(value: ir.Value) -> bool:
    return value.producer() is not None or value.is_graph_input() or value.is_initializer()


def bind_weights(
    model: ir.Model, weights: str | os.PathLike[str] | Mapping[str, np.ndarray]
) -> None:
    """Turns each input that `weights` names into an initializer."""
    arrays = weights if isinstance(weights, Mapping) else _read_arrays(weights)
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
        dtype = array.dtype if value.dtype is None else value.dtype.numpy()
        value.const_value = ir.Tensor(np.asarray(array, dtype, order="C"), name=name)
        value.shape = ir.Shape(array.shape)
        model.graph.inputs.remove(value)
        model.graph.register_initializer(value)


def _fits(actual: tuple[int, ...], declared: ir.Shape | None) -> bool:
    return declared is None or (
        len(actual) == len(declared)
        and all(not isinstance(d, int) or d == a for a, d in zip(actual, declared, strict=True))
    )


def _read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    try:
        with Path(path).open("rb") as file, NpzFile(file) as archive:  # refuses pickles
            check_size(sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()), "it")
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(
            f"cannot read weights from {path}: {error}. Save them with numpy.savez."
        ) from error
