"""Samples in NumPy files: stacked, under numbered keys, or in a file each."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .array_files import is_array_name, open_lazily
from .arrays import check_sample_count, stacked_items
from .dataset import Item
from .errors import DataError
from .folders import entries
from .inputs import InputSpec

_NUMBER = r"([0-9]{1,18})"
_UNNAMED = "arr"  # numpy.savez calls its positional arguments arr_0, arr_1 and so on


def array_files(folder: Path) -> list[Path]:
    """The .npy and .npz files right inside it, with 2 ahead of 10."""

    def order(path: Path) -> list[str | int]:
        parts = re.split(_NUMBER, path.name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    paths = [folder / entry.name for entry in entries(folder) if is_array_name(entry.name)]
    return sorted(filter(Path.is_file, paths), key=order)


def folder_items(folder: Path, inputs: Sequence[InputSpec]) -> list[Item]:
    return _chained([partial(file_items, path, inputs) for path in array_files(folder)], folder)


def file_items(path: Path, inputs: Sequence[InputSpec]) -> list[Item]:
    return array_items(open_lazily(path), str(path), inputs)


def array_items(data: Any, name: str, inputs: Sequence[InputSpec]) -> list[Item]:
    """The samples in an array, or in arrays that are keyed by input name and maybe a number."""
    if not isinstance(data, Mapping) or all(spec.name in data for spec in inputs):
        return stacked_items(data, name, inputs)
    samples = _numbered(data, name, inputs)
    if not samples:
        return stacked_items(data, name, inputs)  # says what is missing

    def part(keys: dict[str, str]) -> list[Item]:
        title = f"{name}[{', '.join(keys.values())}]"
        return stacked_items({wanted: data[key] for wanted, key in keys.items()}, title, inputs)

    return _chained([partial(part, keys) for keys in samples], name)


def _numbered(
    data: Mapping[Any, Any], name: str, inputs: Sequence[InputSpec]
) -> list[dict[str, str]]:
    """For each number in turn, the key of each input."""
    keys = [key for key in data if isinstance(key, str)]
    found = {spec.name: _by_number(keys, spec.name, name) for spec in inputs}
    if len(inputs) == 1 and not found[inputs[0].name]:
        found[inputs[0].name] = unnamed = _by_number(keys, _UNNAMED, name)
        if len({np.ndim(data[key]) for key in unnamed.values()}) > 1:
            raise DataError(
                f"{name} holds unnamed arrays with different numbers of axes, so some may be "
                f"labels. Save only samples, or key them by the input's name, '{inputs[0].name}'."
            )
    numbers = sorted({number for by_number in found.values() for number in by_number})
    for wanted, by_number in found.items():
        if missing := [number for number in numbers if number not in by_number]:
            raise DataError(
                f"{name} has no array for input '{wanted}' in sample {missing[0]}. "
                f"Save one for each input and sample, such as '{wanted}_{missing[0]}'."
            )
    return [{wanted: found[wanted][number] for wanted in found} for number in numbers]


def _by_number(keys: Collection[str], stem: str, name: str) -> dict[int, str]:
    pattern = re.compile(f"{re.escape(stem)}[_/.]{_NUMBER}|{_NUMBER}[_/.]{re.escape(stem)}")
    found: dict[int, str] = {}
    for match in filter(None, map(pattern.fullmatch, keys)):
        number = int(match[1] or match[2])
        if number in found:
            raise DataError(
                f"{name} has both '{found[number]}' and '{match[0]}'. "
                "Give each sample a number of its own."
            )
        found[number] = match[0]
    return found


def _chained(parts: Sequence[Callable[[], list[Item]]], name: str | Path) -> list[Item]:
    """The items of all parts, checked now. One part is open at a time, as each takes a file
    handle or a decompressor."""

    @lru_cache(maxsize=1)
    def opened(index: int) -> list[Item]:
        return parts[index]()

    def load(index: int, row: int, count: int) -> dict[str, Any]:
        if len(opened(index)) != count:
            raise DataError(f"{name} changed while it was being read. Run the command again.")
        return opened(index)[row].load()

    items: list[Item] = []
    for index in range(len(parts)):
        part = opened(index)
        for row, item in enumerate(part):
            items.append(Item(item.name, partial(load, index, row, len(part))))
        check_sample_count(len(items), str(name))
    return items
