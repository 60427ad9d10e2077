"""Which of a classifier's outputs each class folder stands for."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .errors import DataError

_MAX_FILE_BYTES = 2**24


@dataclass(frozen=True)
class Classes:
    """A classifier's outputs. `file` is where the user listed their `names`, if they did."""

    count: int
    names: tuple[str, ...] = ()
    file: Path | None = None


@dataclass(frozen=True)
class FolderLabels:
    labels: dict[str, int] = field(default_factory=dict)
    rule: str | None = None
    doubt: str | None = None


def read_classes(path: Path, count: int) -> Classes:
    """One name a line, in the order of the model's outputs."""
    advice = "List one class a line, in the order of the model's outputs."
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError(f"{path} is over {_MAX_FILE_BYTES:,} bytes. {advice}")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    names = tuple(line.strip() for line in lines if line.strip())
    if len(names) != count:
        raise DataError(f"{path} lists {len(names)} classes, and the model has {count}. {advice}")
    return Classes(count, names, path)


def label_folders(root: Path, folders: Sequence[str], classes: Classes) -> FolderLabels:
    """By class name if the folders match those, else by their numbers, else in sorted order."""
    if not folders:
        return FolderLabels()
    named = _by_name(folders, classes.names)
    if len(named) == len(folders):
        return FolderLabels(named, f"folder names, as listed in {classes.file or 'the model'}")
    if all(folder.isdecimal() for folder in folders):
        numbers = [int(folder) for folder in folders]
        for first in (0, 1):
            if min(numbers) >= first and max(numbers) < classes.count + first:
                labels = {folder: int(folder) - first for folder in folders}
                return FolderLabels(labels, f"folder numbers, counting from {first}")
    if len(folders) == 1 and classes.file is None:
        return FolderLabels()
    if classes.file is not None:
        stray = next(folder for folder in folders if folder not in named)
        raise DataError(
            f"the folder {root / stray} does not match exactly one line of {classes.file}. "
            "Rename the folder, or mend the list."
        )
    counts = f"{root} has {len(folders)} folders and the model {classes.count} classes"
    advice = "Pass --classes FILE to say which is which."
    if len(folders) > classes.count:
        return FolderLabels(doubt=f"{counts}, so the folders were not used as labels. {advice}")
    doubt = f"{counts}, so the labels may be wrong. {advice}"
    return FolderLabels(
        {folder: index for index, folder in enumerate(folders)},
        "folder names, in sorted order",
        doubt if len(folders) < classes.count else None,
    )


def _by_name(folders: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """A folder matches a whole name, or its first word as in `n01440764 tench`."""
    spellings = (str, _plain, lambda name: _plain(name.split()[0]))
    labels: dict[str, int] = {}
    for spell, spell_folder in zip(spellings, (str, _plain, _plain), strict=True):
        places: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            places.setdefault(spell(name), []).append(index)
        for folder in folders:
            found = places.get(spell_folder(folder), [])
            if len(found) == 1:
                labels.setdefault(folder, found[0])
    return labels


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
