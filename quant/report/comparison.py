"""Runs a float model and a quantized one on the same samples."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from ...calib.observer import not_finite
from ...datasets import DataError, Sample
from ...runtime import FloatExecutor, ModelError, Session, available_isas
from ..boundary import final_operator, input_specs, moved_to_channels_last, real_outputs
from ..formats import runnable
from ..graph import name_of
from .branches import Branches
from .scores import Accuracy, AccuracyTally, Fidelity, FidelityTally
from .timing import time_in_turns

_NEAR_CHANCE = 2  # times the share of right answers that guessing gets, and within 10 points of it
_ENOUGH_TO_JUDGE = 20


@dataclass(frozen=True)
class Latency:
    """The best of a few runs of each model, taken in turns."""

    float_ms: float
    int8_ms: float
    threads: int

    def warnings(self) -> Iterator[str]:
        if self.int8_ms > self.float_ms:
            yield (
                f"INT8 is slower than float here ({self.int8_ms:.2f} ms against "
                f"{self.float_ms:.2f} ms). Look at what was left in float, and confirm with "
                "`eightfold bench` on an idle machine."
            )


class Comparison:
    """Inputs and outputs are matched by name, or by position where a converter renamed them."""

    def __init__(
        self, float_model: ir.Model, int8_model: ir.Model, classes: int | None, threads: int
    ) -> None:
        float_model, int8_model = runnable(float_model), runnable(int8_model)
        self.samples = 0
        self._float_model, self._int8_model = float_model, int8_model
        self._int8_specs = {spec.name: spec for spec in input_specs(int8_model)}
        self._classes, self._threads = classes, threads
        self._inputs = _matched("inputs", float_model.graph.inputs, int8_model.graph.inputs)
        self._outputs = _matched("outputs", float_model.graph.outputs, int8_model.graph.outputs)
        self._moved = {
            name_of(theirs)
            for side, names in (("inputs", self._inputs), ("outputs", self._outputs))
            for ours in getattr(float_model.graph, side)
            for theirs in getattr(int8_model.graph, side)
            if names[name_of(ours)] == name_of(theirs)
            and moved_to_channels_last(float_model, int8_model, (ours, theirs))
        }
        self._branches = {name_of(output): Branches(output) for output in float_model.graph.outputs}
        joined = (name for branches in self._branches.values() for name in branches.tensors)
        wanted = list(dict.fromkeys([*self._outputs, *joined]))
        self._float = FloatExecutor(float_model, threads, wanted)
        self.session = Session(int8_model, threads=threads)
        self._first: Sample | None = None
        self._accuracy = AccuracyTally()
        self._tallies = [
            FidelityTally(name_of(output), final_operator(output), None if index else classes)
            for index, output in enumerate(float_model.graph.outputs)
        ]

    def add(self, sample: Sample) -> None:
        wanted, got = self._float.run(sample.inputs), self._run_int8(self.session, sample.inputs)
        if not _all_finite(wanted):
            raise not_finite(self._float_model, sample)
        if not _all_finite(got):
            raise ModelError(
                f"the INT8 model gives NaN or infinity on {sample.name}, and the float one does "
                "not. Quantize with --keep-float for the layers ahead of any Log, Div or Sqrt."
            )
        self._first = self._first or sample
        self.samples += len(sample.members) or 1
        for tally in self._tallies:
            pair = (wanted[tally.name], got[self._outputs[tally.name]])
            self._branches[tally.name].add(wanted, pair[1], sample)
            rows = (sample.rows_of(array) for array in pair)
            for (member, wanted_row), (_, got_row) in zip(*rows, strict=False):
                tally.add(wanted_row, got_row)
                if self._classes and tally is self._tallies[0] and member.label is not None:
                    self._accuracy.add(self._checked_label(member), wanted_row, got_row)

    def latency(self, sample: Sample | None = None) -> Latency:
        """On `sample`, or the first that was added."""
        sample = sample or self._first
        assert sample is not None
        session = self.session
        if session.isa not in available_isas():  # a .c file is scored in numpy, which is slow
            session = Session(self._int8_model, self._threads, available_isas()[0])
        int8_run = partial(self._run_int8, session)
        runs = [partial(run, sample.inputs) for run in (self._float.run, int8_run)]
        float_times, int8_times = time_in_turns(runs, seconds=0.2, least=3, most=30)
        return Latency(min(float_times), min(int8_times), self._threads)

    def fidelity(self) -> list[Fidelity]:
        """Each output, followed by its branches."""
        groups = ([whole, *self._branches[whole.name].tallies] for whole in self._tallies)
        return [tally.result() for group in groups for tally in group] if self.samples else []

    def accuracy(self) -> Accuracy | None:
        return self._accuracy.result()

    def warnings(self) -> Iterator[str]:
        for tally in self._tallies:
            if tally.unlike_shapes:
                yield (
                    f"output '{tally.name}' has another shape in INT8 than in float on "
                    f"{tally.unlike_shapes} samples, which its figures leave out."
                )
        accuracy = self.accuracy()
        if accuracy and self._classes and accuracy.labelled >= _ENOUGH_TO_JUDGE:
            chance = 100 / self._classes
            if accuracy.float_top1 < min(_NEAR_CHANCE * chance, chance + 10):
                yield (
                    f"the float model's top-1 is {accuracy.float_top1:.1f}%, near chance. Check "
                    "the order of the classes (--classes) and the preprocessing (--mean, --std)."
                )

    def _run_int8(
        self, session: Session, inputs: Mapping[str, np.ndarray]
    ) -> Mapping[str, np.ndarray]:
        specs = (self._int8_specs[self._inputs[name]] for name in inputs)
        feed = {s.name: s.encode(array) for s, array in zip(specs, inputs.values(), strict=True)}
        feed |= {name: np.moveaxis(feed[name], 1, 3) for name in self._moved & feed.keys()}
        got = real_outputs(self._int8_model, session.run(feed))
        return got | {name: np.moveaxis(got[name], 3, 1) for name in self._moved & got.keys()}

    def _checked_label(self, sample: Sample) -> int:
        if sample.label is None or not 0 <= sample.label < (self._classes or 0):
            raise DataError(
                f"{sample.name} has the label {sample.label}, and the model has {self._classes} "
                "classes. Count labels from 0."
            )
        return sample.label


def _all_finite(outputs: Mapping[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values() if array.dtype.kind == "f")


def _matched(what: str, floats: Iterable[ir.Value], int8s: Iterable[ir.Value]) -> dict[str, str]:
    names, others = list(map(name_of, floats)), list(map(name_of, int8s))
    if len(names) != len(others):
        raise ModelError(
            f"the float model has the {what} {names}, and the INT8 one {others}. "
            "Compare two forms of one model."
        )
    return dict(zip(names, names if set(names) == set(others) else others, strict=True))
