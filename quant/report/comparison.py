"""Adds up how a quantized model's outputs differ from the float model's, sample by sample."""

from collections.abc import Container, Iterator

import numpy as np
import onnx_ir as ir

from ...calib.losses import Detections, Objective
from ...datasets import DataError, Sample
from ...runtime import ModelError
from ...runtime.graph.nodes import name_of
from ...runtime.graph.walks import final_operator
from .accuracy import AccuracyTally
from .answers import Answers
from .branches import Branches
from .dense import DenseViews
from .detections import DetectionTallies
from .metric import MetricFunction, MetricTally
from .pictures import Camera
from .probes import Probes, fingerprints
from .scores import Fidelity, output_tallies
from .sides import Arrays

_PROBES = 12  # each costs about five runs of the float model when layers are examined


class Comparison:
    """`classes` is how many the first output scores, if the model is a classifier."""

    def __init__(
        self,
        float_model: ir.Model,
        objective: Objective,
        classes: int | None,
        camera: Camera,
        metric: MetricFunction | None,
        calibrated_on: Container[bytes] | None,
    ) -> None:
        outputs = float_model.graph.outputs
        self.samples, self.objective, self.classes = 0, objective, classes
        self._calibrated_on = calibrated_on
        self.also_calibrated_on = None if calibrated_on is None else 0
        self.probes = Probes(_PROBES)
        self.accuracy, self.answers = AccuracyTally(), Answers(camera, final_operator(outputs[0]))
        self.dense = DenseViews(camera)
        self.metric = metric and MetricTally(metric)
        self._branches = {name_of(output): Branches(output) for output in outputs}
        self._tallies = output_tallies(float_model, classes)
        layouts = (loss for loss in objective.losses if isinstance(loss, Detections))
        self._detections = next(map(DetectionTallies, layouts), None)

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        self.samples += len(sample.members) or 1
        self.probes.add(sample)
        if self._calibrated_on is not None and self.also_calibrated_on is not None:
            self.also_calibrated_on += sum(f in self._calibrated_on for f in fingerprints(sample))
        if self.classes:
            self._check_classes(wanted[self._tallies[0].name], got[self._tallies[0].name])
        if self.metric:
            self.metric.add(sample, {name: wanted[name] for name in got}, got)
        if self._detections:
            self._detections.add(sample, wanted, got)
        for tally in self._tallies:
            self._branches[tally.name].add(wanted, got[tally.name], sample)
            rows = (sample.rows_of(side[tally.name]) for side in (wanted, got))
            for (member, wanted_row), (_, got_row) in zip(*rows, strict=False):
                tally.add(wanted_row, got_row)
                if self.classes and tally is self._tallies[0]:
                    self._check_label(member)
                    self.accuracy.add(member.label, wanted_row, got_row)
                    self.answers.add(member, wanted_row, got_row)
                else:
                    self.dense.add(member, tally.name, wanted_row, got_row)

    def fidelity(self) -> list[Fidelity]:
        """Each output, followed by its branches, and then a detector's scores and boxes."""
        return self._results(())

    def judged(self) -> list[Fidelity]:
        """Those that tell the loss. A detector's scores and boxes stand in for their outputs."""
        return self._results(self._detections.layout.names if self._detections else ())

    def _results(self, left_out: Container[str]) -> list[Fidelity]:
        wholes = (whole for whole in self._tallies if whole.name not in left_out)
        groups = [[whole, *self._branches[whole.name].tallies] for whole in wholes]
        if self._detections:
            groups.append([self._detections.scores, self._detections.boxes])
        return [tally.result() for group in groups for tally in group] if self.samples else []

    @property
    def unlike_shapes(self) -> int:
        return max(tally.unlike_shapes for tally in self._tallies)

    def warnings(self) -> Iterator[str]:
        for tally in self._tallies:
            if tally.unlike_shapes:
                yield (
                    f"output '{tally.name}' has another shape in INT8 than in float on "
                    f"{tally.unlike_shapes} samples, which its figures leave out."
                )

    def _check_classes(self, wanted: np.ndarray, got: np.ndarray) -> None:
        if wanted.size != got.size:
            raise ModelError(
                f"the float model gives {wanted.size} class scores, and the INT8 one {got.size}. "
                "Compare two forms of one model."
            )

    def _check_label(self, sample: Sample) -> None:
        if sample.label is not None and not 0 <= sample.label < (self.classes or 0):
            raise DataError(
                f"{sample.name} has the label {sample.label}, and the model has {self.classes} "
                "classes. Count labels from 0."
            )
