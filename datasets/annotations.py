"""Finds the boxes and the masks that belong to images, in the files around them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from . import ultralytics, voc
from .coco import NotCocoError, objects_of, read_coco
from .errors import DataError
from .folders import entries
from .layouts import IMAGES_NAME, LABELS_NAME, MASK_ENDINGS, Layout
from .sample import Objects
from .splits import split_named
from .text_files import read_text

_MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg")
_CLASS_FILES = ("classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels")
_COCO_NAME = re.compile(r"annot|instances|coco|label", re.I)
_NOT_BOXES = re.compile(r"caption|keypoint|panoptic|stuff|image_info|result|pred|report", re.I)
_LEVELS = 3  # how far above an image its data set's own files may lie, as in images/val/
_MAX_CLASS_BYTES = 2**20


@dataclass
class Annotations:
    """By image. `rules` say, by task, where they came from, and `fault` why there are no boxes."""

    objects: dict[Path, Objects] = field(default_factory=dict)
    masks: dict[Path, Path] = field(default_factory=dict)
    rules: dict[str, str] = field(default_factory=dict)
    fault: DataError | None = None


def find_annotations(images: Sequence[Path], layout: Layout) -> Annotations:
    around, found = _Surroundings(), Annotations()
    endings = [end + suffix for end in ("", *MASK_ENDINGS) for suffix in _MASK_SUFFIXES]
    marked = endings[len(_MASK_SUFFIXES) :]
    if masks := around.in_label_folders(images, endings) or around.beside(images, marked):
        found.masks, found.rules["segment"] = masks, f"masks in {_folder_of(masks)}"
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
    for path in around.coco_files(images[0]):
        with suppress(NotCocoError):
            if objects := objects_of(images, read_coco(path)):
                yield objects, f"COCO boxes in {path}"
    for suffix, read in readers.items():
        if files := around.beside(images, [suffix]):
            with suppress(DataError):  # beside an image, such a file may be its caption
                yield read(files)


def _folder_of(files: dict[Path, Path]) -> Path:
    folder = next(iter(files.values())).parent
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


class _Surroundings:
    """Lists each folder once."""

    def __init__(self) -> None:
        self._names = cache(_names_in)
        self._label_folders = cache(self._find_label_folders)

    def in_label_folders(self, images: Sequence[Path], endings: Sequence[str]) -> dict[Path, Path]:
        found = (
            (image, self._file(self._label_folders(image.parent), image.stem, endings))
            for image in images
        )
        return {image: path for image, path in found if path}

    def beside(self, images: Sequence[Path], endings: Sequence[str]) -> dict[Path, Path]:
        found = ((image, self._file([image.parent], image.stem, endings)) for image in images)
        return {image: path for image, path in found if path}

    def data_file(self, image: Path) -> ultralytics.DataFile | None:
        folders = (folder for folder in image.absolute().parents[:_LEVELS] if self._names(folder))
        return next(filter(None, map(ultralytics.data_file_in, folders)), None)

    def class_list(self, files: dict[Path, Path]) -> list[str]:
        folders = next(iter(files.values())).absolute().parents[:_LEVELS]
        path = self._file(folders, "", _CLASS_FILES)
        lines = read_text(path, _MAX_CLASS_BYTES).split("\n") if path else []
        return [line.strip() for line in lines if line.strip()]

    def coco_files(self, image: Path) -> Iterator[Path]:
        """Those in the image's folder, then those above it that are not another split's."""
        folders = image.absolute().parents[:_LEVELS]
        split = next(filter(None, (split_named(folder.name) for folder in folders[:2])), None)
        for folder in folders:
            inner = self._names(folder).get("annotations")
            for place in [folder, folder / inner] if inner else [folder]:
                for name in self._names(place).values():
                    named = split_named(name)
                    is_likely = named or place != folder or _COCO_NAME.search(name)
                    is_other = _NOT_BOXES.search(name) or (named and split and named != split)
                    if name.lower().endswith(".json") and is_likely and not is_other:
                        yield place / name

    def _find_label_folders(self, folder: Path) -> list[Path]:
        """For images/val/, these are labels/val/ and the like, and then labels/ itself."""
        folder, found = folder.absolute(), []
        images = next((f for f in (folder, *folder.parents) if IMAGES_NAME.fullmatch(f.name)), None)
        if images:
            inner = folder.relative_to(images)
            for labels in self._labels_in(images.parent):
                if split_named(labels.name) in (None, split_named(images.name)):
                    found += [labels / inner, labels, labels / "trimaps"]
        return [*found, *self._labels_in(folder)]

    def _labels_in(self, folder: Path) -> list[Path]:
        names = [name for name in self._names(folder).values() if LABELS_NAME.fullmatch(name)]
        return [folder / name for name in names if name.lower() != "segmentationobject"]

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
