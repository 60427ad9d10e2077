"""Compares a detector's raw scores apart from its boxes, whose large values would hide them."""

import numpy as np

from ....calib.losses import Detections
from ....datasets import Sample
from ..scores import FidelityTally
from ..sides import Arrays


class DetectionTallies:
    """Nearly all rows are background, so a box counts as much as the float model believes in it."""

    def __init__(self, layout: Detections) -> None:
        self.layout = layout
        is_split = len(layout.names) > 1  # such outputs are often called "scores" and "boxes"
        names = (
            f"object {x}" if is_split else f"{layout.names[0]}, {x}" for x in ("scores", "boxes")
        )
        self.scores, self.boxes = (FidelityTally(name, "", None) for name in names)

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        if any(wanted[name].shape != got[name].shape for name in self.layout.names):
            return
        sides = (sample.rows_of(self._table(outputs)) for outputs in (wanted, got))
        for (_, exact), (_, rounded) in zip(*sides, strict=True):
            scores = self._scores(exact)
            self.scores.add(scores, self._scores(rounded))
            belief = scores.max(axis=-1, keepdims=True)
            self.boxes.add(belief * exact[..., :4], belief * rounded[..., :4])

    def _table(self, outputs: Arrays) -> np.ndarray:
        parts = [np.moveaxis(outputs[name], self.layout.axis, -1) for name in self.layout.names]
        return np.concatenate(parts, axis=-1)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        scores = rows[..., list(self.layout.scores)]
        return scores[..., :1] * scores[..., 1:] if self.layout.has_objectness else scores
