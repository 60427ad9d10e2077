"""COCO's JSON of images, categories and boxes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import numpy as np

from .errors import DataError
from .sample import Objects
from .text_files import read_text

MAX_FILE_BYTES = 2**29  # COCO's own training set just fits


class NotCocoError(DataError):
    """The file is some other JSON."""


def read_coco(path: Path) -> dict[str, Objects]:
    """The objects of each image, by the file name that it gives."""
    try:
        # Outlines are most of the file, and are dropped as they are read.
        data = json.loads(read_text(path, MAX_FILE_BYTES), object_hook=_without_outline)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Mend it.") from error
    if not isinstance(data, dict) or not {"images", "annotations"} <= data.keys():
        raise NotCocoError(
            f"{path} is not in COCO's format, which has 'images' and 'annotations'. Name such a "
            "file, or the folder of images."
        )
    try:
        names = {int(kind["id"]): str(kind["name"]) for kind in data.get("categories", ())}
        rows: dict[str, list[list[float]]] = {str(image["id"]): [] for image in data["images"]}
        for entry in data["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            flags = int(entry["category_id"]), int(entry.get("iscrowd") or 0)
            rows.get(str(entry["image_id"]), []).append([x, y, x + width, y + height, *flags])
        return {
            str(image["file_name"]): _objects(image, rows[str(image["id"])], names)
            for image in data["images"]
        }
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else f"is faulty ({error})"
        raise DataError(
            f"{path}: an entry {fault}. Pass COCO's instances, each with a 'bbox' of 4 numbers."
        ) from error


def objects_of(images: Sequence[Path], listed: Mapping[str, Objects]) -> dict[Path, Objects]:
    """An image and a listed name belong together if no other shares more of the end of either's
    path. The folders before that may be another machine's, and frames of videos share names."""
    names: dict[tuple[str, ...], list[str]] = {}
    for name in listed:
        for ending in _endings(PureWindowsPath(name)):
            names.setdefault(ending, []).append(name)
    names |= {PureWindowsPath(name).parts: [name] for name in listed}  # a whole path has no rival
    claims, longest = [], dict[str, int]()
    for image in images:
        ending = next((ending for ending in _endings(image.absolute()) if ending in names), ())
        if ending and len(names[ending]) == 1:
            (name,) = names[ending]
            claims.append((image, name, len(ending)))
            longest[name] = max(longest.get(name, 0), len(ending))
    return {image: listed[name] for image, name, shared in claims if shared == longest[name]}


def _endings(path: PurePath) -> list[tuple[str, ...]]:
    """The longest first."""
    return [path.parts[start:] for start in range(len(path.parts))]


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)
    return entry


def _objects(image: dict[str, Any], rows: list[list[float]], names: dict[int, str]) -> Objects:
    table = np.asarray_chkfinite(rows, np.float64).reshape(-1, 6)
    width, height = (float(image.get(side) or 0) for side in ("width", "height"))
    frame = (width, height) if min(width, height) > 0 else None
    return Objects(table[:, :4], table[:, 4].astype(int), frame, names, is_crowd=table[:, 5] > 0)
