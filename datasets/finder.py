"""Finds the images that a list names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from .folders import find_images
from .images import is_image_name

_Parts = tuple[str, ...]
_DEEPEST = 32


class Finder:
    """Looks beside the list, and then in the folders under the list's own.

    The search ignores letter case, as the system that wrote the list may have done.
    """

    def __init__(self, listing: Path) -> None:
        self._home, self._stem = listing.parent, listing.stem.casefold()

    def beside(self, name: str) -> list[Path]:
        return _file(self._home, name)

    def search(self, name: str) -> list[Path]:
        """The images whose path ends in `name`, or else whose relative path is the end of it."""
        if direct := self.beside(name):
            return direct
        wanted = _folded(name)[-_DEEPEST:]
        found = self._by_ending.get(wanted, [])
        for start in range(1, len(wanted)):  # such as a full path from another machine
            ending = wanted[start:]
            paths = self._by_ending.get(ending, [])
            found = found or [p for p in paths if len(p.parts) == len(self._home.parts + ending)]
        return found

    def locate(self, names: Sequence[str]) -> list[list[Path]]:
        """The candidates for each name. If most are beside the list, or in a folder that is named
        like it (val/ for val_gt.txt), only those count."""
        found = list(map(self.search, names))
        if not any(found):
            return [_file(Path(), name) for name in names]
        places = [
            {path: self._place(path, name) for path in paths}
            for name, paths in zip(names, found, strict=True)
        ]
        counts = Counter(place for row in places for place in set(row.values()))
        words = {"", self._stem, *re.split(r"[\W_]+", self._stem)}
        for place in sorted(counts, key=lambda p: (p != "", p.casefold() != self._stem)):
            if place.casefold() in words and 2 * counts[place] > sum(map(bool, found)):
                return [[path for path in row if row[path] == place] for row in places]
        return found

    def _place(self, path: Path, name: str) -> str:
        """The folder beside the list in which `name` was found, or "" if it leads there itself."""
        if path == self._home / _slashed(name):
            return ""
        parts = path.relative_to(self._home).parts
        return parts[0] if len(parts) > len(_folded(name)) else ""

    @cached_property
    def _by_ending(self) -> dict[_Parts, list[Path]]:
        index: dict[_Parts, list[Path]] = {}
        for path in find_images(self._home, []):
            *folders, file = _folded(path.relative_to(self._home).as_posix())
            for start in range(len(folders) + 1):
                for name in (file, file.rpartition(".")[0]):
                    index.setdefault((*folders[start:], name), []).append(path)
        return index


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


def _folded(name: str) -> _Parts:
    parts = unicodedata.normalize("NFC", _slashed(name)).casefold().split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _file(folder: Path, name: str) -> list[Path]:
    path = folder / _slashed(name)
    # Unlike Path.is_file, this does not raise on a name that is too long.
    return [path] if is_image_name(name) and os.path.isfile(path) else []  # noqa: PTH113
