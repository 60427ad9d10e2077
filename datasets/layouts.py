"""Finds the images of a data set among its splits, its labels and the folders that wrap it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from . import ultralytics, voc
from .errors import DataError
from .folders import entries, subfolders
from .images import is_image_name
from .splits import Split, choose_split, split_named

IMAGES_NAME = re.compile(r"(?:.*[_ -])?(?:images?|imgs?|jpegimages)(?:[_ -]dir)?", re.I)
LABELS_NAME = re.compile(
    r"(?:.*[_ -])?(?:masks?|labels?|annotations?|ann|gt|ground[_ -]?truths?|trimaps"
    r"|segmentation(?:s|class|classaug|object)?)(?:[_ -]dir)?",
    re.I,
)
MASK_ENDINGS = ("_mask", "-mask", ".mask", "_segmentation", "_seg", "_gt", "_label")
_ONLY_LABELS = ("masks", "labels", "annotations", "segmentationclass", "segmentationobject")
_DEEPEST = 16  # ends a loop of links


@dataclass
class Layout:
    """`parts` are the folders or lists that hold the images, and `above` the folders on the way."""

    parts: list[Path]
    above: list[Path] = field(default_factory=list)
    split: str | None = None
    stems: set[str] | None = None  # the only images that belong to the split
    data_file: ultralytics.DataFile | None = None


def find_layout(source: Path, wanted: Split) -> Layout:
    if source.suffix.lower() in ultralytics.SUFFIXES and source.is_file():
        return _described(ultralytics.read_data_file(source), wanted)
    layout = Layout([source])
    if not source.is_dir():
        return layout
    if source.name.lower() in _ONLY_LABELS and _has_images_folder(source.parent):
        raise DataError(f"{source} holds labels, not pictures. Name the folder above it.")
    while len(layout.parts) == 1 and len(layout.above) < _DEEPEST:
        (folder,) = layout.parts
        if layout.split is None and (data_file := ultralytics.data_file_in(folder)):
            with suppress(DataError):  # its paths are stale, and the folders may still tell
                return _described(data_file, wanted)
        inner = _inner(folder, layout, wanted)
        if not inner:
            break
        layout.above.append(folder)
        layout.parts = [folder / name for name in inner]
    return layout


def _described(data_file: ultralytics.DataFile, wanted: Split) -> Layout:
    split, parts = data_file.parts(wanted)
    return Layout(parts, split=split, data_file=data_file)


def _inner(folder: Path, layout: Layout, wanted: Split) -> list[str]:
    """The subfolders that hold all the images that are wanted, if that is not the folder itself."""
    names = subfolders(folder)
    if layout.split is None and (listed := voc.image_set(folder, wanted)):
        layout.split, layout.stems = listed
    others = [name for name in names if not LABELS_NAME.fullmatch(name)]
    splits = {name: split for name in others if (split := split_named(name))}
    # One such name may be a class, as "train" is, and so may two among many.
    if layout.split is None and len(set(splits.values())) > 1 and len(others) <= 2 * len(splits):
        layout.split = choose_split(wanted, list(dict.fromkeys(splits.values())), folder)
        return [name for name in splits if splits[name] == layout.split]
    if _has_loose_images(folder):
        return []
    if len(others) < len(names) and (images := list(filter(IMAGES_NAME.fullmatch, others))):
        return images
    return names if len(names) == 1 else []


def _holds_labels(folder: Path) -> bool:
    """By its name and its neighbours. Beside `no_mask/`, a folder called `mask/` is a class."""
    if not LABELS_NAME.fullmatch(folder.name):
        return False
    return _has_images_folder(folder.parent) or (
        folder.name.lower() in _ONLY_LABELS
        and (_has_loose_images(folder.parent) or any(map(split_named, subfolders(folder.parent))))
    )


def without_masks(root: Path, images: Sequence[Path]) -> list[Path]:
    """The pictures among the image files under `root`."""

    @cache
    def is_labels(folder: Path) -> bool:
        return root in folder.parents and (_holds_labels(folder) or is_labels(folder.parent))

    stems = {(path.parent, path.stem) for path in images}

    def is_beside_its_picture(path: Path) -> bool:
        ending = next(filter(path.stem.lower().endswith, MASK_ENDINGS), None)
        return ending is not None and (path.parent, path.stem[: -len(ending)]) in stems

    return [path for path in images if not (is_labels(path.parent) or is_beside_its_picture(path))]


def _has_images_folder(folder: Path) -> bool:
    return any(map(IMAGES_NAME.fullmatch, subfolders(folder)))


def _has_loose_images(folder: Path) -> bool:
    return any(is_image_name(entry.name) and not entry.is_dir() for entry in entries(folder))
