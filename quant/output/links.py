"""An output that is a symbolic link is written through."""

import errno
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from ...runtime import ModelError


def target_of(path: Path) -> Path:
    """The file that writing to `path` replaces or makes."""
    target = Path(os.path.realpath(path))
    if os.path.islink(target):  # noqa: PTH114  # never raises
        raise OSError(errno.ELOOP, "its links lead in a circle", str(path))
    return target


def check_links_agree(files: Iterable[Path]) -> None:
    """Of one model's files. A link for only one would leave its target in a mixed pair."""
    for file, other in itertools.permutations(files, 2):
        target = target_of(file)
        partner = target.with_suffix(other.suffix)
        if file.suffix == ".h" and target.name != file.name and partner.is_file():
            raise ModelError(
                f"{file} is a link to {target}, and {partner} would no longer compile: C includes "
                f"its header by name. Write to {partner} itself, or give the links the same names."
            )
        if file.is_symlink() and partner.exists() and target_of(partner) != target_of(other):
            raise ModelError(
                f"{file} is a link to {target}, but {other} is not a link to {partner}, which "
                "would no longer match it. Link both files, or neither."
            )
