"""Turns any rearrangement into a few nested loops, so that no table of indices goes to flash."""

from collections.abc import Iterator, Sequence

import numpy as np

from .listing import Buffer, Calls

_DEPTH = 4  # of a nest in kernels/copy.c
Loop = tuple[int, int, int]  # its count, and its steps in the source and in the target


def rearranged(body: Calls, sources: Sequence[Buffer], numbers: np.ndarray) -> Buffer:
    """A buffer of the elements at the indices `numbers`, with `sources` laid end to end."""
    numbers, start = numbers.ravel(), 0
    for source in sources:
        if np.array_equal(numbers, np.arange(start, start := start + source.size)):
            return source
    return _copied(body, sources, numbers)


def duplicate(body: Calls, source: Buffer) -> Buffer:
    return _copied(body, [source], np.arange(source.size))


def _copied(body: Calls, sources: Sequence[Buffer], numbers: np.ndarray) -> Buffer:
    target, start = Buffer.of(sources[0].dtype, numbers.shape), 0
    width = np.arange(target.dtype.itemsize)
    for source in sources:
        places = np.flatnonzero((numbers >= start) & (numbers < start + source.size))
        if places.size:
            pairs = np.stack([numbers[places] - start, places], axis=1)
            nests = _nests((pairs[:, None] * len(width) + width[:, None]).reshape(-1, 2))
            body.add("copy", source, target, count=len(nests), nests=nests)
        start += source.size
    return target


def _nests(pairs: np.ndarray) -> np.ndarray:
    """Evenly spaced (source, target) pairs become a loop, evenly spaced equal loops an outer
    loop, and so on."""
    found: dict[tuple[Loop, ...], np.ndarray] = {(): pairs}
    for _ in range(_DEPTH):
        found = {
            (*inner, loop): starts
            for inner, places in found.items()
            for loop, starts in _loops(places)
        }
    rows = []
    for loops, starts in found.items():
        # The kernel is fastest with a long innermost loop.
        fields = np.ravel(sorted(loops, key=lambda loop: (loop[0] < 8, loop[1:] != (1, 1))))
        rows.append(np.hstack([starts, np.tile(fields, (len(starts), 1))]))
    return np.vstack(rows).astype(np.int32)


def _loops(places: np.ndarray) -> Iterator[tuple[Loop, np.ndarray]]:
    """Cuts the pairs into evenly spaced runs. Gives each kind of run with where those start."""
    steps = np.diff(places, axis=0, append=places[-1:])
    ends = np.append(np.flatnonzero((steps[1:] != steps[:-1]).any(axis=1)) + 1, len(places) - 1)
    following = ends[np.searchsorted(ends[:-1], np.arange(len(places)), side="right")] + 1
    starts = [0]
    while starts[-1] < len(places):
        starts.append(following.item(starts[-1]))
    runs = np.column_stack([np.diff(starts), steps[starts[:-1]]])
    order = np.lexsort(runs.T)
    runs, firsts = runs[order], places[starts[:-1]][order]
    edges = np.flatnonzero(np.diff(runs, axis=0).any(axis=1)) + 1
    for edge, group in zip([0, *edges], np.split(firsts, edges), strict=True):
        yield tuple(runs[edge].tolist()), group
