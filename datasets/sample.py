from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sample:
    """One run's worth of input: arrays by input name, ready to feed, batch axis included.

    For a model with a fixed batch above 1, `members` are the samples that were joined. A short
    batch is filled with repeats, which are not listed.
    """

    name: str
    inputs: dict[str, np.ndarray]
    label: int | None = None
    members: tuple["Sample", ...] = ()

    def rows_of(self, output: np.ndarray) -> list[tuple["Sample", np.ndarray]]:
        """Each member with its part of a model's output, or the sample with all of it."""
        batch = len(next(iter(self.inputs.values()))) if self.members else None
        if output.shape[:1] != (batch,):
            return [(self, output)]
        return [(member, output[row : row + 1]) for row, member in enumerate(self.members)]
