"""Places the buffers in one block of memory. Those that are never alive together may overlap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .listing import Buffer, Listing

ALIGNMENT = 4


class Arena(NamedTuple):
    offsets: Mapping[Buffer, int]
    bytes: int


def plan_arena(listing: Listing) -> Arena:
    """The smallest of a few first-fit layouts."""
    lives = _lifetimes(listing)
    load = [0] * len(listing.calls)
    for buffer, life in lives.items():
        for step in life:
            load[step] += buffer.bytes
    orders = (
        lambda buffer: -buffer.bytes,
        lambda buffer: -buffer.bytes * len(lives[buffer]),
        lambda buffer: (-max(load[step] for step in lives[buffer]), -buffer.bytes),
        lambda buffer: lives[buffer].start,
    )
    layouts = (_first_fit(sorted(lives, key=order), lives) for order in orders)
    return min(layouts, key=lambda arena: arena.bytes)


def _lifetimes(listing: Listing) -> dict[Buffer, range]:
    callers = {port.buffer for port in (*listing.floats.inputs, *listing.floats.outputs)}
    lives: dict[Buffer, range] = {}
    for step, call in enumerate(listing.calls):
        for buffer in call.buffers:
            if buffer.constant is None and buffer not in callers:
                lives[buffer] = range(lives[buffer].start if buffer in lives else step, step + 1)
    return lives


def _first_fit(buffers: Iterable[Buffer], lives: Mapping[Buffer, range]) -> Arena:
    places: dict[Buffer, tuple[int, int]] = {}
    taken_at: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in buffers:
        life, size, offset = lives[buffer], buffer.bytes + -buffer.bytes % ALIGNMENT, 0
        for start, end in sorted({place for step in life for place in taken_at[step]}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        places[buffer] = offset, offset + size
        for step in life:
            taken_at[step].append(places[buffer])
    offsets = {buffer: start for buffer, (start, _) in places.items()}
    return Arena(offsets, max(end for _, end in places.values()))
