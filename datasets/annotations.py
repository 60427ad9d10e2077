"""Finds the boxes and the masks that belong to images, in the files around them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

from . import ultralytics, voc
from .coco import NotCocoError, objects_of, read_coco
from .errors import DataError
from .folders import entries
from .images import is_image_name
from .layouts import IMAGES_NAME, LABELS_NAME, MASK_ENDINGS, Layout
from .masks import looks_like_mask
from .sample import Objects
from .splits import TO_SCORE, split_named
from .text_files import read_text

_MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg")
_CLASS_FILES = ("classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels")
_COCO_NAME = re.compile(r"annot|instances|coco|label", re.I)
_NOT_BOXES = re.compile(r"caption|panoptic|stuff|image_info|(?!^result\.)result|pred|report", re.I)
_MOST_FILES = 20  # to open on the chance that one holds boxes
_LEVELS = 3  # how far above an image its data set's own files may lie, as in images/val/
_MAX_CLASS_BYTES = 2**20


@dataclass
class Annotations:
    """By image. `rules` say, by task, where they came from, and `fault` why there are no boxes.
    `unpaired` is a mask, if there are some and no image has one."""

    objects: dict[Path, Objects] = field(default_factory=dict)
    masks: dict[Path, Path] = field(default_factory=dict)
    rules: dict[str, str] = field(default_factory=dict)
    fault: DataError | None = None
    unpaired: Path | None = None


def find_annotations(images: Sequence[Path], layout: Layout) -> Annotations:
    around, found = _Surroundings(), Annotations()
    endings = [end + suffix for end in ("", *MASK_ENDINGS) for suffix in _MASK_SUFFIXES]
    marked = endings[len(_MASK_SUFFIXES) :]
    if masks := around.in_label_folders(images, endings) or around.beside(images, marked):
        found.masks, found.rules["segment"] = masks, f"masks in {_folder_of(masks)}"
    else:
        found.unpaired = around.any_mask(images[0])
    try:
        if boxes := next(_boxes(images, layout, around), None):
            found.objects, found.rules["detect"] = boxes
    except DataError as error:
        found.fault = error
    return found


def _boxes(
    images: Sequence[Path], layout: Layout, around: "_Surroundings"
) -> Iterator[tuple[dict[Path, Objects], str]]:
    def yolo(files: dict[Path, Path]) -> tuple[dict[Path, Objects], str]:
        described = layout.data_file or around.data_file(images[0])
        names = (described and described.names) or dict(enumerate(around.class_list(files)))
        has_keypoints = bool(described and described.has_keypoints)
        read = (ultralytics.read_label_file(files.get(i), names, has_keypoints) for i in images)
        return dict(zip(images, read, strict=True)), f"YOLO boxes in {_folder_of(files)}"

    def pascal(files: dict[Path, Path]) -> tuple[dict[Path, Objects], str]:
        objects = voc.read_annotations(files, around.class_list(files))
        return objects, f"Pascal VOC boxes in {_folder_of(files)}"

    readers = {".txt": yolo, ".xml": pascal}
    for suffix, read in readers.items():
        if files := around.in_label_folders(images, [suffix]):
            yield read(files)
    for path, is_likely in around.coco_files(images[0]):
        with suppress(NotCocoError) if is_likely else suppress(DataError, OSError):
            if objects := objects_of(images, read_coco(path)):
                yield objects, f"COCO boxes in {path}"
    for suffix, read in readers.items():
        files = around.beside(images, [suffix])
        # Beside images, such files may be captions. If any has a box, a faulty one is an error.
        if any(map(_has_boxes, islice(_filled(files), _MOST_FILES))):
            yield read(files)


def _filled(files: dict[Path, Path]) -> Iterator[Path]:
    return (path for path in files.values() if path.is_file() and path.stat().st_size)


def _has_boxes(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".xml":
            return bool(voc.read_annotations({path: path}, ()))
        return len(ultralytics.read_label_file(path, {}, False).classes) > 0
    except DataError:
        return False


def _folder_of(files: dict[Path, Path]) -> Path:
    folder = next(iter(files.values())).parent
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


class _Surroundings:
    """Lists each folder once."""

    def __init__(self) -> None:
        self._names = cache(_names_in)
        self._label_folders = cache(self._find_label_folders)
        self._unclaimed = cache(self._find_unclaimed)

    def in_label_folders(self, images: Sequence[Path], endings: Sequence[str]) -> dict[Path, Path]:
        found = (
            (image, self._file(self._label_folders(image.parent), image.stem, endings))
            for image in images
        )
        return {image: path for image, path in found if path}

    def beside(self, images: Sequence[Path], endings: Sequence[str]) -> dict[Path, Path]:
        found = ((image, self._file([image.parent], image.stem, endings)) for image in images)
        return {image: path for image, path in found if path}

    def any_mask(self, image: Path) -> Path | None:
        folders = self._label_folders(image.parent)
        paths = (folder / name for folder in folders for name in self._names(folder).values())
        first = next((path for path in paths if is_image_name(path.name)), None)
        return first if first and looks_like_mask(first) else None  # mask/ may be a class

    def data_file(self, image: Path) -> ultralytics.DataFile | None:
        folders = (folder for folder in image.absolute().parents[:_LEVELS] if self._names(folder))
        return next(filter(None, map(ultralytics.data_file_in, folders)), None)

    def class_list(self, files: dict[Path, Path]) -> list[str]:
        folders = next(iter(files.values())).absolute().parents[:_LEVELS]
        path = self._file(folders, "", _CLASS_FILES)
        lines = read_text(path, _MAX_CLASS_BYTES, may_be_empty=True).split("\n") if path else []
        return [line.strip() for line in lines if line.strip()]

    def coco_files(self, image: Path) -> list[tuple[Path, bool]]:
        """Those in the image's folder, then those above it that are not another split's, each with
        whether its name or place speaks for it. The others come last."""
        folders = image.absolute().parents[:_LEVELS]
        named = [split_named(folder.name) for folder in folders[:2]]
        order = [*filter(None, named), *TO_SCORE[:2], None, TO_SCORE[2]]
        likely, others = [], []
        for level, folder in enumerate(folders):
            inner = self._names(folder).get("annotations")
            split = next(filter(None, named[:level]), None)
            splits = (split, None) if split else order
            for place in [folder, folder / inner] if inner else [folder]:
                names = [n for n in self._names(place).values() if n.lower().endswith(".json")]
                names = [n for n in names if split_named(n) in splits and not _NOT_BOXES.search(n)]
                for name in sorted(names, key=lambda name: splits.index(split_named(name))):
                    is_likely = split_named(name) or place != folder or _COCO_NAME.search(name)
                    if is_likely and "keypoint" not in name.lower():  # which has only people
                        likely.append((place / name, True))
                    elif is_likely or (level < 2 and len(names) <= _MOST_FILES):
                        others.append((place / name, False))
        return likely + others

    def _find_label_folders(self, folder: Path) -> list[Path]:
        """For images/val/, these are labels/val/ and the like, and then labels/ itself."""
        folder, found = folder.absolute(), []
        holders = [f for f in (folder, *folder.parents) if IMAGES_NAME.fullmatch(f.name)]
        for images in holders:
            for labels in self._labels_in(images.parent):
                if split_named(labels.name) in (None, split_named(images.name)):
                    flat = [labels, labels / "trimaps", labels / "xmls"]
                    found += [labels / folder.relative_to(images)]
                    found += flat if images == holders[0] else []
        found += self._labels_in(folder)
        for labels in self._unclaimed(folder.parent):  # labels/val/ for val/, or masks/ for rgb/
            found.append(labels / folder.name)
            if labels != folder and split_named(labels.name) == split_named(folder.name):
                found.append(labels)
        return found

    def _find_unclaimed(self, folder: Path) -> list[Path]:
        """Its label folders, unless one called images/ or the like is there to own them."""
        is_claimed = any(map(IMAGES_NAME.fullmatch, self._names(folder).values()))
        return [] if is_claimed else self._labels_in(folder)

    def _labels_in(self, folder: Path) -> list[Path]:
        """annotations/ comes last, since converters write labels/ beside the original."""
        names = [name for name in self._names(folder).values() if LABELS_NAME.fullmatch(name)]
        names.sort(key=lambda name: "annotation" in name.lower())
        return [folder / n for n in names if not n.lower().startswith("segmentationobject")]

    def _file(self, folders: Sequence[Path], stem: str, endings: Sequence[str]) -> Path | None:
        for folder in folders:
            names = self._names(folder)
            for ending in endings if names else ():
                if name := names.get(f"{stem}{ending}".casefold()):
                    return folder / name
        return None


def _names_in(folder: Path) -> dict[str, str]:
    """By their spelling in lower case. A folder that is absent or locked has none."""
    try:
        return {entry.name.casefold(): entry.name for entry in entries(folder)}
    except OSError:
        return {}
