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
