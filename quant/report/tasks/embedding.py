"""How far embeddings turn in INT8, and whether they keep their nearest neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....datasets import Sample
from ..sides import Arrays
from .score import RUINED_PERCENT, Drop, Figure, Names, TaskScore, TaskTally

_MOST_KEPT, _MOST_NEIGHBOURS, _FEWEST_KEPT = 2000, 10, 3
_RUINED_COSINE, _CLOSE_COSINE, _ENOUGH_NEIGHBOURS = 0.9, 0.98, 2


@dataclass(frozen=True, kw_only=True)
class EmbeddingScore(TaskScore):
    """`neighbour_recall` is the percentage of each sample's nearest `neighbours` that stay so."""

    output: str
    cosine: float
    lowest_cosine: float
    neighbour_recall: float | None
    neighbours: int

    def verdict(self) -> Iterator[str]:
        yield (
            f"INT8's embeddings have a cosine of {self.cosine:.4f} with the float model's, and "
            f"{self.lowest_cosine:.4f} at worst."
        )
        if self.neighbour_recall is not None:
            yield f"They keep {self.neighbour_recall:.1f}% of their nearest neighbours."

    def figures(self) -> Iterator[Figure]:
        yield Figure("Cosine", f"{self.cosine:.4f}", f"lowest: {self.lowest_cosine:.4f}")
        if self.neighbour_recall is not None:
            note = f"recall of each sample's nearest {self.neighbours}"
            yield Figure("Neighbours", f"{self.neighbour_recall:.1f}%", note)

    def ruin(self) -> str | None:
        if self.cosine < _RUINED_COSINE:
            return f"its embeddings have a cosine of {self.cosine:.2f} with the float model's"
        recall = self.neighbour_recall
        if recall is not None and self.neighbours >= _ENOUGH_NEIGHBOURS and recall < RUINED_PERCENT:
            return f"its embeddings keep {recall:.0f}% of their nearest neighbours"
        return None

    @property
    def is_large_loss(self) -> bool:
        return self.cosine < _CLOSE_COSINE


class EmbeddingTally(TaskTally):
    def __init__(self, output: str) -> None:
        self.covers = (output,)
        self._cosines: list[float] = []
        self._kept: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        sides = (sample.rows_of(outputs[self.covers[0]]) for outputs in (wanted, got))
        for (member, exact), (_, rounded) in zip(*sides, strict=False):
            if exact.shape != rounded.shape or not exact.size:
                continue
            before, after = _direction(exact, member), _direction(rounded, member)
            is_same = np.array_equal(before, after)  # as two vectors of zeros are
            self._cosines.append(1 if is_same else min(float(before @ after), 1))
            is_like_first = not self._kept or len(before) == len(self._kept[0][0])
            if len(self._kept) < _MOST_KEPT and is_like_first:
                self._kept.append((before.astype(np.float32), after.astype(np.float32)))

    def drop(self) -> Drop | None:
        if (score := self.result({})) is None:
            return None
        if score.neighbour_recall is None:
            return Drop(100 * (1 - score.cosine), "points of cosine")
        step = 100 / (len(self._kept) * score.neighbours)
        return Drop(100 - score.neighbour_recall, "points of neighbour recall", step)

    def result(self, names: Names) -> EmbeddingScore | None:
        if not self._cosines:
            return None
        neighbours = min(max(len(self._kept) // 10, 1), _MOST_NEIGHBOURS)
        return EmbeddingScore(
            covers=self.covers,
            output=self.covers[0],
            cosine=float(np.mean(self._cosines)),
            lowest_cosine=min(self._cosines),
            neighbour_recall=self._recall(neighbours) if len(self._kept) >= _FEWEST_KEPT else None,
            neighbours=neighbours,
        )

    def _recall(self, neighbours: int) -> float:
        def nearest(vectors: np.ndarray) -> np.ndarray:
            likeness = vectors @ vectors.T
            np.fill_diagonal(likeness, -np.inf)
            return np.argsort(-likeness, axis=1, kind="stable")[:, :neighbours]

        before, after = (nearest(np.array(s, np.float64)) for s in zip(*self._kept, strict=True))
        return 100 * float((before[:, :, None] == after[:, None]).any(axis=2).mean())


def _direction(output: np.ndarray, sample: Sample) -> np.ndarray:
    """Of length 1. A vector for each token becomes their mean, without those that are masked."""
    vector = output.astype(np.float64)
    if output.ndim == 3 and output.shape[2] > 1:
        masks = (x for name, x in sample.inputs.items() if "mask" in name.lower())
        mask = next((x for x in masks if x.shape == output.shape[:2]), np.ones(output.shape[:2]))
        vector = (vector * (mask != 0)[..., None]).sum(axis=1)
    return vector.ravel() / (np.linalg.norm(vector) or 1)
