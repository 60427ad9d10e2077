"""Holds some calibration samples back from the fit, to judge it by."""

from collections.abc import Iterable, Iterator

from ...datasets import Sample

EVERY = 6
MOST = 32
FEWEST_SAMPLES = 24  # below this, each is worth more in the fit than four would be as judges


def split(
    samples: Iterable[Sample], count: int | None, held_back: list[Sample]
) -> Iterator[Sample]:
    """The samples to fit. The others, spread evenly if `count` is known, go to `held_back`."""
    wanted = 0 if count is None or count < FEWEST_SAMPLES else min(count // EVERY, MOST)
    places = {(2 * number + 1) * (count or 0) // (2 * wanted) for number in range(wanted)}
    if count is None:
        places = set(range(FEWEST_SAMPLES - 1, FEWEST_SAMPLES - 1 + EVERY * MOST, EVERY))
    for place, sample in enumerate(samples):
        if place in places:
            held_back.append(sample)
        else:
            yield sample
