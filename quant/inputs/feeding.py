"""Decides how a model is fed: its preprocessing, and the classes that labels refer to."""

import os
from pathlib import Path

import onnx_ir as ir

from ...datasets import DataError
from ...datasets.classes import Classes, read_classes
from ...datasets.sources import Feeder
from ...runtime.graph.foreign import runnable
from ..formats.common.model_api import model_info
from .boundary import class_count, input_specs
from .preprocessing import Choice, DataOptions, choose_preprocessing
from .sample_sizes import SizeCheck
from .ultralytics import ultralytics_names


def plan_feeding(
    model: ir.Model, options: DataOptions, threads: int, task: str | None = None
) -> tuple[Feeder, Choice | None]:
    """The choice is None for a model that cannot take images."""
    inputs = input_specs(model, options.input_shape)
    check = SizeCheck(model)
    shapes = {s.name: tuple(n for n in s.shape if n) for s in inputs if s.shape and all(s.shape)}
    if options.input_shape and shapes:  # making the first sample could already fill the memory
        check.check_shapes("--input-shape", shapes)
    has_own_classes = task in ("detect", "segment")
    classes = None if has_own_classes else _classes(model, options, task)
    names = _listed(options, None).names if has_own_classes and options.classes else ()
    choice = choose_preprocessing(model, inputs, options, classifier=classes is not None)
    preprocessing = choice and choice.preprocessing
    names = classes.names if classes else names or stated_names(model)
    return Feeder(inputs, preprocessing, classes, threads, task, names, check), choice


def stated_names(model: ir.Model) -> tuple[str, ...]:
    """Its classes, as far as its metadata names them."""
    labels = model_info(model.metadata_props).get("labels", "").split()
    return tuple(labels or ultralytics_names(model.metadata_props))


def _classes(model: ir.Model, options: DataOptions, task: str | None) -> Classes | None:
    if task not in (None, "classify"):
        if options.classes is not None:
            raise DataError(f"--classes needs a classifier, and --task is {task}. Leave one out.")
        return None
    count = class_count(runnable(model), task == "classify" or options.classes is not None)
    if options.classes is None:
        names = stated_names(model)
        return None if count is None else Classes(count, names if len(names) == count else ())
    if count is None:
        raise DataError(
            "--classes needs a classifier, and this model's output is not one score per class. "
            "Leave it out, or pass --task detect or --task segment."
        )
    return _listed(options, count)


def _listed(options: DataOptions, count: int | None) -> Classes:
    if not isinstance(options.classes, str | os.PathLike):
        raise TypeError("classes is not a path. Save the names in a file, one to a line.")
    return read_classes(Path(options.classes), count)
