"""Gives 16 bits to the few activations that need them, or to all."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from ...runtime.graph.encoding import SMALLEST_SCALE, Encoding, code_range, step_count
from ...runtime.graph.operators import row_of
from ...runtime.graph.qdq import INT16, UINT16, is_wide
from .imposed import share_concat_encodings
from .partition import Partition
from .plan import Plan
from .work import model_time, widening_time

_TIME_ALLOWED = 0.1  # of the model's
_LEAST_SHARE = 0.03  # of the activations' cost, for one of them to be worth widening
_HEADROOM = 4  # of its 8 more bits, an activation spends two on values larger than those seen


def worth_widening(parts: Partition, costs: Mapping[str, float]) -> list[str]:
    """The activations that gain most for their time, as far as the time allows."""
    least, allowed = _LEAST_SHARE * sum(costs.values()), _TIME_ALLOWED * model_time(parts)
    times = {
        name: widening_time(parts, parts.sharing(name)) for name in costs if costs[name] > least
    }
    chosen = []
    for name in sorted(times, key=lambda name: times[name] / costs[name]):
        if times[name] <= allowed:
            allowed -= times[name]
            chosen.append(name)
    return chosen


def widened(plan: Plan, parts: Partition, names: Collection[str]) -> Plan:
    """The factors and the weights stay as they are."""
    encodings = dict(plan.encodings)
    for name in names:
        narrow, is_capped = encodings[name], parts.activations[name].ceiling < math.inf
        finer = step_count(UINT16) // step_count(narrow.dtype)
        scale = narrow.scale * (1 if is_capped else _HEADROOM) / finer
        encodings[name] = Encoding(max(scale, SMALLEST_SCALE), narrow.zero_point * finer, UINT16)
    return replace(plan, encodings=encodings)


def all_widened(plan: Plan, parts: Partition, exact: Collection[str]) -> Plan:
    """`plan` has min-max ranges and no factors. The `exact` activations lose nothing at 8 bits."""
    if not parts.profile.one_width:
        return widened(plan, parts, [name for name in plan.encodings if name not in exact])
    encodings = {}
    for name, narrow in plan.encodings.items():
        activation, magnitude = parts.activations[name], max(map(abs, narrow.range))
        maker = activation.value.producer()
        is_bounded = maker in parts.integer and row_of(maker).natural_encoding
        top = 1 if is_bounded else min(2 * magnitude, activation.ceiling)
        encodings[name] = Encoding(max(top / -code_range(INT16)[0], SMALLEST_SCALE), 0, INT16)
    share_concat_encodings(parts, encodings, {}, ())
    return replace(plan, encodings=encodings)


def wide_names(plan: Plan) -> list[str]:
    return [name for name, encoding in plan.encodings.items() if is_wide(encoding)]
