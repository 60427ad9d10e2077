"""Pascal VOC: an XML file of boxes for each image, and lists of the images in each split."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml.ElementTree import parse

from .errors import DataError
from .images import is_image_name
from .sample import Objects
from .splits import TO_CALIBRATE, Split, choose_split
from .tables import MAX_FILE_BYTES
from .text_files import read_text

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)


class _Annotation(NamedTuple):
    frame: tuple[float, float] | None
    names: list[str]
    rows: np.ndarray  # corners, and whether it is difficult


def image_set(root: Path, wanted: Split) -> tuple[str, set[str]] | None:
    """The chosen split and the names of its images, for boxes and for masks alike."""
    lists = {split: paths for split in TO_CALIBRATE if (paths := _lists(root, split))}
    if not lists:
        return None
    split = choose_split(wanted, lists, root)
    lines = (line for path in lists[split] for line in read_text(path, MAX_FILE_BYTES).split("\n"))
    names = map(str.strip, lines)
    return split, {PureWindowsPath(name).stem if is_image_name(name) else name for name in names}


def _lists(root: Path, split: str) -> list[Path]:
    """Scripts that split a data set leave an empty list for a split that gets no share."""
    paths = (root / "ImageSets" / kind / f"{split}.txt" for kind in ("Main", "Segmentation"))
    found = [path for path in paths if path.is_file() and path.stat().st_size]
    return found or (_lists(root, "trainval") if split == "train" else [])


def read_annotations(files: Mapping[Path, Path], listed: Sequence[str]) -> dict[Path, Objects]:
    """By image. Classes are numbered as `listed`, else as in VOC itself, else in sorted order."""
    found = {image: _read(path) for image, path in files.items()}
    used = {name for annotation in found.values() for name in annotation.names}
    order = next(names for names in (listed, CLASSES, sorted(used)) if used <= set(names))
    names, numbers = dict(enumerate(order)), {name: n for n, name in enumerate(order)}
    return {
        image: Objects(
            rows[:, :4],
            np.array([numbers[name] for name in kinds], int),
            frame,
            names,
            is_difficult=rows[:, 4] > 0,
        )
        for image, (frame, kinds, rows) in found.items()
    }


def _read(path: Path) -> _Annotation:
    try:
        root = parse(path).getroot()
        if root is None or root.tag != "annotation":
            raise ValueError("it is not an <annotation>")
        objects = root.findall("object")  # not their parts, such as a person's hands
        size = tuple(float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        rows = np.asarray_chkfinite(list(map(_row, objects)), np.float64).reshape(-1, 5)
        names = [_text(entry, "name") for entry in objects]
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not in Pascal VOC's format ({error}). Mend it.") from error
    return _Annotation((size[0], size[1]) if min(size) > 0 else None, names, rows)


def _row(entry: Element) -> list[float]:
    tags = ("xmin", "ymin", "xmax", "ymax")
    left, top, right, bottom = (float(_text(entry, f"bndbox/{tag}")) for tag in tags)
    is_difficult = (entry.findtext("difficult") or "").strip().lower() in ("1", "true")
    return [left - 1, top - 1, right, bottom, is_difficult]  # its pixels count from 1


def _text(entry: Element, tag: str) -> str:
    if not (text := (entry.findtext(tag) or "").strip()):
        raise ValueError(f"an object has no <{tag}>")
    return text
