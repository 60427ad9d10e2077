"""The outcome of looking for one cause of lost accuracy."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str  # a stable key, such as "preprocessing"
    status: Literal["passed", "warning", "not checked"]
    finding: str  # what was seen, why nothing was, or what a pass does and does not cover
    next_step: str | None = None
