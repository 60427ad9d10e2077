"""Starts from the fast plan and keeps each further step that brings the model closer to float."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from .plan import Plan, Recipe

Changes = Mapping[str, bool | float]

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
_PROOF, _LEAST_GAIN = 3, 0.02  # standard errors, and a share of the RMS error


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
    changes = {key: value for step in steps.values() for key, value in step.items()}
    return replace(Recipe(), **changes)


class Search:
    """Holds the best plan so far. `errors` gives a plan's loss on each held-back sample."""

    def __init__(self, name: str, plan: Plan, errors: Callable[[Plan], np.ndarray]) -> None:
        self.best, self._errors_of = plan, errors
        self._roots = np.sqrt(errors(plan))
        self.steps = [Step(name, True, self.divergence)]

    @property
    def divergence(self) -> float:
        """By the mean of the roots, which a few hard samples sway far less than a plain mean."""
        return float(self._roots.mean() ** 2)

    def offer(self, name: str, candidate: Plan, must_prove: bool = False) -> bool:
        """A step is expected to help, from many more samples than these, so it is dropped only if
        it does worse than chance explains. One that `must_prove` has to do clearly better."""
        roots = np.sqrt(self._errors_of(candidate))
        gains = self._roots - roots
        chance = gains.std() / math.sqrt(len(gains))
        needed = _PROOF * chance + _LEAST_GAIN * roots.mean() if must_prove else -chance
        helps = bool(gains.mean() > needed)
        self.steps.append(Step(name, helps, float(roots.mean() ** 2)))
        if helps:
            self.best, self._roots = candidate, roots
        return helps

    def try_steps(
        self, steps: Mapping[str, Changes], plan_for: Callable[[Recipe], Plan], progress: bool
    ) -> None:
        usual = {name: changes for name, changes in steps.items() if name not in THOROUGH}
        recipe = tried = Recipe()
        for name in tqdm(usual, "trying steps", leave=False, disable=None if progress else True):
            tried = replace(recipe, **usual[name])
            recipe = tried if self.offer(name, plan_for(tried)) else recipe
        # A step may help only together with a later one, as equalisation with error feedback.
        if tried != (everything := with_every_step(usual)) and self.offer(
            TOGETHER, plan_for(everything)
        ):
            recipe, self.steps = everything, [replace(step, kept=True) for step in self.steps]
        for name in steps.keys() - usual.keys():
            self.offer(name, plan_for(replace(recipe, **steps[name])), must_prove=True)
