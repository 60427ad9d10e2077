"""Which of a detector's classes each class of the labels is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ....datasets.labels import plain

# COCO's 80 classes have ids up to 90. Some models count them through, and some keep the ids.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Numbering(NamedTuple):
    rule: str
    classes: dict[int, int]  # the model's, by the data's number


def choose_numbering(
    used: Collection[int],
    data_names: Mapping[int, str],
    model_names: Mapping[int, str],
    coinciding: Counter[tuple[int, int]],
) -> Numbering:
    """By name if the model has a name for each class in use. Otherwise the usual numbering under
    which the float model is right most often: `coinciding` counts its boxes that lie on an object,
    by the object's class and its own."""
    numbers = {plain(name): number for number, name in model_names.items()}
    named = {n: numbers[plain(name)] for n, name in data_names.items() if plain(name) in numbers}

    def right(numbering: Numbering) -> int:
        return sum(coinciding[pair] for pair in numbering.classes.items())

    # A list of names may leave out a background class that the model counts.
    by_name = [
        Numbering("by name", named),
        Numbering("by name, after a background class", {n: own + 1 for n, own in named.items()}),
    ]
    if named.keys() >= set(used):
        return max(by_name, key=right)
    return max([*(by_name if named else ()), *_by_number(sorted({*used, *data_names}))], key=right)


def _by_number(numbers: list[int]) -> Iterator[Numbering]:
    yield Numbering("by number", {n: n for n in numbers})
    yield Numbering("in the order of their numbers", {n: place for place, n in enumerate(numbers)})
    yield Numbering("by number, plus 1", {n: n + 1 for n in numbers})
    yield Numbering("by number, less 1", {n: n - 1 for n in numbers})
    if set(numbers) <= set(_COCO_IDS):
        yield Numbering("from COCO's ids", {n: _COCO_IDS.index(n) for n in numbers})
    if set(numbers) <= set(range(len(_COCO_IDS))):
        yield Numbering("as COCO's ids", {n: _COCO_IDS[n] for n in numbers})
        yield Numbering("as COCO's ids, less 1", {n: _COCO_IDS[n] - 1 for n in numbers})
