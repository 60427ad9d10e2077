"""The 256 values that a uint8 tensor stands for."""

from typing import NamedTuple, Self

import numpy as np

TOP = 255
# Far from float32's ends, so that products and ratios of scales stay normal numbers.
SMALLEST_SCALE = 1e-15


class Grid(NamedTuple):
    """value = scale * (code - zero_point)."""

    scale: np.float32
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float, ceiling: float = np.inf) -> Self:
        """For low <= 0 <= high. Zero is always on the grid."""
        if high == low:  # never seen to move; any range serves
            high = min(1.0, ceiling)
        zero_point = round(-low / (high - low) * TOP)
        # An end that rounds onto zero is under half a step away. The others must be reached.
        reach = [-low / zero_point] if zero_point else []
        reach += [high / (TOP - zero_point)] if zero_point < TOP else []
        scale = min(max(reach), (high - low) / (TOP - 1))
        return cls(np.float32(max(scale, SMALLEST_SCALE)), zero_point)

    @property
    def high(self) -> float:
        return float(self.scale) * (TOP - self.zero_point)
