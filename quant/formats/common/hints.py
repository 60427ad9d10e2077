"""Preprocessing in a model's metadata: what we store there, and what a converter left."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ....datasets.inputs import Shape
from ....datasets.resizing import INTERPOLATIONS, LEAST_CROP_FRACTION, RESIZE_METHODS, ROUNDINGS
from .metadata import damaged_preprocessing, stored_preprocessing


@dataclass(frozen=True)
class Hints:
    """What one source says about preprocessing. A field is None where it says nothing."""

    why: str
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    resize: str | None = None
    bgr: bool | None = None
    pad_value: int | None = None
    shape: Shape | None = None
    input_order: bool = False  # mean and std follow the input's channels, not R, G, B
    interpolation: str | None = None
    crop_fraction: float | None = None
    rounding: str | None = None
    window: tuple[float, float] | None = None
    size: tuple[int, int] | None = None  # height and width, for an input that leaves them open
    warning: str | None = None  # if the mean and std are taken from here


def stored_hints(metadata: Mapping[str, str]) -> list[Hints]:
    if not (stored := stored_preprocessing(metadata)):
        return []
    choices = {"resize": RESIZE_METHODS, "pad_value": range(256)}
    choices |= {"interpolation": INTERPOLATIONS, "rounding": ROUNDINGS}
    try:
        fraction, window = float(stored["crop_fraction"]), stored["window"]
        low, high = map(float, window or (0, 1))
    except (TypeError, ValueError, OverflowError) as error:
        raise damaged_preprocessing() from error
    is_known = all(stored.get(key) in known for key, known in choices.items())
    if not (is_known and LEAST_CROP_FRACTION <= fraction <= 1 and low < high):
        raise damaged_preprocessing()
    hints = Hints(
        "stored in the model when it was quantized",
        mean=tuple(stored["mean"]),
        std=tuple(stored["std"]),
        resize=stored["resize"],
        bgr=bool(stored.get("bgr")),
        pad_value=int(stored["pad_value"]),
        shape=tuple(stored["shape"]),
        interpolation=stored["interpolation"],
        crop_fraction=fraction,
        rounding=stored["rounding"],
        window=(low, high) if window else None,
    )
    return [hints]


def converter_hints(metadata: Mapping[str, str]) -> Hints:
    """What OpenVINO's Model Optimizer was told to build into the graph, where it may be folded."""
    told = {
        key.rpartition(".")[2]: value
        for key, value in metadata.items()
        if key.rpartition(".")[0].endswith(("conversion_parameters", "cli_parameters"))
    }
    keys = ("mean_values", "scale_values", "scale")
    normalises = any(re.search(r"\d", told.get(key, "")) for key in keys)
    return Hints(
        "the model was converted with its preprocessing built in",
        mean=(0,) if normalises else None,
        std=(1,) if normalises else None,
        bgr=is_true(told.get("reverse_input_channels", "")) or None,
    )


def is_true(text: str) -> bool:
    return text.strip().lower() in ("yes", "true", "1")
