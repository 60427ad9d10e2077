"""Scores each part of an output that is a Concat."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ...calib.outputs import joined_tensors
from ...datasets import Sample
from ...runtime.graph.nodes import attribute, name_of
from ...runtime.graph.walks import final_operator
from .scores import FidelityTally


class Branches:
    """Each part has its own tally, since a detector's large box values would hide its scores.

    `tensors` are the Concat's inputs, which the float run must give too. Other outputs have none.
    """

    def __init__(self, output: ir.Value) -> None:
        node, parts = output.producer(), joined_tensors(output)
        self.tensors = list(map(name_of, parts))
        self.tallies = [
            FidelityTally(f"{name_of(output)}, branch {name_of(part)}", final_operator(part), None)
            for part in parts
        ]
        self._output, self._axis = name_of(output), attribute(node, "axis", 0) if node else 0

    def add(self, floats: Mapping[str, np.ndarray], got: np.ndarray, sample: Sample) -> None:
        if not self.tensors or got.shape != floats[self._output].shape:
            return
        wanted = [floats[name] for name in self.tensors]
        ends = np.cumsum([part.shape[self._axis] for part in wanted])
        pieces = np.split(got, ends[:-1], self._axis)
        for tally, part, piece in zip(self.tallies, wanted, pieces, strict=True):
            for (_, a), (_, b) in zip(sample.rows_of(part), sample.rows_of(piece), strict=True):
                tally.add(a, b)
