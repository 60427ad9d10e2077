"""Gives one grid to tensors that would otherwise be rounded twice."""

import numpy as np

from ..graph import is_op, sole_consumer
from .equalise import Factors, Grids
from .partition import Partition


def share_concat_grids(parts: Partition, grids: Grids, factors: Factors) -> None:
    """A tensor that is only concatenated is rounded straight to the result's grid."""
    for name, site in reversed(parts.sites.items()):
        reader = sole_consumer(site.value)
        if reader is None or not is_op(reader, "Concat") or reader not in parts.integer:
            continue
        grid = grids[parts.site_of[parts.result_of(reader)]]
        top = grid.high * np.max(factors.get(site.value, 1))
        clamps = grid.zero_point == 0 and top <= site.ceiling * (1 + 1e-6)
        if clamps or site.value.producer() not in parts.absorbed:
            grids[name] = grid
