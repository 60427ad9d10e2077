"""Finds few repairs that meet a budget, in a number of trials that grows as their logarithm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .ranking import Edit, Repair

_MOST_SPARED = 6  # how many of the chosen repairs `_pruned` tries to leave out
_MOST_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Outcome:
    """`looks` is how many models were scored on the unseen samples."""

    edits: Repair
    met: bool
    searched_drop: float
    unseen_drop: float
    trials: int
    looks: int


def search_repairs(
    ranked: Sequence[Repair],
    budget: float,
    on_searched: Callable[[Repair], float],
    on_unseen: Callable[[Repair], float],
) -> Outcome:
    """Each function gives the drop with some edits made. The unseen samples choose none of them:
    they can only refuse a model, upon which the next repairs in the ranking are added."""
    searched: dict[Repair, float] = {}
    unseen: dict[Repair, float] = {}

    def passes(repairs: Sequence[Repair]) -> bool:
        edits = _joined(repairs)
        if edits not in searched:
            searched[edits] = on_searched(edits)
        return searched[edits] <= budget

    def outcome(edits: Repair) -> Outcome:
        if edits not in unseen:
            unseen[edits] = on_unseen(edits)
        met = max(searched[edits], unseen[edits]) <= budget
        return Outcome(edits, met, searched[edits], unseen[edits], len(searched), len(unseen))

    fewest = 0
    while len(unseen) < _MOST_CONFIRMATIONS:
        count = _shortest(ranked, fewest, passes)
        if count is None:
            break
        was_refused = unseen.keys() - {_joined([])}
        chosen = ranked[:count] if was_refused else _pruned(ranked[:count], passes)
        if (found := outcome(_joined(chosen))).met:
            return found
        if count == len(ranked) and len(chosen) == count:
            break
        fewest = min(max(2 * count, 1), len(ranked))

    outcome(min(searched, key=lambda edits: (searched[edits], len(edits))))
    return outcome(min(unseen, key=lambda n: (max(searched[n], unseen[n]), len(n))))


def _shortest(
    ranked: Sequence[Repair], fewest: int, passes: Callable[[Sequence[Repair]], bool]
) -> int | None:
    """How many of the first repairs pass, by doubling and then halving. None if all do not."""
    failed, count = fewest - 1, fewest
    while not passes(ranked[:count]):
        if count == len(ranked):
            return None
        failed, count = count, min(max(2 * count, 1), len(ranked))
    while count - failed > 1:
        middle = (failed + count) // 2
        failed, count = (failed, middle) if passes(ranked[:middle]) else (middle, count)
    return count


def _pruned(repairs: Sequence[Repair], passes: Callable[[Sequence[Repair]], bool]) -> list[Repair]:
    """Drops repairs that the budget does not need. The last stays: the others failed without it."""
    if len(repairs) > 2 and passes(repairs[-1:]):
        return list(repairs[-1:])
    chosen = list(repairs)
    for repair in reversed(repairs[:-1][-_MOST_SPARED:]):
        without = [other for other in chosen if other != repair]
        chosen = without if passes(without) else chosen
    return chosen


def _joined(repairs: Sequence[Repair]) -> Repair:
    return frozenset[Edit]().union(*repairs)
