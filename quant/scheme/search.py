"""Starts from the fast plan and keeps each further step that brings the model closer to float.

Which tensors get factors, gates or 16 bits is decided by costs summed over all samples. The few
that are held back only accept or refuse a whole step, and with very few that choice is noisy.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .plan import Plan, Recipe

Changes = Mapping[str, bool | float | frozenset[str]]

FEEDBACK: dict[str, Changes] = {"error-feedback rounding": {"feedback": True}}
BY_EFFECT: dict[str, Changes] = {
    "ranges by effect": {"ranges_by_effect": True},
    "equalisation": {"ranges_by_effect": True, "equalise": True},
}
GATES: dict[str, Changes] = {
    "factors across activation functions": {
        "ranges_by_effect": True,
        "equalise": True,
        "gates": True,
    }
}
THOROUGH: dict[str, Changes] = {"wider search of weight scales": {"feedback": True, "search": 16}}
TOGETHER = "all of these together"
DRIFT = "biases fitted in order"
WIDEN = "16 bits for a few tensors"


class Hurdle(NamedTuple):
    """What a step must gain on the held-back samples: some of their error, beyond chance."""

    share: float
    standard_errors: float


NO_HARM = Hurdle(0, -2)  # for a step that was fitted on many more samples than these
SOME_GAIN = Hurdle(0.02, 0)  # for one that also costs time
PROOF = Hurdle(0.02, 3)  # for one that may do harm


@dataclass(frozen=True)
class Step:
    """`divergence` is from the float model on the held-back samples, with this step taken."""

    name: str
    kept: bool
    divergence: float | None


def steps_for(effort: str, chooses_ranges: bool, has_gates: bool = False) -> dict[str, Changes]:
    """A range that is not chosen by effect would not fit its tensor once that is equalised."""
    if effort == "fast":
        return {}
    ranges = BY_EFFECT | (GATES if has_gates else {}) if chooses_ranges else {}
    # Weights come last: their gain shows only once the activations' noise is down.
    return ranges | FEEDBACK | (THOROUGH if effort == "best" else {})


def with_every_step(steps: Mapping[str, Changes]) -> Recipe:
    return replace(Recipe(), **_all_of(steps))


def _all_of(steps: Mapping[str, Changes]) -> Changes:
    return {key: value for step in steps.values() for key, value in step.items()}


class Search:
    """Holds the best plan so far. `errors` gives a plan's loss on each held-back sample."""

    def __init__(
        self, name: str, plan_for: Callable[[Recipe], Plan], errors: Callable[[Plan], np.ndarray]
    ) -> None:
        self._plan_for, self._errors_of = plan_for, errors
        self.recipe, self.best = Recipe(), plan_for(Recipe())
        self._roots = np.sqrt(errors(self.best))
        self.steps = [Step(name, True, self.divergence)]

    @property
    def divergence(self) -> float:
        """By the mean of the roots, which a few hard samples sway far less than a plain mean."""
        return float(self._roots.mean() ** 2)

    def offer(self, name: str, candidate: Plan, hurdle: Hurdle = NO_HARM) -> bool:
        roots = np.sqrt(self._errors_of(candidate))
        gains = self._roots - roots
        chance = gains.std() / math.sqrt(len(gains))
        needed = hurdle.standard_errors * chance + hurdle.share * roots.mean()
        helps = bool(gains.mean() > needed) or (hurdle is NO_HARM and not gains.any())
        self.steps.append(Step(name, helps, float(roots.mean() ** 2)))
        if helps:
            self.best, self._roots = candidate, roots
        return helps

    def take(self, name: str, changes: Changes, hurdle: Hurdle = NO_HARM) -> bool:
        recipe = replace(self.recipe, **changes)
        if helps := self.offer(name, self._plan_for(recipe), hurdle):
            self.recipe = recipe
        return helps

    def take_together(self, steps: Mapping[str, Changes]) -> None:
        """A step may help only together with a later one, as equalisation with error feedback."""
        changes = _all_of(steps)
        *earlier, _ = (step for step in self.steps if step.name in steps or step.name == WIDEN)
        dropped = _all_of(
            {step.name: steps.get(step.name, {}) for step in earlier if not step.kept}
        )
        if replace(self.recipe, **dropped) != self.recipe and self.take(TOGETHER, changes):
            self.steps = [replace(s, kept=s.kept or s.name in steps) for s in self.steps]
