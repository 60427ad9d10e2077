"""Chooses the samples that `quantize` scores on, and those that a repair searches on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...datasets import DataError, Sample
from ...datasets.dataset import Dataset, Listed
from ...datasets.shelf import shelved
from ..inputs.defaults import SPARE_LIMIT
from ..report.probes import Probes, fingerprints
from ..report.scorer import Pool
from ..scheme.holdout import FEWEST_SAMPLES

_CHECKED = 16  # calibration samples that the report's checks look at
_MOST_SEARCHED = 1000


class Pools:
    """With `reread`, every pool can be read again, at the price of holding a stream in memory."""

    def __init__(
        self, offered: Dataset, evaluation: Dataset | None, limit: int, reread: bool
    ) -> None:
        self.offered, self.evaluation, self._reread = offered, evaluation, reread
        self.calibration, spare = offered.take(limit)
        self.probes, self.fingerprints = Probes(_CHECKED), set[bytes]()  # of calibration samples
        self._spare = spare and spare.take(_MOST_SEARCHED if reread else SPARE_LIMIT)[0]
        self._streamed: list[Sample] = []
        if reread:
            self._check_enough(evaluation.count if evaluation else None, 2)
            if evaluation is None and spare is None:
                self._check_enough(self.calibration.count, FEWEST_SAMPLES)

    def to_calibrate(self) -> Iterator[Sample]:
        for sample in self.calibration:
            self.probes.add(sample)
            self.fingerprints.update(fingerprints(sample))
            if self._reread and self.evaluation is None and self.calibration.count is None:
                self._streamed.append(shelved(sample))
            yield sample
        if not self.probes.samples:
            raise DataError(
                f"none of the images chosen from {self.calibration.name} can be read "
                f"({self.calibration.warnings[-1]}). Remove the damaged ones, or raise --limit."
            )

    def to_score(self, held_back: Sequence[Sample]) -> Iterator[tuple[str, Pool]]:
        """The pools that were not fitted to, the best first, each under its name in the report."""
        if dataset := self.evaluation or self._spare:
            pool = Pool.of(dataset)
            if self._reread and pool.count is None:
                samples = list(map(shelved, dataset))
                pool = Pool(samples, len(samples), pool.are_images)
            yield "eval" if self.evaluation else "beyond limit", pool
        on = "held back" if held_back else "nothing"
        yield on, Pool(held_back, len(held_back), self.offered.holds_images)

    def to_repair(self, scored: Pool) -> tuple[Pool, Pool]:
        """Samples to search on, and others to confirm on."""
        self._check_enough(scored.count, 2 if self.evaluation else 1)
        if self.evaluation:
            return _split(scored)
        fitted = self._streamed or replace(self.calibration)  # a copy, to count its own reads
        unseen = {s.name for s in scored.samples} if isinstance(scored.samples, list) else set()
        return replace(scored, samples=_Without(fitted, unseen), count=None), scored

    def _check_enough(self, count: int | None, fewest: int) -> None:
        if count is not None and count < fewest:
            raise DataError(
                "--max-drop has too few samples to confirm a repair on. Pass more with --eval, or "
                f"at least {FEWEST_SAMPLES * self.calibration.batch} with --calib."
            )


class _Without:
    def __init__(self, samples: Iterable[Sample], names: set[str]) -> None:
        self._samples, self._names = samples, names

    def __iter__(self) -> Iterator[Sample]:
        return (sample for sample in self._samples if sample.name not in self._names)


def _split(pool: Pool) -> tuple[Pool, Pool]:
    """Every second sample, or fewer of a large pool, and the rest: both span all the classes."""
    whole = pool.samples
    entries = whole.items if isinstance(whole, Listed) else list(whole)
    stride = max(2, -(-len(entries) // _MOST_SEARCHED))
    parts = entries[::stride], [entry for place, entry in enumerate(entries) if place % stride]
    first, second = (
        Pool.of(replace(whole, items=part))
        if isinstance(whole, Listed)
        else Pool(part, len(part), pool.are_images)  # pyright: ignore[reportArgumentType]
        for part in parts
    )
    return first, second
