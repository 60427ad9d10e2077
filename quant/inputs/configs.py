"""The files in which Hugging Face, timm and Ultralytics describe a model that lies beside them.

What they say becomes metadata as the model is loaded, and so stays with it in any format.
"""

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL.Image import Resampling

from ...datasets import DataError
from ...datasets.classes import MAX_FILE_BYTES
from ...datasets.preprocessing import WHITE
from ...datasets.resizing import CROP_FRACTION, LEAST_CROP_FRACTION, PILLOW_FILTERS
from ...datasets.text_files import read_text
from ...runtime import ModelError
from ..formats.common.hints import Hints
from ..formats.common.model_api import LABELS_KEY, model_info
from .ultralytics import is_from_ultralytics

_PREPROCESSOR_KEY, _TIMM_KEY = "transformers.preprocessor", "timm.pretrained_cfg"
_TIMM_FIELDS = ("mean", "std", "input_size", "interpolation", "crop_pct", "crop_mode")
_TIMM_CROP_MODES = {"squash": "stretch", "border": "letterbox"}
_EXPORT_FOLDERS = ("onnx", "openvino")  # where a repository keeps its exports, below its configs
_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
_CONVNEXT_UNCROPPED = 384  # from this size on


def metadata_beside(path: Path, own: Mapping[str, str]) -> dict[str, str]:
    """Entries for what the model's `own` metadata lacks."""
    folder = path.absolute().parent
    homes = [folder, folder.parent] if folder.name in _EXPORT_FOLDERS else [folder]

    def config(name: str) -> dict[str, Any]:
        return next((_json(home / name) for home in homes if (home / name).is_file()), {})

    found = _ultralytics(path) | config_metadata(config("config.json"))
    preprocessor = config("preprocessor_config.json")
    preprocessor = preprocessor or config("processor_config.json").get("image_processor")
    if isinstance(preprocessor, dict) and preprocessor.keys() & {"size", "image_mean", "do_resize"}:
        found[_PREPROCESSOR_KEY] = json.dumps(preprocessor)
    held = {*own, *(f"model_info.{key}" for key in model_info(own))}
    return {key: value for key, value in found.items() if key not in held}


def config_metadata(config: Mapping[str, Any]) -> dict[str, str]:
    """What a `config.json` holds for us. timm's older ones have their fields at the top."""
    found, timm = {}, config.get("pretrained_cfg", config)
    if isinstance(timm, dict) and timm.keys() >= {"mean", "std", "input_size", "crop_pct"}:
        found[_TIMM_KEY] = json.dumps({key: timm[key] for key in _TIMM_FIELDS if key in timm})
    names = config.get("id2label") or config.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index)) for index in range(len(names))]
    if isinstance(names, list) and names and names[0] != "LABEL_0" and None not in names:
        found[LABELS_KEY] = " ".join("_".join(str(name).split()) or "_" for name in names)
    return found


def _json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(read_text(path, MAX_FILE_BYTES))
    except (ValueError, OSError, RecursionError) as error:
        if path.name == "config.json":  # so common a name may be anybody's
            return {}
        cause = error if isinstance(error, DataError) else f"{path} cannot be read ({error})."
        raise ModelError(f"{cause}\nMend it, or move it away from the model.") from error
    return found if isinstance(found, dict) else {}


def _ultralytics(path: Path) -> dict[str, str]:
    """It is beside an export that has a folder to itself, or packed at a TFLite file's end."""
    try:
        if path.suffix.lower() == ".tflite" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as file:
                found = json.loads(file.read(MAX_FILE_BYTES))
        else:
            found = yaml.safe_load(read_text(path.with_name("metadata.yaml"), MAX_FILE_BYTES))
        texts = {key: str(value) for key, value in found.items()}
    except (*_FAULTS, OSError, zipfile.BadZipFile, yaml.YAMLError):
        return {}
    return texts if is_from_ultralytics(texts) else {}


def config_hints(metadata: Mapping[str, str], channels: int | None = None) -> list[Hints]:
    """Those for another number of `channels` are some other model's."""
    readers = {
        _PREPROCESSOR_KEY: ("preprocessor_config.json", _transformers),
        _TIMM_KEY: ("timm config", _timm),
    }
    found = []
    for key in filter(metadata.__contains__, readers):
        name, read = readers[key]
        try:
            hints = replace(read(json.loads(metadata[key])), why=f"from its {name}")
            if not LEAST_CROP_FRACTION <= (hints.crop_fraction or 1) <= 1:
                hints = replace(hints, crop_fraction=1.0)
        except _FAULTS as error:
            raise ModelError(
                f"the model's {name} has a value that cannot be used ({error}).\n"
                "Mend it, or move it away from the model."
            ) from error
        counts = (
            len(values) for values in (hints.mean, hints.std) if values and len(set(values)) > 1
        )
        found += [hints] if channels is None or set(counts) <= {channels} else []
    return found


def _timm(config: Mapping[str, Any]) -> Hints:
    mean, std = (np.array(config[key], float, ndmin=1) * WHITE for key in ("mean", "std"))
    interpolation = config.get("interpolation")
    return Hints(
        "",
        *map(_tidy, (mean, std)),
        resize=_TIMM_CROP_MODES.get(config.get("crop_mode", ""), "crop"),
        bgr=False,
        pad_value=round(mean.mean().clip(0, WHITE))
        if config.get("crop_mode") == "border"
        else None,
        interpolation=interpolation if interpolation in PILLOW_FILTERS else None,
        crop_fraction=float(config["crop_pct"] or CROP_FRACTION),
        size=_sides(config["input_size"][1:]),
    )


def _transformers(config: Mapping[str, Any]) -> Hints:
    config = {key: value for key, value in config.items() if value is not None}
    step = 1 / config.get("rescale_factor", 1 / WHITE) if config.get("do_rescale", True) else 1
    mean, std = np.array([step * bool(config.get("rescale_offset"))], float), np.array([step])
    if config.get("do_normalize", True) and "image_mean" in config:
        mean, std = (
            mean + step * np.ravel(config["image_mean"]),
            std * np.ravel(config["image_std"]),
        )
    if config.get("include_top"):  # EfficientNet divides twice
        std = std * np.ravel(config["image_std"])
    flips = config.get("do_flip_channel_order") or config.get("do_flip_channels")
    filters = {Resampling[name.upper()].value: name for name in PILLOW_FILTERS}
    return replace(
        _transformers_resizing(config),
        mean=_tidy(mean),
        std=_tidy(std),
        bgr=bool(flips),
        interpolation=filters.get(config.get("resample", Resampling.BILINEAR), "bicubic"),
    )


def _transformers_resizing(config: Mapping[str, Any]) -> Hints:
    size = config.get("size")
    if size is None or not config.get("do_resize", True):
        return Hints("")
    kind = config.get("image_processor_type", config.get("feature_extractor_type", "")).lower()
    crop = config.get("crop_size") if config.get("do_center_crop", True) else None
    if isinstance(size, int):  # an older file, where a number is a square only for some
        is_square = kind.startswith(("deit", "beit")) or not (
            crop or config.keys() & {"crop_pct", "max_size"}
        )
        size = {"height": size, "width": size} if is_square else {"shortest_edge": size}
    shortest = size.get("shortest_edge") if isinstance(size, dict) else None
    if not shortest and isinstance(size, dict) and not size.get("height"):
        return Hints("")  # only a largest size, which says nothing of the input's
    scaled = _sides(shortest or size)[0]
    if kind.startswith("convnext") and scaled >= _CONVNEXT_UNCROPPED:
        shortest, crop = None, scaled
    elif "crop_pct" in config or kind.startswith(("convnext", "levit")):
        crop, scaled = crop or scaled, int(scaled / config.get("crop_pct", CROP_FRACTION))
    if shortest and not crop:  # each picture keeps its proportions
        return Hints("", resize="stretch")
    sides = _sides(crop or size)
    fraction = sides[0] / scaled
    if math.floor(sides[0] / fraction) < scaled:  # by floating point's last digit
        fraction = math.nextafter(fraction, 0)
    resize = "crop" if shortest else "stretch"
    return Hints("", resize=resize, crop_fraction=fraction, rounding="transformers", size=sides)


def _sides(size: Any) -> tuple[int, int]:
    sides = (size["height"], size["width"]) if isinstance(size, dict) else size
    height, width = map(int, np.broadcast_to(sides, 2))
    if min(height, width) < 1:
        raise ValueError(f"a size of {size}")
    return height, width


def _tidy(values: np.ndarray) -> tuple[float, ...]:
    """Without the noise of a product, so that 0.485 * 255 is the usual 123.675."""
    return tuple(values.astype(float).round(9).tolist())
