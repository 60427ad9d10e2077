"""Counts, sizes and names as a reader wants them."""

from collections.abc import Sequence

_NAMES_LISTED = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(f"'{name}'" for name in names[:_NAMES_LISTED]) + more


def per_channel(values: Sequence[float]) -> str:
    """As --mean and --std take them: one number if all are equal."""
    return ",".join(f"{value:g}" for value in (values if len(set(values)) > 1 else values[:1]))


def byte_size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def printable(line: str) -> str:
    """Names come from files, and must not move the cursor or start a line of their own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
