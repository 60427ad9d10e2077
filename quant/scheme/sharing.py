"""Finds layers with the same weights, as in a Siamese network or a detector's shared head."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ...runtime.graph.layers import Weights, stores_inputs_first


def sharing_weights(layers: Iterable[ir.Node]) -> list[list[ir.Node]]:
    """Each group of two or more. They go by value, since folding a BatchNorm makes copies."""
    groups: dict[tuple, list[ir.Node]] = defaultdict(list)
    filters = {layer: weights.filters for layer in layers if (weights := Weights.of(layer))}
    for layer, array in filters.items():
        checksum = zlib.crc32(array.flat[:: max(array.size // 64, 1)].tobytes())
        groups[layer.op_type, stores_inputs_first(layer), array.shape, checksum].append(layer)
    equal = (
        [n for n in g if np.array_equal(filters[n], filters[g[0]])]
        for g in groups.values()
        if g[1:]
    )
    return [group for group in equal if group[1:]]
