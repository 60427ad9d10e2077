"""Chooses every tensor's encoding by its cost at the model's output.

An Add whose operands' scales are whole multiples of its own has nothing to round. Along a residual
path that can halve the noise, so it is often worth a range that is not the best for each tensor.
"""

from collections.abc import Mapping

import numpy as np

from ...runtime.graph.nodes import is_op, name_of
from .partition import Partition
from .range_cost import STEPS_PER_OCTAVE, Offers, RangeChoice, RangeCost

_MULTIPLES = np.array([0, STEPS_PER_OCTAVE, 2 * STEPS_PER_OCTAVE])  # once, twice, four times

Sums = dict[str, list[str]]


def find_sums(parts: Partition, costs: Mapping[str, RangeCost]) -> Sums:
    """The result of each Add that could be exact, and its operands. They form a forest."""
    sums: Sums = {}
    taken: set[str] = set()
    for node in () if parts.profile.only_layer_inputs else parts.integer:
        operands = [parts.owner_of[value] for value in node.inputs if value in parts.owner_of]
        total = name_of(parts.result_of(node))
        if not is_op(node, "Add", "Sub") or len(set(operands) - taken) != 2:
            continue
        if all(name in costs and not costs[name].is_capped for name in (total, *operands)):
            sums[total] = operands
            taken.update(operands)
    return sums


def choose_widths(offers: Mapping[str, Offers], sums: Sums) -> dict[str, RangeChoice]:
    """The cheapest choices, by dynamic programming from operands to their sum and back."""
    lowest = {name: offer.clipping + offer.rounding for name, offer in offers.items()}
    exact_at: dict[str, np.ndarray] = {}

    def as_operand(name: str, widths: np.ndarray) -> np.ndarray:
        """[width of the sum, multiple]."""
        wanted = widths[:, None] + _MULTIPLES
        return np.interp(wanted, offers[name].widths, lowest[name], left=np.inf, right=np.inf)

    for total, operands in sums.items():
        offer = offers[total]
        apart = offer.rounding + sum(lowest[name].min() for name in operands)
        exact = sum(as_operand(name, offer.widths).min(axis=1) for name in operands)
        exact_at[total] = exact < apart
        lowest[total] = offer.clipping + np.minimum(exact, apart)

    picks = {name: int(cost.argmin()) for name, cost in lowest.items()}
    for total, operands in reversed(sums.items()):
        if exact_at[total][picks[total]]:
            width = offers[total].widths[picks[total], None]
            for name in operands:
                multiple = _MULTIPLES[as_operand(name, width).argmin()]
                picks[name] = int(width[0] + multiple - offers[name].widths[0])
    choices = {}
    for name, pick in picks.items():
        offer, is_exact = offers[name], name in exact_at and bool(exact_at[name][pick])
        cost = float(offer.clipping[pick] + offer.rounding[pick] * (not is_exact))
        choices[name] = RangeChoice(
            int(offer.widths[pick]), int(offer.zero_points[pick]), is_exact, cost
        )
    return choices
