"""Starts from the fast plan and keeps each further step that brings the model closer to float."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tqdm import tqdm

from .plan import Plan, Recipe

Changes = Mapping[str, bool | float]

FEEDBACK: dict[str, Changes] = {"error-feedback rounding": {"feedback": True}}
BY_EFFECT: dict[str, Changes] = {
    "ranges by effect": {"ranges_by_effect": True},
    "equalisation": {"ranges_by_effect": True, "equalise": True},
}
THOROUGH: dict[str, Changes] = {"wider search of weight scales": {"feedback": True, "search": 16}}
DRIFT = "biases fitted in order"


@dataclass(frozen=True)
class Step:
    """`divergence` is from the float model on the held-back samples, with this step taken."""

    name: str
    kept: bool
    divergence: float | None


def steps_for(effort: str, ranges: str | None) -> dict[str, Changes]:
    if effort == "fast":
        return {}
    # A range chosen from a tensor's own values would not fit it once equalised.
    return FEEDBACK | (BY_EFFECT if ranges is None else {}) | (THOROUGH if effort == "best" else {})


def with_every_step(steps: Mapping[str, Changes]) -> Recipe:
    return replace(
        Recipe(), **{key: value for step in steps.values() for key, value in step.items()}
    )


def search(
    base: str,
    steps: Mapping[str, Changes],
    plan_for: Callable[[Recipe], Plan],
    correct_drift: Callable[[Plan], Plan] | None,
    divergence: Callable[[Plan], float] | None,
    progress: bool,
) -> tuple[Plan, list[Step]]:
    """With nothing to measure `divergence` on, every step is taken."""
    names = [*steps, DRIFT] if correct_drift else [*steps]
    if divergence is None:
        plan = plan_for(with_every_step(steps))
        taken = [Step(name, True, None) for name in (base, *names)]
        return correct_drift(plan) if correct_drift else plan, taken
    recipe, plan = Recipe(), plan_for(Recipe())
    lowest = divergence(plan)
    taken = [Step(base, True, lowest)]
    for name in tqdm(names, "trying steps", leave=False, disable=not progress):
        tried = replace(recipe, **steps.get(name, {}))
        candidate = correct_drift(plan) if correct_drift and name == DRIFT else plan_for(tried)
        measured = divergence(candidate)
        taken.append(Step(name, measured < lowest, measured))
        if measured < lowest:
            recipe, plan, lowest = tried, candidate, measured
    return plan, taken
