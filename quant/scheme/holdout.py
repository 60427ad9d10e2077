"""Sets samples aside from a stream: some to score plans on, and some for correcting drift."""

from collections.abc import Callable, Iterable, Iterator

from ...datasets import Sample
from ...datasets.shelf import shelved

EVERY = 6
MOST_HELD_BACK = 32
FEWEST_SAMPLES = 24  # with fewer, none is held back: calibration needs them all


class Holdout:
    """Both lists are bounded, and spread evenly over the stream if `count` is known."""

    def __init__(self, count: int | None, to_rerun: int) -> None:
        self.held_back: list[Sample] = []
        self.rerun: list[Sample] = []
        if count is None:
            self._held_places = {FEWEST_SAMPLES - 1 + EVERY * n for n in range(MOST_HELD_BACK)}
            self._rerun_places = set(range(to_rerun))
        else:
            held = min(count // EVERY, MOST_HELD_BACK) if count >= FEWEST_SAMPLES else 0
            self._held_places = {(2 * n + 1) * count // (2 * held) for n in range(held)}
            self._rerun_places = {n * (count - held) // to_rerun for n in range(to_rerun)}

    def to_fit(
        self, samples: Iterable[Sample], note: Callable[[Sample, bool], None] | None = None
    ) -> Iterator[Sample]:
        """`note` is told of every sample, and whether it is held back."""
        for place, sample in enumerate(samples):
            if note is not None:
                note(sample, place in self._held_places)
            if place in self._held_places:
                self.held_back.append(shelved(sample))
                continue
            if place - len(self.held_back) in self._rerun_places:
                self.rerun.append(shelved(sample))
            yield sample
