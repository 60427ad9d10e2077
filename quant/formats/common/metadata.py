"""The `eightfold.*` metadata that says how a model is fed."""

import json
from collections.abc import Mapping

import numpy as np

from ....datasets.preprocessing import Preprocessing, usual_fraction
from ....runtime import ModelError

PREPROCESSING_KEY = "eightfold.preprocessing"
CHANNELS_LAST_KEY = "eightfold.channels_last"
TARGET_KEY = "eightfold.target"  # absent unless one was asked for


def stored_form(preprocessing: Preprocessing) -> str:
    fields = ("mean", "std", "resize", "bgr", "pad_value", "interpolation", "rounding", "window")
    stored = {field: getattr(preprocessing, field) for field in fields}
    stored["crop_fraction"] = preprocessing.crop_fraction or usual_fraction(preprocessing.resize)
    return json.dumps({**stored, "shape": preprocessing.input.shape})


def stored_preprocessing(metadata: Mapping[str, str]) -> dict:
    """Empty if there is none. Keys that an older file lacks have the values that it was fed by."""
    if PREPROCESSING_KEY not in metadata:
        return {}
    try:
        stored = json.loads(metadata[PREPROCESSING_KEY])
        mean, std = np.array([stored["mean"], stored["std"]], float)
        shape = [None if size is None else int(size) for size in stored["shape"]]
        is_usable = mean.ndim == 1 and np.isfinite(mean + std).all() and std.min() > 0
        if not is_usable or min(filter(None, shape), default=1) < 0:
            raise ValueError(stored)
        older = {"interpolation": "bilinear", "rounding": "nearest", "window": None}
        older["crop_fraction"] = usual_fraction(stored.get("resize"))
        return older | stored | {"mean": mean.tolist(), "std": std.tolist(), "shape": shape}
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise damaged_preprocessing() from error


def damaged_preprocessing() -> ModelError:
    return ModelError(f"the model's metadata '{PREPROCESSING_KEY}' is damaged. Quantize it again.")


def channels_last_names(metadata: Mapping[str, str]) -> list[str]:
    """The inputs and outputs that became NHWC when the model was written as TFLite."""
    try:
        return list(map(str, json.loads(metadata.get(CHANNELS_LAST_KEY, "[]"))))
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(
            f"the model's metadata '{CHANNELS_LAST_KEY}' is damaged. Write the file again."
        ) from error
