"""Finds the images of a data set among its splits, its labels and the folders that wrap it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

from . import ultralytics, voc
from .errors import DataError
from .folders import entries, subfolders
from .images import is_image_name
from .masks import looks_like_mask
from .splits import Split, choose_split, split_named

_BEFORE = r"(?:.*(?:[_ -]|(?=(?-i:[A-Z][a-z]))))?"  # as in train_masks and PedMasks
_AFTER = r"(?:[_ -](?:dir|train|val|valid|test))?"
IMAGES_NAME = re.compile(rf"{_BEFORE}(?:images?|imgs?|jpegimages){_AFTER}", re.I)
LABELS_NAME = re.compile(
    rf"{_BEFORE}(?:masks?|labels?|annotations?|ann|gt|ground[_ -]?truths?|trimaps|xmls?"
    rf"|segmentation(?:s|(?:class|object)[a-z]*)?){_AFTER}",
    re.I,
)
_MASK_WORD = re.compile(r"mask|label|annot|truth|trimap|(?<![a-z])(?:gt|seg)", re.I)
MASK_ENDINGS = ("_mask", "-mask", ".mask", "_segmentation", "_seg", "_gt", "_label")
_ONLY_LABELS = ("masks", "labels", "annotations", "segmentationclass", "segmentationobject")
_DEEPEST = 16  # ends a loop of links
_LOOKED_AT = 3  # files, to tell whether all that are named alike are masks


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
    return names if len(names) == 1 else _only_wrapper(folder, names)


def _only_wrapper(folder: Path, names: Sequence[str]) -> list[str]:
    """The one that has all the images, as images/ does beside meta/, unless it may be a class."""
    holders = list(islice((name for name in names if _has_images(folder / name)), 2))
    if len(holders) != 1:
        return []
    is_named = IMAGES_NAME.fullmatch(holders[0]) or split_named(holders[0])
    return holders if is_named or not _has_loose_images(folder / holders[0]) else []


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

    kept = [path for path in images if not (is_labels(path.parent) or is_beside_its_picture(path))]
    masks = _masks_by_looks(root, kept)
    return [path for path in kept if path not in masks]


def _masks_by_looks(root: Path, images: Sequence[Path]) -> set[Path]:
    """In any other layout: files of hardly any colours, among pictures that have many, with a word
    for masks in their path or a picture's own name. A class of face masks or of drawings stays."""
    named: dict[str, list[Path]] = {}
    others, start = [], len(root.parts)
    stems = Counter((path.parent, path.stem) for path in images)
    for path in images:
        *folders, name = path.parts[start:]
        word = _MASK_WORD.search(name)
        kind = next(filter(_MASK_WORD.search, folders), word and word[0])
        kind = kind or (stems[path.parent, path.stem] > 1 and path.suffix)
        (named.setdefault(kind, []) if kind else others).append(path)

    def are_masks(paths: Sequence[Path]) -> bool:
        return all(map(looks_like_mask, paths[:: len(paths) // _LOOKED_AT + 1]))

    masks = {path for paths in named.values() if are_masks(paths) for path in paths}
    has_pictures = masks and (len(masks) + len(others) < len(images) or not are_masks(others))
    return masks if has_pictures else set()


def _has_images_folder(folder: Path) -> bool:
    return any(map(IMAGES_NAME.fullmatch, subfolders(folder)))


def _has_images(folder: Path) -> bool:
    """At any depth. A link may lead to some."""
    return any(
        any(map(is_image_name, files)) or any(Path(place, name).is_symlink() for name in folders)
        for place, folders, files in os.walk(folder)
    )


def _has_loose_images(folder: Path) -> bool:
    return any(is_image_name(entry.name) and not entry.is_dir() for entry in entries(folder))
