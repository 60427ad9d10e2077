"""Finishes a model for its format's target, and writes it."""

import math
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from ...datasets.inputs import Shape, shape_fits, show_shape
from ...runtime import ModelError
from ...runtime.graph.foreign import refuse_foreign
from ...runtime.graph.nodes import name_of
from ...runtime.graph.qdq import activation_encoding_in, is_wide
from ...runtime.graph.shapes import shape_of
from ..common.operator_sets import OPERATOR_SET_KEY
from ..formats import PathLike, file_contents, format_of
from ..formats.common.files import Contents
from ..formats.common.metadata import TARGET_KEY, stored_preprocessing
from ..formats.common.validity import check_graph
from ..passes import simplify
from ..scheme.finishing import round_ends, round_inner
from ..scheme.hastening import hastened
from ..scheme.integer_io import quantize_inputs
from ..scheme.narrowing import narrowed
from ..scheme.profiles import PROFILES
from ..scheme.requantizing import keep_requantization_below
from ..scheme.respelling import with_dense_transposes, with_even_widths, with_fusions_blocked
from .drafts import write_together
from .links import check_links_agree


def save_model(model: ir.Model, path: PathLike) -> None:
    """Writes `model` in the format of the path's extension, whole or not at all."""
    if not isinstance(model, ir.Model):
        raise TypeError(
            f"the model is a {type(model).__name__}. Pass what load_model returns, "
            "or call save on the result of quantize."
        )
    contents = contents_for(model, Path(path))
    check_links_agree(contents)
    write_together(contents)


def contents_for(model: ir.Model, path: Path) -> Contents:
    """The bytes of each file. It writes nothing, so it can test whether a format fits a model."""
    format_of(path, "write")
    try:
        return file_contents(_finished(model, path)[0], path)
    except ModelError as error:
        raise ModelError(f"cannot write {path}: {error}") from error


def describe(model: ir.Model, path: Path) -> list[str]:
    """What a user has to know about the file that `save_model` makes of `model`."""
    form = format_of(path, "write")
    if form.describe is None:
        return []
    model, notes = _finished(model, path)
    return form.describe(model) + notes


def target_for(path: Path, wanted: str | None) -> str:
    """`wanted`, if that runtime loads such a file, and otherwise the format's own."""
    is_loaded = wanted in PROFILES and path.suffix.lower() in PROFILES[wanted].loads
    return wanted if wanted and is_loaded else format_of(path, "write").target


def stored_target(model: ir.Model, path: Path) -> str:
    """The runtime that `model` is meant for, as the file at `path`."""
    return target_for(path, model.metadata_props.get(TARGET_KEY))


def unmet_demands(model: ir.Model, path: Path) -> list[str]:
    """A line if `model` was planned for a target that allows what this file's does not."""
    planned, target = model.metadata_props.get(TARGET_KEY), stored_target(model, path)
    if planned not in PROFILES or PROFILES[planned].pair_rule or target in (planned, "c"):
        return []
    return [
        f"the weights of {path} were rounded for {planned}, and their sums may saturate in "
        f"{target} on an x86 CPU without VNNI. Quantize the float model with this file as the "
        "output."
    ]


def stored_normalisation(model: ir.Model) -> tuple[list[float], list[float]] | None:
    """The mean and the std that its images are fed with."""
    stored = stored_preprocessing(model.metadata_props)
    return (stored["mean"], stored["std"]) if stored else None


def _refuse_unusable_scales(model: ir.Model) -> None:
    """Those of 16-bit tensors, from which other encodings are derived."""
    for node in model.graph:
        encoding = activation_encoding_in(node)
        if encoding and is_wide(encoding) and not 0 < encoding.scale < math.inf:
            raise ModelError(
                f"node '{name_of(node)}' has a scale of {encoding.scale}. "
                "Quantize the float model again."
            )


def _finished(model: ir.Model, path: Path) -> tuple[ir.Model, list[str]]:
    """The model for its target, and a line for each change that costs accuracy."""
    refuse_foreign(model, format_of(path, "write").domain)
    _refuse_unusable_scales(model)
    profile, notes = PROFILES[stored_target(model, path)], []
    if profile.only_8_bits:
        model, count = narrowed(model)
        if count:
            notes.append(
                f"16-bit activations ({count}) are rounded to 8 bits over the same range, so this "
                "file is less accurate than its source. For ranges that suit 8 bits, quantize the "
                "float model with this file as the output"
            )
    if profile.rounds_inner:
        model = round_inner(model)
    if profile.integer_ends:
        model = round_ends(model, profile)
    if profile.fixed_shapes or format_of(path, "write").fixed_shapes:
        model = pin_shapes(model)
    if profile.even_widths:
        model = with_even_widths(model)
    if profile.slow_in_float:
        model = hastened(model)
    if profile.fuses_eagerly:
        model = with_fusions_blocked(model)
    if profile.dense_transposes:
        model = with_dense_transposes(model)
    if not profile.plain_input:
        return model, notes
    model = model.clone()
    model.graph.meta[OPERATOR_SET_KEY] = profile.operator_set
    notes += [
        f"'{name}' is rounded before its normalisation and again after it, in one more "
        "depthwise convolution: up to half a step of error, and a pass over the image"
        for name in quantize_inputs(model, stored_normalisation(model))
    ]
    if profile.requantization_limit:
        notes += keep_requantization_below(model, profile.requantization_limit)
    return model, notes


def pin_shapes(model: ir.Model, shapes: Mapping[str, Shape | None] | None = None) -> ir.Model:
    """A simplified copy whose inputs have fixed sizes. Open ones come from `shapes`, then from
    the stored preprocessing, and an open batch is 1."""
    model = model.clone()
    stored = stored_preprocessing(model.metadata_props).get("shape")
    was_open = False
    for value in model.graph.inputs:
        declared = shape_of(value)
        if declared is not None and None not in declared:
            continue
        offers = [(shapes or {}).get(name_of(value)), stored, declared]
        fitting = [s for s in offers if s and (declared is None or shape_fits(s, declared))]
        shape = next((s for s in fitting if None not in s[1:]), None)
        if shape is None:
            raise ModelError(
                f"input '{name_of(value)}' ({show_shape(declared)}) has open sizes, and this "
                "format needs fixed ones. Fill them in with --input-shape."
            )
        value.shape, was_open = ir.Shape([size or 1 for size in shape]), True
    if was_open or any(None in (shape_of(value) or (None,)) for value in model.graph.outputs):
        for value in (value for node in model.graph for value in node.outputs):
            if value.shape is not None and not value.shape.is_static():
                value.shape = None
        check_graph(model)
    return simplify(model)
