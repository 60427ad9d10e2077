"""A float model and the samples that it is given, to be run in part and under other scalings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ....datasets import Sample
from ....runtime import FloatExecutor
from ....runtime.graph.nodes import name_of
from .scalings import Scaling

_MOST_VALUES = 32 * 3 * 224 * 224  # of input for one measurement, so large images cost no more

Feed = tuple[Sample, np.ndarray]  # the array stands in for the sample's examined input
Run = Callable[[Sample, np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Subject:
    model: ir.Model
    input: str  # the name of the one that is examined
    channel_axis: int
    samples: Sequence[Sample]
    scaling: Scaling | None  # None for arrays that are not recognisably images
    alternatives: Sequence[Scaling]
    threads: int

    def probe(self, values: Sequence[ir.Value]) -> Run:
        """Computes `values`. Only the weights that they depend on are handed to onnxruntime."""
        graph, name = self.model.graph, self.input
        part = ir.Model(
            ir.convenience.extract(graph, graph.inputs, values),
            ir_version=max(self.model.ir_version, 4),  # from 4 on, weights need not be inputs
            functions=list(self.model.functions.values()),
        )
        executor = FloatExecutor(part, self.threads, list(map(name_of, values)))
        return lambda sample, array: list(executor.run({**sample.inputs, name: array}).values())

    def feeds(self, most: int, scaling: Scaling | None = None) -> list[Feed]:
        """Some of the samples, each with its input as it is or as `scaling` would make it."""
        name = self.input
        affordable = _MOST_VALUES // max(sample.inputs[name].size for sample in self.samples)
        count = min(most, max(affordable, 2), len(self.samples))
        chosen = [self.samples[index * len(self.samples) // count] for index in range(count)]
        feeds = [(sample, sample.inputs[name]) for sample in chosen]
        if scaling is None or self.scaling is None:
            return feeds
        return [(s, self.scaling.redone(array, scaling, self.channel_axis)) for s, array in feeds]

    def plain(self, feed: Feed, colour: np.ndarray) -> Feed:
        """The same feed, with one value per channel in place of its picture."""
        array = np.empty_like(feed[1])
        np.moveaxis(array, self.channel_axis, -1)[...] = colour
        return feed[0], array
