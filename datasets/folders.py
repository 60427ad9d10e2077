"""Finds the images under a folder."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from .images import is_image_name


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image at any depth, in the order of their names. Links are followed, loops are not."""
    real = folder.resolve()
    if real in above:
        return
    for entry in _entries(folder):
        path = folder / entry.name
        if entry.is_dir():
            yield from find_images(path, above | {real})
        elif is_image_name(path):
            yield path


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith((".", "__MACOSX"))]
    # macOS stores accents as separate characters, which would sort elsewhere.
    return sorted(visible, key=lambda entry: (unicodedata.normalize("NFC", entry.name), entry.name))
