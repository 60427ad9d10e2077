"""Preprocessing in a model's metadata: what we store there, and what other tools left."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ....datasets.inputs import Shape
from ....datasets.resizing import INTERPOLATIONS, LEAST_CROP_FRACTION, RESIZE_METHODS, ROUNDINGS
from ....runtime import ModelError
from .metadata import damaged_preprocessing, stored_preprocessing

_RESIZE_TYPES = {
    "standard": "stretch",
    "crop": "crop",
    "fit_to_window": "letterbox",
    "fit_to_window_letterbox": "letterbox",
}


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


def metadata_hints(metadata: Mapping[str, str]) -> list[Hints]:
    """In order of precedence."""
    return [*stored_hints(metadata), _model_info(metadata), _converter(metadata)]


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


def _model_info(metadata: Mapping[str, str]) -> Hints:
    """The keys of OpenVINO's Model API, which readers also use for other formats' hints."""

    def numbers(key: str) -> tuple[float, ...] | None:
        text = metadata.get(f"model_info.{key}", "")
        try:
            return tuple(map(float, re.findall(r"[^\s,()\[\]]+", text))) or None
        except ValueError:
            if text == "None":
                return None
            raise ModelError(
                f"the model's metadata has {key} = {text!r}, which is not numbers. Mend it."
            ) from None

    embedded = _is_true(metadata.get("model_info.embedded_processing", ""))
    reversed_for_it = _is_true(metadata.get("model_info.reverse_input_channels", ""))
    pad_value = numbers("pad_value")
    return Hints(
        "from the model's metadata",
        mean=(0,) if embedded else numbers("mean_values"),
        std=(1,) if embedded else numbers("scale_values"),
        resize=_RESIZE_TYPES.get(metadata.get("model_info.resize_type", "")),
        # Model API starts from OpenCV's BGR: a model that has it reversed takes RGB, unless the
        # reversal is in its own graph.
        bgr=embedded if reversed_for_it else None,
        pad_value=int(pad_value[0]) if pad_value and 0 <= pad_value[0] <= 255 else None,
        input_order=True,
    )


def _converter(metadata: Mapping[str, str]) -> Hints:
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
        bgr=_is_true(told.get("reverse_input_channels", "")) or None,
    )


def _is_true(text: str) -> bool:
    return text.strip().lower() in ("yes", "true", "1")
