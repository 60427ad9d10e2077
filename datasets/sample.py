from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sample:
    """One run's worth of input: arrays by input name, ready to feed, batch axis included."""

    name: str
    inputs: dict[str, np.ndarray]
    label: int | None = None
