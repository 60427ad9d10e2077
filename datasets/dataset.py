"""Samples that are loaded as they are asked for."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from .errors import DataError, UnreadableImageError
from .sample import Origin, Sample

_BYTES_AHEAD = 2**25

_T = TypeVar("_T")
_Load = Callable[[], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Item:
    """A sample that is not loaded yet."""

    name: str
    load: _Load
    label: int | None = None
    group: Hashable = None  # its class or top folder, which a limit draws from evenly
    origin: Origin | None = None


@dataclass(kw_only=True)
class Dataset:
    """Yields samples in a fixed order, holding only a few at a time.

    `items` is an iterator, which is read once and may never end, except in a `Listed`.
    `warnings` grows as images are skipped, and is shared with the parts that `take` makes.
    """

    name: str
    items: Iterable[Item]
    batch: int = 1
    threads: int = 1
    holds_images: bool = False
    split: str | None = None  # which was chosen, if the source has several
    label_rules: dict[str, str] = field(default_factory=dict)  # by task: how they were derived
    class_names: dict[int, str] = field(default_factory=dict)  # by label, unless only a number
    warnings: list[str] = field(default_factory=list)
    loaded: int = 0  # samples read so far, before they are joined into batches
    check: Callable[[Sample], None] | None = None

    @property
    def count(self) -> int | None:
        """How many runs it holds at most, if that is known."""
        return None

    def take(self, limit: int) -> tuple["Dataset", "Dataset | None"]:
        """At most `limit` samples, and the others. The first part is to be read first."""
        return replace(self, items=islice(self.items, limit)), replace(self)

    def __iter__(self) -> Iterator[Sample]:
        samples = self._singles()
        while members := list(islice(samples, self.batch)):
            sample = members[0] if self.batch == 1 else _joined(members, self.batch)
            if self.check:
                self.check(sample)
            yield sample

    def _singles(self) -> Iterator[Sample]:
        for item, load in _ahead(self.items, self.threads if self.holds_images else 0):
            try:
                inputs = load()
            except UnreadableImageError as error:
                self.warnings.append(f"skipped {error}")
                continue
            self.loaded += 1
            yield Sample(item.name, inputs, item.label, origin=item.origin)


@dataclass(kw_only=True)
class Listed(Dataset):
    """Files or rows of arrays: all known beforehand."""

    items: Sequence[Item]  # pyright: ignore[reportIncompatibleVariableOverride]

    @property
    def count(self) -> int:
        return -(-len(self.items) // self.batch)

    def take(self, limit: int) -> tuple[Dataset, Dataset | None]:
        chosen = _even_choice([item.group for item in self.items], limit)
        taken = [item for index, item in enumerate(self.items) if index in chosen]
        others = [item for index, item in enumerate(self.items) if index not in chosen]
        rest = replace(self, items=others) if others else None
        return replace(self, items=taken), rest


def peeked(items: Iterator[Item], name: str) -> Iterator[Item]:
    """The same items. An empty stream, or a first item that does not fit, is refused now."""
    first = next(items, None)
    if first is None:
        raise DataError(f"{name} holds no samples. Pass at least one.")
    return chain([first], items)


def _ahead(items: Iterable[Item], threads: int) -> Iterator[tuple[Item, _Load]]:
    """Each item with a call that gives its arrays, which `threads` workers load a little early."""
    if not threads:
        yield from ((item, item.load) for item in items)
        return
    pending: deque[tuple[Item, _Load]] = deque()
    ahead = 1  # until the size of a sample is known

    def load(item: Item) -> dict[str, np.ndarray]:
        nonlocal ahead
        inputs = item.load()
        size = sum(array.nbytes for array in inputs.values())
        ahead = max(min(2 * threads, _BYTES_AHEAD // max(size, 1)), 1)
        return inputs

    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append((item, pool.submit(load, item).result))
            while len(pending) > ahead:
                yield pending.popleft()
        yield from pending


def _joined(members: list[Sample], batch: int) -> Sample:
    name = ", ".join(member.name for member in members)
    rows = [members[index % len(members)].inputs for index in range(batch)]
    try:
        inputs = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
    except ValueError as error:
        raise DataError(
            f"{name} differ in size, and the model takes {batch} at a time. "
            "Give one size with --input-shape."
        ) from error
    views = [
        replace(member, inputs={key: array[index : index + 1] for key, array in inputs.items()})
        for index, member in enumerate(members)
    ]
    return Sample(name, inputs, members=tuple(views))


def _even_choice(groups: Sequence[Hashable], limit: int) -> set[int]:
    """Indices of `limit` entries: as many from each group as it allows, evenly spaced within it."""
    members: dict[Hashable, list[int]] = {}
    for index, group in enumerate(groups):
        members.setdefault(group, []).append(index)
    quotas = dict.fromkeys(members, 0)
    left = min(limit, len(groups))
    while left:
        with_more = [group for group in members if quotas[group] < len(members[group])]
        for group in _spaced(with_more, min(left, len(with_more))):
            quotas[group] += 1
            left -= 1
    return {index for group in members for index in _spaced(members[group], quotas[group])}


def _spaced(entries: Sequence[_T], count: int) -> list[_T]:
    return [entries[index * len(entries) // count] for index in range(count)]
