"""The `model_info` metadata of OpenVINO's Model API, read and kept true.

Readers also use its keys for other formats' normalisation and labels. Model API's own defaults,
such as BGR, apply only to metadata that shows that it was written for it.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ....datasets.preprocessing import WHITE
from ....runtime import ModelError
from ....runtime.graph.encoding import UINT8, Encoding
from .hints import Hints, is_true, stored_hints

LABELS_KEY = "model_info.labels"
_KEY = re.compile(r"model_info([. ])(.+)", re.DOTALL)  # in ONNX, it looks for a space
_OWN_KEYS = {"model_type", "reverse_input_channels", "embedded_processing", "intensity_mode"}
_OWN_KEYS |= {"interpolation_mode", "input_dtype"}
_SCALING_KEYS = {"mean_values", "scale_values", "intensity_mode", "embedded_processing"}
_RESIZE_TYPES = {
    "standard": "stretch",
    "crop": "crop",
    "fit_to_window": "letterbox-corner",
    "fit_to_window_letterbox": "letterbox",
}
_INTERPOLATIONS = {"LINEAR": "opencv", "CUBIC": "opencv-cubic", "NEAREST": "opencv-nearest"}
_DEFAULTS = {"mean_values": "", "reverse_input_channels": "False", "pad_value": "0"}
_DEFAULTS |= {"resize_type": "standard", "interpolation_mode": "LINEAR"}
_BOXED = {"resize_type": "fit_to_window_letterbox"}
_ULTRALYTICS = _BOXED | {"pad_value": "114", "scale_values": "255"}
_DEFAULTS_BY_TYPE = {
    **dict.fromkeys(("yolo", "yolov4", "yolov3-onnx"), _BOXED),
    **dict.fromkeys(("yolov5", "yolov8", "yolo11"), _ULTRALYTICS | {"reverse_input_channels": "1"}),
    "yolo-seg": _ULTRALYTICS,
    "yolox": {"resize_type": "fit_to_window", "pad_value": "114"},
}


def model_info(metadata: Mapping[str, str]) -> dict[str, str]:
    """Its entries, without their prefix. We add them with a dot, so that spelling wins."""
    keys = filter(None, map(_KEY.fullmatch, sorted(metadata)))
    return {key[2]: metadata[key.string] for key in keys}


def model_api_hints(metadata: Mapping[str, str]) -> tuple[Hints, Hints]:
    """What the metadata states, and what Model API does where it states nothing."""
    stated, defaults = model_info(metadata), _defaults(metadata)
    if stated.keys() & _SCALING_KEYS and "scale_values" in defaults:
        stated = {"scale_values": defaults["scale_values"]} | stated
    return (
        _hints(stated, "from the model's metadata", bool(defaults)),
        _hints(defaults, "the default of Model API, which the metadata is for", bool(defaults)),
    )


def _defaults(metadata: Mapping[str, str]) -> dict[str, str]:
    """Empty unless the metadata is for Model API."""
    stated = model_info(metadata)
    is_spaced = any(f"model_info {key}" in metadata for key in stated.keys() - {"labels"})
    if not (is_spaced or stated.keys() & _OWN_KEYS):
        return {}
    return _DEFAULTS | _DEFAULTS_BY_TYPE.get(stated.get("model_type", "").lower(), {})


def _hints(info: Mapping[str, str], why: str, is_for_model_api: bool) -> Hints:
    resize, pad_value = _RESIZE_TYPES.get(info.get("resize_type", "")), _number(info, "pad_value")
    reverses = info.get("reverse_input_channels")
    interpolation = _INTERPOLATIONS.get(info.get("interpolation_mode", ""))
    hints = Hints(
        why,
        resize=resize,
        bgr=None if reverses is None else not is_true(reverses),  # it starts from OpenCV's BGR
        pad_value=int(pad_value) if pad_value is not None and 0 <= pad_value <= WHITE else None,
        input_order=True,
        interpolation="opencv" if resize == "crop" else interpolation,
        crop_fraction=1.0 if resize == "crop" else None,
        rounding="model-api" if resize else None,
    )
    if is_true(info.get("embedded_processing", "")):
        return replace(hints, mean=(0,), std=(1,), bgr=True)
    mean, std = _numbers(info, "mean_values"), _numbers(info, "scale_values")
    if not (mean or std or (is_for_model_api and info.keys() & _SCALING_KEYS)):
        return hints
    (black, step), clips = _intensity(info)
    return replace(
        hints,
        mean=tuple(black + step * value for value in mean or (0,)),
        std=tuple(step * value for value in std or (1,)),
        window=(black, black + step) if clips else None,
        warning=_unfollowed(info),
    )


def _intensity(info: Mapping[str, str]) -> tuple[tuple[float, float], bool]:
    """The step before the mean, as (pixel - black) / step, and whether it clips to 0 and 1."""
    mode, highest = info.get("intensity_mode"), _number(info, "intensity_max_value")
    if mode == "scale_to_unit":  # wider pictures have been scaled to bytes already
        return (0, highest if highest and info.get("input_dtype", "u8") == "u8" else WHITE), False
    if mode not in (None, "none") and _unfollowed(info):
        return (0, WHITE), False
    centre, width = (_number(info, f"intensity_window_{key}") for key in ("center", "width"))
    if mode == "window" and centre is not None and width:
        return (centre - width / 2, width), True
    if mode == "range_scale" and highest:
        factor = _number(info, "intensity_scale_factor") or 1
        lowest = _number(info, "intensity_min_value") or 0
        return (lowest / factor, (highest - lowest) / factor), True
    return (0, 1), False


def _unfollowed(info: Mapping[str, str]) -> str | None:
    """A warning for a scaling that is not one function of an 8-bit pixel."""
    mode, dtype = info.get("intensity_mode", "none"), info.get("input_dtype", "u8")
    is_unbounded = mode == "range_scale" and not _number(info, "intensity_max_value")
    is_wide = dtype in ("u16", "i16") and mode != "scale_to_unit"
    if mode != "percentile" and not is_unbounded and not is_wide:
        return None
    return (
        f"the model's metadata asks for intensity_mode {mode} on {dtype} pictures, which is not "
        "applied here. Pass arrays that were preprocessed that way."
    )


def _numbers(info: Mapping[str, str], key: str) -> tuple[float, ...]:
    text = info.get(key, "None")
    try:
        return () if text == "None" else tuple(map(float, re.findall(r"[^\s,()\[\]]+", text)))
    except ValueError:
        raise ModelError(
            f"the model's metadata has {key} = {text!r}, which is not numbers. Mend it."
        ) from None


def _number(info: Mapping[str, str], key: str) -> float | None:
    return next(iter(_numbers(info, key)), None)


def states_scaling(metadata: Mapping[str, str]) -> bool:
    return bool(model_info(metadata).keys() & _SCALING_KEYS or _defaults(metadata))


def for_writing(
    metadata: Mapping[str, str], encoding: Encoding | None, extension: str
) -> dict[str, str]:
    """The metadata with `model_info` spelled for this format. Where Model API can load the file, it
    also says what the stored preprocessing does, up to the codes of an input with `encoding`."""
    info, defaults = model_info(metadata), _defaults(metadata)
    if defaults and not info.keys() & _OWN_KEYS:  # only its spelling shows who it is for
        info["reverse_input_channels"] = defaults["reverse_input_channels"]
    is_embedded = is_true(info.get("embedded_processing", ""))
    if (
        extension in (".onnx", ".xml")
        and not is_embedded
        and (defaults or info.keys() - {"labels"})
    ):
        for stored in stored_hints(metadata):
            info |= _corrections(defaults | info, stored, encoding, bool(defaults))
    prefix = "model_info " if defaults and extension == ".onnx" else "model_info."
    others = {key: value for key, value in metadata.items() if not _KEY.fullmatch(key)}
    return others | {prefix + key: value for key, value in info.items()}


def _corrections(
    info: Mapping[str, str], used: Hints, encoding: Encoding | None, is_for_model_api: bool
) -> dict[str, str]:
    """New values for the entries that say something other than what was `used`."""
    said, changes = _hints(info, "", is_for_model_api), {}
    if said.resize not in (None, used.resize):
        changes["resize_type"] = next(k for k, v in _RESIZE_TYPES.items() if v == used.resize)
    if said.interpolation not in (None, used.interpolation):
        modes = (key for key in _INTERPOLATIONS if key.lower() in (used.interpolation or ""))
        changes["interpolation_mode"] = next(modes, "LINEAR")
    if said.pad_value not in (None, used.pad_value):
        changes["pad_value"] = str(used.pad_value)
    if said.bgr not in (None, used.bgr) and len(used.mean or ()) == 3:
        changes["reverse_input_channels"] = str(not used.bgr)
    scaling = _scaling(said, used, encoding) if said.mean else {}
    if scaling and not used.window and "intensity_mode" in info:
        scaling["intensity_mode"] = "none"
    return changes | scaling


def _scaling(said: Hints, used: Hints, encoding: Encoding | None) -> dict[str, str]:
    mean, std = np.array([used.mean, used.std])[:, :: -1 if used.bgr else 1]
    if encoding:
        std = std * float(encoding.scale)
        mean = mean - int(encoding.zero_point) * std
        if encoding.dtype == UINT8 and not _is_plain(mean, std):
            mean -= std / 2  # its cast to the input's type cuts the fraction off
    if _agree(mean, said.mean) and _agree(std, said.std) and said.window == used.window:
        return {}
    if used.window:
        black, white = used.window
        mean, std = (mean - black) / (white - black), std / (white - black)
    return {
        key: "" if _is_plain(mean, std) else " ".join(f"{value:.9g}" for value in values)
        for key, values in (("mean_values", mean), ("scale_values", std))
    }


def _is_plain(mean: np.ndarray, std: np.ndarray) -> bool:
    return _agree(mean, (0,)) and _agree(std, (1,))


def _agree(values: np.ndarray, others: tuple[float, ...] | None) -> bool:
    fits = others is not None and len(others) in (1, len(values))
    return fits and np.allclose(values, others or (), rtol=1e-6, atol=1e-4)
