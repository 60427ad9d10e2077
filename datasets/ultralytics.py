"""Ultralytics' data.yaml, and its label files."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from .errors import DataError
from .folders import entries
from .literals import MAX_SOURCE_LENGTH, parse_yaml
from .sample import Objects
from .splits import Split, choose_split
from .text_files import read_text

SUFFIXES = (".yaml", ".yml")
_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NOTHING = ("", "null", "~", "None")
_MOST_FILES = 20
_MAX_LABEL_BYTES = 2**24
_OVERHANG = 1.5  # labelling tools let boxes reach a little beyond the image


@dataclass(frozen=True)
class DataFile:
    """Its `download` script is never run."""

    path: Path
    root: str
    splits: dict[str, list[str]]
    names: dict[int, str]
    has_keypoints: bool

    def parts(self, wanted: Split) -> tuple[str, list[Path]]:
        """The chosen split, and its folders or lists of images."""
        found = {split: list(map(self._locate, texts)) for split, texts in self.splits.items()}
        # Exports name splits that they leave out.
        present = [split for split in found if all(found[split]) or split == wanted]
        split = choose_split(wanted, present or self.splits, self.path)
        for text, path in zip(self.splits[split], found[split], strict=True):
            if path is None:
                raise DataError(
                    f"{self.path}: there is no '{text}', which it gives as '{split}'. Set its "
                    "'path' to the folder that holds that."
                )
        return split, list(filter(None, found[split]))

    def _locate(self, text: str) -> Path | None:
        """`path` often counts from Ultralytics' own folder, or is one on another machine."""
        home, root, entry = self.path.parent, _posix(self.root), _posix(text)
        places = [home / root / entry, Path(root, entry)] if self.root else [home / entry]
        whole = [part for part in (root / entry).parts if part not in ("/", "..")]
        shortest = len(whole) - (1 if entry.is_absolute() or ":" in text else len(entry.parts))
        for start in range(max(shortest, 0) + 1):
            places.append(home.joinpath(*whole[start:]))
        places.append(home.joinpath(*(part for part in entry.parts if part != "..")))
        above = Path(os.path.normpath(home / ".."))
        if self.root:  # from YOLOv5's folder, above its data/, or from Ultralytics' datasets/
            places += [base / root / entry for base in (above, home / "datasets", Path("datasets"))]
        elif entry.parts[:1] == (home.resolve().name,):  # as Roboflow's client writes them
            places.append(above / entry)
        return next((Path(os.path.normpath(p)) for p in places if os.path.exists(p)), None)  # noqa: PTH110


def read_data_file(path: Path) -> DataFile:
    try:
        data = parse_yaml(read_text(path, MAX_SOURCE_LENGTH))
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path} is not valid YAML ({' '.join(str(error).split())}).") from error
    data = data if isinstance(data, dict) else {}
    splits = {_KEYS[key]: texts for key in _KEYS if (texts := _texts(data.get(key)))}
    if not splits:
        raise DataError(f"{path} names no images. Give it a line such as 'val: images/val'.")
    root = "".join(_texts(data.get("path"))[:1])
    return DataFile(path, root, splits, _names(data.get("names"), path), "kpt_shape" in data)


def data_file_in(folder: Path) -> DataFile | None:
    """The folder's one data file, or else the one called data."""
    found = []
    paths = [folder / e.name for e in entries(folder) if e.name.lower().endswith(SUFFIXES)]
    for path in paths[:_MOST_FILES]:
        with suppress(DataError, OSError):
            found.append(read_data_file(path))
    found = found if len(found) == 1 else [f for f in found if f.path.stem in ("data", "dataset")]
    return found[0] if found else None


def read_label_file(path: Path | None, names: dict[int, str], has_keypoints: bool) -> Objects:
    """No file, or an empty one, means no objects. An outline stands for the box around it."""
    rows = []
    lines = read_text(path, _MAX_LABEL_BYTES, may_be_empty=True).split("\n") if path else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            rows.append(_row(line, has_keypoints))
        except ValueError as error:
            raise DataError(
                f"{path}, line {number}: it is not a class number and a box. Write 'class x y "
                "width height', with the centre and the size as shares of the image, from 0 to 1."
            ) from error
    table = np.reshape(rows, (-1, 5))
    return Objects(table[:, 1:], table[:, 0].astype(int), (1, 1), names)


def _row(line: str, has_keypoints: bool) -> list[float]:
    kind, *numbers = map(float, line.split())
    x, y, width, height = numbers[:4]
    is_share = all(1 - _OVERHANG <= number <= _OVERHANG for number in numbers[:4])
    if not (is_share and kind.is_integer() and 0 <= kind < 2**31 and np.isfinite(numbers).all()):
        raise ValueError
    is_outline = len(numbers) >= 6 and len(numbers) % 2 == 0 and max(numbers) <= _OVERHANG
    if is_outline and not has_keypoints:
        xs, ys = numbers[::2], numbers[1::2]
        return [kind, min(xs), min(ys), max(xs), max(ys)]
    return [kind, x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [text for text in values if isinstance(text, str) and text not in _NOTHING]


def _names(names: Any, path: Path) -> dict[int, str]:
    pairs = names.items() if isinstance(names, dict) else []
    pairs = list(enumerate(names) if isinstance(names, list) else pairs)
    if not all(str(number).isdecimal() and isinstance(name, str) for number, name in pairs):
        raise DataError(f"{path}: 'names' is neither a list nor lines such as '0: cat'. Mend it.")
    return {int(number): name for number, name in pairs}


def _posix(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))
