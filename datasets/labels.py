"""Which of a classifier's outputs each folder name, or each label in a list, stands for."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .classes import Classes
from .errors import DataError
from .text_files import SEPARATORS

_ADVICE = "Pass --classes FILE to say which is which."
# A whole number, also as pandas (3.0) or numpy (3.00e+00) writes it. Not 3.000, which may be 3000.
_WHOLE = re.compile(r"\+?\d{1,15}(?:[.,]00?|(?:[.,]\d+)?[eE]\+?0?\d)?")
_NUMERIC = re.compile(r"[-+\[]?\d[-+\d\s.,;eE\]]*")
_IMAGENET_WITH_BACKGROUND = 1001
_BY_ORDER = "in sorted order"


@dataclass(frozen=True)
class Labelling:
    """Output indices by folder name or label. `sure` is false if the names may not be classes."""

    labels: dict[str, int] = field(default_factory=dict)
    rule: str | None = None
    warning: str | None = None
    sure: bool = True

    @property
    def is_by_order(self) -> bool:
        """Whether the names themselves said nothing."""
        return (self.rule or "").endswith(_BY_ORDER)

    def words(self) -> dict[int, str]:
        """What each index is called, where that is more than a number."""
        return {index: key for key, index in self.labels.items() if not _WHOLE.fullmatch(key)}


def label_folders(root: Path, folders: Sequence[str], classes: Classes) -> Labelling:
    """By class name if the folders match those, else by their numbers, else in sorted order."""
    if not folders:
        return Labelling()
    named = _by_name(folders, classes)
    if len(named) == len(folders):
        return Labelling(named, f"folder names, as listed in {classes.file or 'the model'}")
    if all(folder.isdecimal() for folder in folders):
        numbers = {folder: int(folder) for folder in folders}
        if found := _by_number(numbers, classes, "folder numbers", root):
            return found
    if classes.file is not None:
        stray = next(folder for folder in folders if folder not in named)
        raise DataError(
            f"the folder {root / stray} does not match exactly one line of {classes.file}. "
            "Rename the folder, or mend the list."
        )
    if len(folders) == 1:
        return Labelling()
    places = {folder: index for index, folder in enumerate(folders)}
    return _by_order(places, named, classes, "folder names", f"{root} has {len(folders)} folders")


def label_cells(path: Path, column: str, lines: Mapping[str, int], classes: Classes) -> Labelling:
    """The same for the labels in a list, each given with the first line that holds it."""

    def refusal(label: str, words: str) -> DataError:
        return DataError(f"{path}, line {lines[label]}: the label '{label}' {words}")

    place = f"in column '{column}' of {path}" if column else f"in {path}"
    named = _by_name(lines, classes)
    if len(named) == len(lines):
        return Labelling(named, f"names {place}, as listed in {classes.file or 'the model'}")
    values = {label: float(label.replace(",", ".")) for label in lines if _WHOLE.fullmatch(label)}
    numbers = {label: int(value) for label, value in values.items() if value.is_integer()}
    words = [label for label in lines if label not in numbers]
    if not words:
        if found := _by_number(numbers, classes, f"numbers {place}", path):
            return found
        raise refusal(
            max(numbers, key=numbers.__getitem__),
            f"is past the model's {classes.count} classes, as the lowest is "
            f"{min(numbers.values())}. Mend it, or list the labels in output order with --classes.",
        )
    # A few words among numbers are gaps such as "NA". Many are classes, as in 0 to 9 and A to Z.
    for label in words:
        if _NUMERIC.fullmatch(label) or len(words) <= min(len(numbers), 2):
            raise refusal(label, "is not a class number. Mend it, or leave the cell empty.")
    if classes.file is not None:
        stray = next(label for label in lines if label not in named)
        raise refusal(stray, f"does not match exactly one line of {classes.file}. Mend either.")
    spell = str if len(lines) == classes.count else plain  # "Cat" and "cat" may be two classes
    order = {name: index for index, name in enumerate(sorted(set(map(spell, lines))))}
    places = {label: order[spell(label)] for label in lines}
    return _by_order(places, named, classes, f"names {place}", f"{path} has {len(order)} labels")


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _by_number(
    numbers: Mapping[str, int], classes: Classes, what: str, source: Path
) -> Labelling | None:
    low, high = min(numbers.values()), max(numbers.values())
    firsts = [first for first in (0, 1) if low >= first and high < classes.count + first]
    if not firsts:
        return None
    rule, warning = f"{what}, counting from {firsts[0]}", None
    if sorted(numbers) != sorted(numbers, key=numbers.__getitem__):
        rule += ", in numeric order and not as text sorts"
    span = f"the labels of {source} run from {low} to {high}, and were counted from 0"
    if len(firsts) == 2:
        giving = f"give {classes.file}" if classes.file else "pass --classes FILE with"
        warning = (
            f"{span}. Counting from 1 would fit the model's {classes.count} classes too. "
            f"If they do, {giving} lines such as '1 tench'."
        )
    elif classes.count == _IMAGENET_WITH_BACKGROUND and high < classes.count - 1:
        warning = (
            f"{span}. A model with {classes.count} classes usually starts with a background "
            "class. If this one does, add 1 to each label."
        )
    return Labelling({key: number - firsts[0] for key, number in numbers.items()}, rule, warning)


def _by_order(
    places: dict[str, int], named: Mapping[str, int], classes: Classes, what: str, has: str
) -> Labelling:
    """Sorted order is torchvision's and Keras's, and holds only if every class is there."""
    count = max(places.values()) + 1
    rule, counts = f"{what}, {_BY_ORDER}", f"{has} and the model {classes.count} classes"
    if count > classes.count:
        return Labelling(warning=f"{counts}, so they were not used. {_ADVICE}", sure=False)
    if count < classes.count:
        return Labelling(places, rule, f"{counts}, so the labels may be wrong. {_ADVICE}", False)
    if any(places[name] != index for name, index in named.items()):
        stray = next(name for name in places if name not in named)
        warning = f"{has}, taken in sorted order since '{stray}' is not among the model's labels."
        return Labelling(places, rule, f"{warning} The model's order differs. {_ADVICE}", False)
    as_text = sorted(places, key=places.__getitem__)
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), plain(name)) for name in as_text]
    for index in range(1, len(as_text)):
        pair = as_text[index - 1 : index + 1]
        if padded[index - 1] > padded[index] and plain(pair[0]) < plain(pair[1]):
            warning = f"{has}, sorted as text, so '{pair[0]}' comes before '{pair[1]}'."
            return Labelling(places, rule, f"{warning} If the model's order differs: {_ADVICE}")
    return Labelling(places, rule)


def _by_name(keys: Collection[str], classes: Classes) -> dict[str, int]:
    if keys and set(keys) <= set(classes.lines):
        return {key: classes.lines.index(key) for key in keys}
    named = _matches(keys, classes.names)
    numbered = _matches(keys, classes.numbered) if len(named) < len(keys) else {}
    return numbered if len(numbered) == len(keys) else named


def _matches(keys: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """A key matches a whole name, or a part of one such as `n01440764 tench, Tinca tinca`."""
    spellings: list[Callable[[str], Iterable[str]]] = [
        lambda name: [name],
        lambda name: [plain(name)],
        lambda name: map(plain, name.split()[:1]),
        lambda name: [plain(_without_synset(name))],
        lambda name: map(plain, re.split(f"[{SEPARATORS}]", _without_synset(name))),
    ]
    labels: dict[str, int] = {}
    for spell in spellings:
        places: dict[str, set[int]] = {}
        for index, name in enumerate(names):
            for spelling in spell(name):
                places.setdefault(spelling, set()).add(index)
        for key in keys:
            found = places.get(key if spell is spellings[0] else plain(key), ())
            if len(found) == 1:
                labels.setdefault(key, *found)
    return labels


def _without_synset(name: str) -> str:
    return re.sub(r"^n\d{8}[ _]", "", name)
