"""The bound that keeps `vpmaddubsw` exact: 255 * 128 fits in int16.

Of two weights that are neighbours in (kernel position, input channel) order, the positive ones
may sum to 128 and the negative ones to -128. With an even number of input channels only every
other neighbour is a pair. With an odd number, runtimes pad in different ways, so all are.
"""

import math

import numpy as np

PAIR_LIMIT = 128
WEIGHT_LIMIT = 127


def pairs(filter_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The two columns of each pair, in rows flattened from [input channel, *kernel]."""
    inputs, taps = filter_shape[0], math.prod(filter_shape[1:])
    packed = np.arange(inputs * taps).reshape(inputs, taps).T.ravel()
    stride = 1 if inputs % 2 else 2
    return packed[:-1:stride], packed[1::stride]


def widest_pair(filters: np.ndarray) -> np.ndarray:
    """Per filter of [group, output, input, *kernel], the largest weight or sum of a pair."""
    packed = np.moveaxis(filters, 2, -1).reshape(*filters.shape[:2], -1)
    stride = 1 if filters.shape[2] % 2 else 2
    sums = packed[..., :-1:stride] + packed[..., 1::stride]
    return np.maximum(np.abs(packed).max(axis=2), np.abs(sums).max(axis=2, initial=0))
