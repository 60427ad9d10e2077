"""An encoding as the limits of a FakeQuantize."""

import numpy as np

from ....runtime.graph.encoding import UINT8, Encoding, code_range
from ....runtime.graph.qdq import UINT16

# By how many steps zero may miss a level. Limits that were stored in f16 miss by more, and such
# a FakeQuantize is spelled out in float.
_OFF_LEVEL = 0.01


def limits_of(encoding: Encoding, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The real values of the lowest and the highest code, shaped to go with a tensor."""
    scale, zero_point = encoding.broadcast(rank)
    low, high = (end - zero_point.astype(np.float32) for end in code_range(encoding.dtype))
    return np.asarray(low * scale), np.asarray(high * scale)


def scale_between(
    low: np.ndarray, high: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The scales and unsigned zero points that give these limits, if zero is one of the levels."""
    dtype = UINT8 if levels <= 256 else UINT16
    with np.errstate(all="ignore"):
        scale = ((high.astype(np.float64) - low) / (levels - 1)).astype(np.float32)
        zero = -low.astype(np.float64) / scale
        nearest = np.clip(np.rint(zero), *code_range(dtype))
        fits = (scale > 0) & np.isfinite(scale) & (abs(zero - nearest) <= _OFF_LEVEL)
    return (scale, nearest.astype(dtype)) if np.all(fits) else None
