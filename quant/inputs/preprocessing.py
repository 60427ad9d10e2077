"""Chooses preprocessing: from flags, metadata, the graph, the model's family, then convention."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import onnx_ir as ir

from ...calib.heads import head_of
from ...datasets import DataError
from ...datasets.inputs import InputSpec, shape_fits
from ...datasets.preprocessing import Preprocessing, usual_fraction
from ...datasets.resizing import INTERPOLATIONS, LEAST_CROP_FRACTION, RESIZE_METHODS
from ...runtime.graph.encoding import INT8, UINT8, Encoding
from ...runtime.graph.walks import input_encoding
from ..formats.common.hints import Hints, converter_hints, stored_hints
from ..formats.common.model_api import model_api_hints
from .boundary import InputShapes
from .configs import config_hints
from .opening import graph_hints
from .ultralytics import head_hints, ultralytics_hints

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
IMAGENET_SIZE = 224
_GIVEN = "as given"


@dataclass(frozen=True)
class DataOptions:
    """What the user said about the data. None leaves it to be chosen."""

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    resize: str | None = None
    bgr: bool | None = None
    input_shape: InputShapes | None = None
    classes: str | os.PathLike[str] | None = None
    recorded: Sequence[Hints] = ()  # by the run that saved the statistics which are reused
    interpolation: str | None = None
    crop_fraction: float | None = None
    pad_value: int | None = None
    boxes: str | None = None  # a detector's head, which tells its family

    @property
    def sets_preprocessing(self) -> bool:
        return _from_options(self) != Hints(_GIVEN)


@dataclass(frozen=True)
class Choice:
    preprocessing: Preprocessing
    why: dict[str, str]  # for each of normalisation, resize, channels and size
    warnings: list[str]


def choose_preprocessing(
    model: ir.Model, inputs: Sequence[InputSpec], options: DataOptions, classifier: bool
) -> Choice | None:
    given, metadata = _from_options(options), model.metadata_props
    stated, by_default = model_api_hints(metadata)
    ultralytics = ultralytics_hints(metadata)
    if ultralytics.resize == "stretch":  # its exporter states a letterbox for these too
        stated = replace(stated, resize=None)
    sources = [given, *options.recorded, *stored_hints(metadata), stated, converter_hints(metadata)]
    if len(inputs) != 1:
        return None
    # A family's habits yield to the graph, since an export may have built them in.
    family = [ultralytics]
    family += config_hints(metadata, inputs[0].size_of("C") if inputs[0].layout else None)
    family += [by_default, head_hints(None if classifier else options.boxes or head_of(model))]
    spec, size_why = _sized(inputs[0], [*sources, *family], classifier)
    if spec.layout is None:
        return None
    if options.input_shape:
        size_why = given.why
    channels = spec.size_of("C") or 1
    # A plain integer input can only take pixels, so its type outranks the metadata. For a
    # quantized input, the metadata comes first.
    value, place = model.graph.inputs[0], 1 + len(options.recorded)
    sources.insert(len(sources) if spec.encoding else place, _from_type(spec, value))
    sources += [graph_hints(value), *family, *_conventions(channels, classifier)]

    def first(*fields: str) -> Any:
        return next(s for s in sources if any(getattr(s, field) is not None for field in fields))

    scaling, order, resize = first("mean", "std"), first("bgr"), first("resize")
    bgr = order.bgr and channels == 3
    step = -1 if bgr and scaling.input_order else 1
    mean = _per_channel("mean", scaling.mean or (0,), channels, scaling.why)[::step]
    std = _per_channel("std", scaling.std or (1,), channels, scaling.why)[::step]
    if min(std) <= 0:
        raise DataError(f"std {std} ({scaling.why}) is not above 0. Pass another with --std.")
    why = {
        "normalisation": scaling.why,
        "resize": resize.why,
        "channels": order.why if channels == 3 else "the input has one channel",
        "size": size_why,
    }
    # A fraction or a rounding that was stated for one method says nothing of another.
    alike = [s for s in sources if s.resize in (None, resize.resize)]
    chosen = Preprocessing(
        spec,
        mean,
        std,
        resize.resize,
        bgr,
        first("pad_value").pad_value,
        first("interpolation").interpolation,
        next((s.crop_fraction for s in alike if s.crop_fraction), usual_fraction(resize.resize)),
        next((s.rounding for s in alike if s.rounding), "usual"),
        scaling.window,
    )
    warnings = _doubts(mean, std) if scaling is given else list(filter(None, [scaling.warning]))
    return Choice(chosen, why, warnings + _idle_flags(given, chosen.resize))


def _from_options(options: DataOptions) -> Hints:
    for name, known in (("resize", RESIZE_METHODS), ("interpolation", INTERPOLATIONS)):
        if (value := getattr(options, name)) not in (None, *known):
            raise DataError(f"{name} is {value!r}. Use one of {', '.join(known)}.")
    fraction, pad_value = options.crop_fraction, options.pad_value
    if fraction is not None and not LEAST_CROP_FRACTION <= fraction <= 1:
        raise DataError(
            f"the crop fraction is {fraction}. Give the share of a side that is kept, from "
            f"{LEAST_CROP_FRACTION} to 1."
        )
    if pad_value is not None and pad_value not in range(256):
        raise DataError(f"the pad value is {pad_value}. Give a whole pixel value, from 0 to 255.")
    given = options.mean, options.std
    mean, std = (None if v is None else tuple(np.ravel(v).tolist()) for v in given)
    return Hints(
        _GIVEN,
        mean,
        std,
        options.resize,
        options.bgr,
        None if pad_value is None else int(pad_value),
        interpolation=options.interpolation,
        crop_fraction=None if fraction is None else float(fraction),
    )


def _idle_flags(given: Hints, resize: str) -> list[str]:
    pads = resize.startswith("letterbox")
    flag, value = (
        ("--crop-fraction", given.crop_fraction) if pads else ("--pad-value", given.pad_value)
    )
    return [] if value is None else [f"{flag} has no effect with {resize}. See --resize."]


def _from_type(spec: InputSpec, value: ir.Value) -> Hints:
    if spec.dtype.kind not in "iu":
        return Hints("")
    encoding = input_encoding(value) or Encoding(1, 0, spec.dtype)
    mean = (encoding.as_type(UINT8) if spec.dtype == INT8 else encoding).zero_point
    std = 1 / float(encoding.scale)
    return Hints(f"the input is {spec.dtype}, so it gets pixels as they are", (mean,), (std,))


def for_channels(values: Sequence[float], channels: int) -> tuple[float, ...]:
    """The values if there is one per channel, and otherwise their mean for every channel."""
    return tuple(values) if len(values) == channels else (round(fmean(values), 3),) * channels


def _conventions(channels: int, classifier: bool) -> list[Hints]:
    mean, std = (for_channels(values, channels) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return [
        Hints("ImageNet's, assumed; set --mean and --std if it was trained otherwise", mean, std),
        Hints("the default for a classifier", resize="crop" if classifier else None),
        Hints("the default", resize="stretch", bgr=False, pad_value=0, interpolation="bilinear"),
    ]


def _sized(spec: InputSpec, sources: Sequence[Hints], classifier: bool) -> tuple[InputSpec, str]:
    """The input with what sizes can be filled in, and where its height and width come from."""
    if spec.layout and spec.size_of("H") and spec.size_of("W"):
        return spec, "the model's"
    for hints in sources:
        if hints.shape and (spec.shape is None or shape_fits(hints.shape, spec.shape)):
            return replace(spec, shape=hints.shape), hints.why
    left_open = "the model leaves it open; set it with --input-shape"
    usual = Hints(
        f"assumed: {left_open}", size=(IMAGENET_SIZE, IMAGENET_SIZE) if classifier else None
    )
    hints = next((hints for hints in (*sources, usual) if hints.size), usual)
    if hints.size and spec.layout and spec.shape and not (spec.size_of("H") or spec.size_of("W")):
        sides = dict(zip("HW", hints.size, strict=True))
        shape = tuple(map(sides.get, spec.layout, spec.shape))
        return replace(spec, shape=shape), hints.why
    return spec, left_open


def _per_channel(name: str, values: Sequence[float], channels: int, why: str) -> tuple[float, ...]:
    if len(set(values)) == 1:
        values = tuple(values[:1]) * channels
    if len(values) != channels or not all(map(math.isfinite, values)):
        wanted = "one number, as the input is grey" if channels == 1 else "one or three numbers"
        raise DataError(f"{name} {values} ({why}) must be {wanted}. Pass it with --{name}.")
    return tuple(map(float, values))


def _doubts(mean: Sequence[float], std: Sequence[float]) -> list[str]:
    if max(map(abs, mean)) <= 1 and max(std) < 1:
        return [
            "--mean and --std look like values for pixels from 0 to 1, but they apply to pixels "
            "from 0 to 255. Multiply them by 255."
        ]
    return []
