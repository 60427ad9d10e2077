"""Which part of a data set is for what."""

import re
from collections.abc import Collection
from pathlib import Path

from .errors import DataError

# One split that the user asked for, or several, of which the first that exists is taken.
Split = str | tuple[str, ...]
TO_CALIBRATE = ("train", "val", "test")
TO_SCORE = ("val", "test", "train")  # test images often come without labels

_SPELLINGS = {
    "train": r"train(?:ing)?|calib(?:ration)?",
    "val": r"val(?:id(?:ation)?)?|dev|eval",
    "test": r"test(?:ing)?|h[eo]ld[_ -]?out",
}


def split_named(name: str) -> str | None:
    """The split that a name such as `valid`, `train2017` or `TestImages` stands for."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    for split, spelling in _SPELLINGS.items():
        if re.search(rf"(?<![a-z])(?:{spelling})(?:set|data)?(?![a-z])", name, re.I):
            return split
    return None


def choose_split(wanted: Split, present: Collection[str], source: Path) -> str:
    for split in [wanted] if isinstance(wanted, str) else wanted:
        if split in present:
            return split
    raise DataError(f"{source} has no split '{wanted}'. Choose one of {', '.join(present)}.")
