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
TOGETHER = "all of these together"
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
    # Weights come last: their gain shows only once the activations' noise is down.
    return (BY_EFFECT if ranges is None else {}) | FEEDBACK | (THOROUGH if effort == "best" else {})


def with_every_step(steps: Mapping[str, Changes]) -> Recipe:
    changes = {key: value for step in steps.values() for key, value in step.items()}
    return replace(Recipe(), **changes)


def search(
    base: str,
    steps: Mapping[str, Changes],
    plan_for: Callable[[Recipe], Plan],
    correct_drift: Callable[[Plan], Plan] | None,
    divergence: Callable[[Plan], float] | None,
    progress: bool,
) -> tuple[Plan, list[Step]]:
    """Without `divergence`, all of `steps` are taken unchecked. Drift correction is then skipped,
    because it can make a deep network several times worse."""
    everything = with_every_step(steps)
    if divergence is None:
        return plan_for(everything), [Step(name, True, None) for name in (base, *steps)]

    recipe, best = Recipe(), plan_for(Recipe())
    lowest = divergence(best)
    taken = [Step(base, True, lowest)]

    def helps(name: str, candidate: Plan) -> bool:
        nonlocal best, lowest
        measured = divergence(candidate)
        taken.append(Step(name, measured < lowest, measured))
        if measured < lowest:
            best, lowest = candidate, measured
        return taken[-1].kept

    tried = recipe
    for name in tqdm(steps, "trying steps", leave=False, disable=None if progress else True):
        tried = replace(recipe, **steps[name])
        recipe = tried if helps(name, plan_for(tried)) else recipe
    # A step may help only together with a later one, as equalisation with error feedback.
    if tried != everything and helps(TOGETHER, plan_for(everything)):
        taken = [replace(step, kept=True) for step in taken]
    if correct_drift:
        helps(DRIFT, correct_drift(best))
    return best, taken
