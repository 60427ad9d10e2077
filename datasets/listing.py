"""The images in a folder or a list, with their labels."""

import os
import re
from collections.abc import Hashable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .annotations import Annotations
from .classes import Classes
from .coco import read_coco
from .errors import DataError
from .finder import Finder
from .flowers import flowers_split, is_flowers
from .folders import entries, find_images, name_order, subfolders
from .images import is_image_name
from .labels import Labelling, label_cells, label_folders, plain
from .layouts import IMAGES_NAME, Layout, find_layout, without_masks
from .splits import TO_SCORE, Split, split_named
from .tables import SUFFIXES, Row, Table, read_table

_LABELS_NAME = re.compile(r"label|annotation|truth|(?<![a-z])gt(?![a-z])", re.I)
_LIST_NAME = re.compile(r"val|test|train|list|image|map|\.[ct]sv$", re.I)
_RESULTS_NAME = re.compile(r"preds?(?![a-z])|predict|result|output|submission|score|readme", re.I)
_MOST_LISTS = 20  # more text files than this are one for each image, such as boxes or captions


class Entry(NamedTuple):
    path: Path
    label: int | None = None
    group: Hashable = None


@dataclass(frozen=True)
class FileList:
    entries: list[Entry]
    rule: str | None = None
    warnings: list[str] = field(default_factory=list)
    class_names: dict[int, str] = field(default_factory=dict)
    layout: Layout = field(default_factory=lambda: Layout([]))
    annotations: Annotations | None = None  # if the source itself holds them


def list_images(
    source: Path, split: Split, classes: Classes | None, only_if_sure: bool
) -> FileList:
    """Without `classes` there are no labels. The order and the groups are the same either way."""
    if is_flowers(source):
        return _flowers(source, split, classes)
    if source.is_file() and source.suffix.lower() == ".json":
        return _coco(source)
    if not source.is_dir() and is_image_name(source.name):
        return FileList([Entry(source)])
    layout = find_layout(source, split)
    parts = [
        _folder(part, layout, classes, only_if_sure)
        if part.is_dir()
        else _list(part, classes, only_if_sure)
        for part in layout.parts
    ]
    images = {entry.path: entry for part in parts for entry in part.entries}
    warnings = [warning for part in parts for warning in part.warnings]
    return replace(parts[0], entries=list(images.values()), warnings=warnings, layout=layout)


def _flowers(root: Path, wanted: Split, classes: Classes | None) -> FileList:
    split = wanted if isinstance(wanted, str) else "test" if wanted == TO_SCORE else wanted[0]
    listed = flowers_split(root, split)
    images = [Entry(path, label if classes else None, label) for path, label in listed]
    rule = f"the '{split}' split of Flowers-102" if classes else None
    return FileList(images, rule, layout=Layout([root], split=split))


def _coco(path: Path) -> FileList:
    """Its images are under its own folder, or beside that, as they are for annotations/."""
    listed, warnings = read_coco(path), []
    if not listed:
        raise DataError(f"{path} lists no images. Pass another file, or a folder of images.")
    finder = Finder(path)
    if not any(map(finder.search, list(listed)[:_MOST_LISTS])):
        finder = Finder(Path(os.path.normpath(path.parent / "..")) / path.name)
    objects = {}
    for name, found in zip(listed, finder.locate(list(listed)), strict=True):
        if len(found) > 1:
            raise DataError(
                f"{path}: '{name}' could be {found[0]} or {found[1]}. Move the file in with its "
                "images."
            )
        if found:
            objects[found[0]] = listed[name]
        else:
            warnings.append(f"skipped '{name}' of {path}: there is no such image")
    if not objects:
        raise DataError(
            f"{path}: there is no image '{next(iter(listed))}' in or beside its folder, nor any "
            "other that it lists. Move it in with its images."
        )
    annotations = Annotations(objects, rules={"detect": f"COCO boxes in {path}"})
    images = [Entry(image) for image in sorted(objects, key=name_order)]
    return FileList(images, warnings=warnings, annotations=annotations)


def _list(path: Path, classes: Classes | None, only_if_sure: bool) -> FileList:
    finder, warnings = Finder(path), []
    table = read_table(path, finder)
    if not table.rows:
        raise DataError(
            f"{path} names no images. Put one file name on each line, with its extension, and then "
            "any label."
        )
    rows = _located(path, table, finder, warnings)
    labelling = Labelling()
    try:
        labelling = _labelling(path, table, rows, classes) if classes else labelling
    except DataError as error:
        if not only_if_sure:
            raise
        warnings.append(f"the labels were not used: {error}")
    labelling = Labelling() if only_if_sure and not labelling.sure else labelling
    images = [
        Entry(image, labelling.labels.get(row.label), plain(row.label) or image.parent)
        for image, (row, *_) in sorted(rows.items(), key=lambda pair: name_order(pair[0]))
    ]
    return _listing(path, images, labelling, warnings)


def _folder(root: Path, layout: Layout, classes: Classes | None, only_if_sure: bool) -> FileList:
    warnings: list[str] = []
    paths = without_masks(root, find_images(root, warnings))
    paths = [path for path in paths if layout.stems is None or path.stem in layout.stems]
    tops = {path: path.relative_to(root).parts[:-1][:1] for path in paths}
    labelling, keys = Labelling(), {path: "".join(top) for path, top in tops.items()}
    if classes:
        lists = (_list_inside(f, classes, warnings) for f in (root, *reversed(layout.above)))
        listed = next((found for found in lists if found and found[1].keys() & keys.keys()), None)
        labelling, keys = listed or _folder_labels(root, layout, classes, keys)
    labelling = Labelling() if only_if_sure and not labelling.sure else labelling
    images = [Entry(p, labelling.labels.get(keys.get(p, "")), top) for p, top in tops.items()]
    return _listing(root, images, labelling, warnings)


def _folder_labels(
    root: Path, layout: Layout, classes: Classes, keys: dict[Path, str]
) -> tuple[Labelling, dict[Path, str]]:
    """A folder that is alone in its parent wraps the classes, unless it is named as one."""
    folders = subfolders(root)
    is_alone = bool(layout.above) and subfolders(root.parent) == [root.name]
    if is_alone and not IMAGES_NAME.fullmatch(root.name):
        with suppress(DataError) if folders else nullcontext():
            own = label_folders(root.parent, [root.name], classes)
            if own.labels and not (folders and root.name.isdecimal()):
                return own, dict.fromkeys(keys, root.name)
    return _doubted(label_folders(root, folders, classes), root, folders, classes), keys


def _doubted(found: Labelling, root: Path, folders: list[str], classes: Classes) -> Labelling:
    """Folders that all hold the same folders, one for each class, may be splits by other names."""
    if not found.is_by_order or not all(os.access(root / name, os.R_OK) for name in folders):
        return found
    inner = subfolders(root / folders[0])
    if len(inner) != classes.count or any(map(split_named, inner)):
        return found
    if any(subfolders(root / name) != inner for name in folders):
        return found
    doubt = f"each folder of {root} holds the same {len(inner)} folders, which may be the classes"
    advice = f"If they are, name one such as {root / folders[0]}."
    if any(map(split_named, folders)):
        return Labelling(warning=f"{doubt}, so there are no labels. {advice}", sure=False)
    return replace(found, warning=f"{doubt}, so the labels may be wrong. {advice}", sure=False)


def _listing(
    source: Path, images: list[Entry], labelling: Labelling, warnings: list[str]
) -> FileList:
    first = [labelling.warning] if labelling.warning else []
    bare = [image.path for image in images if image.label is None]
    if labelling.labels and bare:
        first.append(
            f"{len(bare)} of the {len(images)} images of {source} have no label, such as "
            f"{bare[0]}. Accuracy leaves them out."
        )
    return FileList(images, labelling.rule, first + warnings, labelling.words())


def _list_inside(
    root: Path, classes: Classes, warnings: list[str]
) -> tuple[Labelling, dict[Path, str]] | None:
    """The labels of the one list in a folder that gives any, and each image's text in it."""
    texts = [root / entry.name for entry in entries(root) if entry.name.lower().endswith(SUFFIXES)]
    texts = [path for path in texts if path.is_file() and not _RESULTS_NAME.search(path.stem)]
    named = [path for path in texts if _LABELS_NAME.search(path.stem)]
    # Class folders give way only to a file whose name says that it holds labels.
    others = [path for path in texts if path not in named and _LIST_NAME.search(path.name)]
    has_folders = len(subfolders(root)) > 1
    for paths in (named, [] if has_folders else others):
        usable = {}
        for path in paths if len(paths) <= _MOST_LISTS else []:
            finder, skipped = Finder(path), []
            try:
                table = read_table(path, finder)
                if has_folders and table.is_headed_otherwise:
                    continue
                if any(row.label or table.fault for row in table.rows):
                    rows = _located(path, table, finder, skipped)
                    keys = {image: row.label for image, (row, *_) in rows.items()}
                    usable[path] = _labelling(path, table, rows, classes), keys, skipped
            except DataError as error:
                warnings.append(f"a list in the folder was not used: {error}")
        if len(usable) == 1:
            ((labelling, keys, skipped),) = usable.values()
            warnings += skipped
            return labelling, keys
        if usable:
            names = " and ".join(path.name for path in usable)
            warnings.append(f"{root} holds {names}, so none was used. Name one as the source.")
            break
    return None


def _located(
    path: Path, table: Table, finder: Finder, warnings: list[str]
) -> dict[Path, list[Row]]:
    """Each image with the rows that name it."""
    rows: dict[Path, list[Row]] = {}
    names = list(dict.fromkeys(row.image for row in table.rows))
    candidates = dict(zip(names, finder.locate(names), strict=True))
    for row in table.rows:
        found, place = candidates[row.image], f"{path}, line {row.line}"
        if len(found) > 1:
            raise DataError(
                f"{place}: '{row.image}' could be {found[0]} or {found[1]}. Add the folder to each "
                "name, or move the list in with its images."
            )
        if found:
            rows.setdefault(found[0], []).append(row)
        else:
            warnings.append(f"skipped {place}: there is no image '{row.image}'")
    if not rows:
        raise DataError(
            f"{path}, line {table.rows[0].line}: there is no image '{table.rows[0].image}' in or "
            f"under {path.parent.resolve()}, nor any other of the list. Move it beside its images."
        )
    return rows


def _labelling(
    path: Path, table: Table, rows: dict[Path, list[Row]], classes: Classes
) -> Labelling:
    if table.fault:
        raise DataError(table.fault)
    for first, *repeats in rows.values():
        for row in repeats:
            if plain(row.label) != plain(first.label):
                raise DataError(
                    f"{path}, line {row.line}: '{row.image}' has the label '{row.label}', and "
                    f"'{first.label}' on line {first.line}. Keep one."
                )
    lines: dict[str, int] = {}
    for row in table.rows:  # those of missing images too, as they show how the labels count
        if row.label:
            lines.setdefault(row.label, row.line)
    if lines:
        return label_cells(path, table.column, lines, classes)
    empty = f"the column '{table.column}' of {path} is empty, so there are no labels."
    return Labelling(warning=empty if table.column else None, sure=False)
