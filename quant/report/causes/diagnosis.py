"""What one kind of evidence says about the preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .scalings import Scaling


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["passed", "warning", "not checked"]
    finding: str
    likely: Scaling | None = None
    possible: Sequence[Scaling] = ()  # others that the evidence does not rule out


def figure(value: float) -> str:
    """Two digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
