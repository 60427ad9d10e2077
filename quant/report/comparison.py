"""Adds up how a quantized model's outputs differ from the float model's, sample by sample."""

from collections.abc import Collection, Container, Iterator

import numpy as np
import onnx_ir as ir

from ...calib.losses import Detections, Objective
from ...datasets import DataError, Sample
from ...datasets.dataset import Dataset
from ...runtime import ModelError
from ...runtime.graph.nodes import name_of
from ...runtime.graph.walks import final_operator
from .branches import Branches
from .dense import DenseViews
from .metric import MetricFunction, MetricTally
from .pictures import Camera
from .probes import Probes, fingerprints
from .scores import Fidelity, output_tallies
from .sides import Arrays
from .tasks.answers import Answers
from .tasks.classification import AccuracyTally
from .tasks.raw_detections import DetectionTallies
from .tasks.score import Drop, TaskTally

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
        self._tallies = output_tallies(float_model, classes, objective.task != "detect")
        layouts = (loss for loss in objective.losses if isinstance(loss, Detections))
        self._detections = next(map(DetectionTallies, layouts), None)
        self.task_tally: TaskTally | None = None
        self._is_task_given, self._faults = False, list[str]()
        self._has_idle_labels = False

    def use(self, tally: TaskTally | str | None, is_task_given: bool) -> None:
        """Takes the task's own tally, or a warning of why there is none."""
        self._is_task_given = is_task_given
        if isinstance(tally, str):
            self._faults.append(tally)
        else:
            self.task_tally = tally

    def add(self, sample: Sample, wanted: Arrays, got: Arrays) -> None:
        self.samples += len(sample.members) or 1
        self.probes.add(sample)
        if self._calibrated_on is not None and self.also_calibrated_on is not None:
            self.also_calibrated_on += sum(f in self._calibrated_on for f in fingerprints(sample))
        if self.classes:
            self._check_classes(wanted[self._tallies[0].name], got[self._tallies[0].name])
        elif self.objective.task == "classify" and len(self._tallies) > 1:
            self._has_idle_labels |= any(s.label is not None for s in sample.members or [sample])
        if self.metric:
            self.metric.add(sample, {name: wanted[name] for name in got}, got)
        if self._detections:
            self._detections.add(sample, wanted, got)
        if self.task_tally:
            self.task_tally.add(sample, wanted, got)
        drawn = self.task_tally.draws if self.task_tally else ()
        for tally in self._tallies:
            self._branches[tally.name].add(wanted, got[tally.name], sample)
            rows = (sample.rows_of(side[tally.name]) for side in (wanted, got))
            for (member, wanted_row), (_, got_row) in zip(*rows, strict=False):
                tally.add(wanted_row, got_row)
                if self.classes and tally is self._tallies[0]:
                    self._check_label(member)
                    self.accuracy.add(member.label, wanted_row, got_row)
                    self.answers.add(member, wanted_row, got_row)
                elif tally.name not in drawn or member.origin is None:
                    self.dense.add(member, tally.name, wanted_row, got_row)

    def fidelity(self) -> list[Fidelity]:
        """Each output, followed by its branches, and then a detector's scores and boxes."""
        return self._results((), has_parts=True)

    def judged(self, covered: Collection[str] = ()) -> list[Fidelity]:
        """Those that tell the loss, of the outputs that are not `covered` by the task's own score.
        A detector's scores and boxes stand in for their outputs."""
        split = self._detections.layout.names if self._detections else ()
        return self._results({*split, *covered}, has_parts=not set(split) <= set(covered))

    def task_drop(self) -> Drop | None:
        """In the task's own points, if the user named the task or the samples have its labels."""
        tally = self.task_tally
        return tally.drop() if tally and (self._is_task_given or tally.has_labels) else None

    def label_rule(self, dataset: Dataset) -> str | None:
        is_used = self.task_tally.has_labels if self.task_tally else bool(self.classes)
        return dataset.label_rules.get(self.objective.task) if is_used else None

    def _results(self, left_out: Container[str], has_parts: bool) -> list[Fidelity]:
        wholes = (whole for whole in self._tallies if whole.name not in left_out)
        groups = [[whole, *self._branches[whole.name].tallies] for whole in wholes]
        if self._detections and has_parts:
            groups.append([self._detections.scores, self._detections.boxes])
        return [tally.result() for group in groups for tally in group] if self.samples else []

    @property
    def unlike_shapes(self) -> int:
        return max(tally.unlike_shapes for tally in self._tallies)

    def warnings(self) -> Iterator[str]:
        yield from self._faults
        if self._has_idle_labels and not self._is_task_given:
            yield (
                "the labels were not used, since the model has several outputs. If the first "
                "holds the class scores, pass --task classify."
            )
        yield from self.task_tally.warnings() if self.task_tally else ()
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
