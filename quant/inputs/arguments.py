"""Checks the arguments that `quantize` and `evaluate` share."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...datasets import DataError
from ..formats import PathLike
from .cpus import usable_cpus
from .defaults import BOX_HEADS, TASKS


def named_files(*arguments: object) -> list[Path]:
    """The arguments that are paths, resolved. Arrays and the like are left out."""
    return [Path(path).resolve() for path in arguments if isinstance(path, str | os.PathLike)]


def paths_of(given: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(map(Path, paths)))


def check_threads(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}. It must be 1 or more.")
    return threads or usable_cpus()


def check_task(task: str | None, boxes: str | None) -> None:
    if task not in (None, *TASKS):
        raise ValueError(f"task is {task!r}. Use one of {', '.join(TASKS)}.")
    if boxes not in (None, *BOX_HEADS):
        raise ValueError(f"boxes is {boxes!r}. Use one of {', '.join(BOX_HEADS)}.")
    if boxes and task not in (None, "detect"):
        raise DataError(f"--boxes is for a detector, and --task is {task}. Leave one out.")
