"""Finds the images under a folder."""

import os
import unicodedata
from collections import deque
from pathlib import Path

from .images import is_image_name, passed_over

# What archivers, Windows, Synology and fsck leave behind. Some of it holds thumbnails.
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_LITTER += ("lost+found",)


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in entries(folder) if os.path.isdir(entry)]  # noqa: PTH112


def find_images(root: Path, warnings: list[str]) -> list[Path]:
    """Every image at any depth, in name order. A folder that cannot be listed adds a warning.

    Each folder is listed once, which ends loops of links. Links are followed last, so a folder
    under `root` is found by its real name.
    """
    images, others, pending, seen = [], [], deque([root]), set()
    while pending:
        folder = pending.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            listed = entries(folder)
        except OSError as error:
            if folder is root:
                raise
            warnings.append(f"skipped {folder}: {error.strerror}")
            continue
        for entry in listed:
            path = folder / entry.name
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112
                pending.append(path)
            elif is_image_name(entry.name):
                images.append(path)
            else:
                others.append(entry.name)
    warnings += passed_over(root, others)
    return sorted(images, key=name_order)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Its entries in name order, without hidden files and litter."""
    with os.scandir(folder) as found:
        visible = [e for e in found if not e.name.startswith((".", *_LITTER))]
    return sorted(visible, key=lambda entry: _spelling(entry.name))


def name_order(path: Path) -> list[tuple[str, str]]:
    return list(map(_spelling, path.parts))


def _spelling(name: str) -> tuple[str, str]:
    # macOS stores accents as separate characters, which would sort elsewhere.
    return unicodedata.normalize("NFC", name), name
