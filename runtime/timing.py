"""Times each layer of a session."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from . import _native
from .native_runner import LayerTime
from .session import Session


class LayerTimes(NamedTuple):
    layers: list[LayerTime]  # a segment in onnxruntime counts as one, named after its outputs
    roofline: float  # multiply-adds a second of one core's direct convolution, at its best


def time_layers(session: Session, inputs: Mapping[str, np.ndarray], seconds: float) -> LayerTimes:
    """Each layer's best time over whole runs, so it meets the caches as it really does."""
    deadline = time.perf_counter() + seconds
    best = session._time_layers(inputs)
    roofline = _native.measure_roofline(session.isa)
    while time.perf_counter() < deadline:
        pairs = zip(best, session._time_layers(inputs), strict=True)
        best = [min(pair, key=lambda layer: layer.seconds) for pair in pairs]
    return LayerTimes(best, max(roofline, _native.measure_roofline(session.isa)))
