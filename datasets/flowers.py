"""Oxford's Flowers-102 as it is downloaded: jpg/, imagelabels.mat and setid.mat."""

from pathlib import Path

import numpy as np

from .errors import DataError
from .matlab import read_variable

SPLITS = {"train": "trnid", "val": "valid", "test": "tstid"}
_LABELS, _IDS = "imagelabels.mat", "setid.mat"


def is_flowers(folder: Path) -> bool:
    return (folder / "jpg").is_dir() and any((folder / n).exists() for n in (_LABELS, _IDS))


def flowers_split(folder: Path, split: str) -> list[tuple[Path, int]]:
    """Each image of a split with its class, counted from 0. The files count both from 1."""
    if split not in SPLITS:
        raise DataError(f"{folder} has no split '{split}'. Choose one of {', '.join(SPLITS)}.")
    labels = _numbers(folder / _LABELS, "labels")
    ids = _numbers(folder / _IDS, SPLITS[split])
    if max(ids) > len(labels):
        raise DataError(f"{folder / _IDS} lists images that {_LABELS} lacks. Download both again.")
    ids.sort(key=lambda number: (labels[number - 1], number))
    return [(folder / "jpg" / f"image_{number:05}.jpg", labels[number - 1] - 1) for number in ids]


def _numbers(path: Path, variable: str) -> list[int]:
    values = read_variable(path, variable)
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int32)
        if not len(values) or (numbers != values).any() or numbers.min() < 1:
            raise DataError(f"{path}: '{variable}' is not whole numbers from 1. Download it again.")
    return numbers.tolist()
