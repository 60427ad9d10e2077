"""Bounds the memory of the samples that are worked on at once, however many threads there are."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from ..runtime.graph.shapes import shape_of, with_fresh_shapes

T = TypeVar("T")

BYTES_AT_ONCE = 768 * 2**20
BYTES_KEPT = 128 * 2**20  # by each list of inputs or outputs that only saves time or adds evidence
_WORKING_COPIES = 2  # gradients, and onnxruntime's own layout
_USUAL_GROWTH = 100  # from the inputs to all tensors, where shapes cannot be inferred


def first_few(
    items: Iterable[T], most: int, arrays: Callable[[T], Iterable[np.ndarray]]
) -> list[T]:
    """Up to `most`, but only as many as may be kept, and at least one."""
    found, held = [], 0
    for item in itertools.islice(items, most):
        found.append(item)
        held += (size := sum(array.nbytes for array in arrays(item)))
        if held + size > BYTES_KEPT:
            break
    return found


class MemoryBudget:
    """For passes that hold all of a sample's tensors. One sample is always let in."""

    def __init__(self, model: ir.Model, first: Sample) -> None:
        shapes = {name: array.shape for name, array in first.inputs.items()}
        values = [v for node in with_fresh_shapes(model, shapes).graph for v in node.outputs]
        known = [s for s in map(shape_of, values) if s is not None and None not in s]
        sizes = [math.prod(size or 0 for size in shape) for shape in known]
        own = max(first.input_bytes, 1)
        is_known = 2 * len(sizes) > len(values)
        growth = 4 * sum(sizes) * len(values) / len(sizes) / own if is_known else _USUAL_GROWTH
        self._growth, self._held, self._changed = _WORKING_COPIES * growth, 0, threading.Condition()
        self.at_once = max(int(BYTES_AT_ONCE / max(self._growth * own, 1)), 1)  # such samples

    @property
    def is_tight(self) -> bool:
        """Whether memory should be given back after each sample, at some cost in time."""
        return self.at_once == 1

    @contextmanager
    def room_for(self, sample: Sample) -> Iterator[None]:
        needed = int(self._growth * sample.input_bytes)
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + needed <= BYTES_AT_ONCE)
            self._held += needed
        try:
            yield
        finally:
            with self._changed:
                self._held -= needed
                self._changed.notify_all()
