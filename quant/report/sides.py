"""Runs a float model, and a quantized one so that its outputs line up with the float one's."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ...calib.budget import MemoryBudget
from ...calib.observer import not_finite
from ...calib.outputs import joined_tensors
from ...datasets import Sample
from ...runtime import FloatExecutor, ModelError, Session, available_isas
from ...runtime.graph.foreign import runnable
from ...runtime.graph.nodes import name_of
from ..formats import PathLike
from ..inputs.boundary import input_specs, moved_to_channels_last, real_outputs
from ..inputs.models import to_run

Arrays = Mapping[str, np.ndarray]


class FloatSide:
    """Gives the model's outputs, and the branches of those that are a Concat."""

    def __init__(self, model: ir.Model, threads: int) -> None:
        self.whole, self.model, self.threads = model, runnable(model), threads
        self._is_tight: bool | None = None

    @cached_property
    def executor(self) -> FloatExecutor:
        outputs = self.model.graph.outputs
        wanted = [*outputs, *(part for output in outputs for part in joined_tensors(output))]
        return FloatExecutor(self.model, self.threads, list(dict.fromkeys(map(name_of, wanted))))

    def make_room(self, sample: Sample) -> None:
        """Gives back onnxruntime's working memory, if such samples take much."""
        if self._is_tight is None:
            self._is_tight = MemoryBudget(self.model, sample).is_tight
        if self._is_tight and "executor" in vars(self):
            del self.executor

    def run(self, sample: Sample) -> Arrays:
        outputs = self.executor.run(sample.inputs)
        if not _all_finite(outputs):
            raise not_finite(self.model, sample)
        return outputs


class Int8Side:
    """Inputs and outputs are matched by name, or by position where a converter renamed them."""

    def __init__(
        self,
        floats: FloatSide,
        model: ir.Model,
        isa: str | None = None,
        path: PathLike | None = None,
    ) -> None:
        self.whole = model  # with any operators that only its own runtime has
        self.model, self._threads = runnable(model), floats.threads
        ours, theirs = floats.model.graph, self.model.graph
        self._specs = {spec.name: spec for spec in input_specs(self.model)}
        self._inputs = _matched("inputs", ours.inputs, theirs.inputs)
        self._outputs = _matched("outputs", ours.outputs, theirs.outputs)
        self._moved = {
            name_of(other)
            for side, names in (("inputs", self._inputs), ("outputs", self._outputs))
            for own in getattr(ours, side)
            for other in getattr(theirs, side)
            if names[name_of(own)] == name_of(other)
            and moved_to_channels_last(floats.model, self.model, (own, other))
        }
        self.session = Session(to_run(self.model, path), self._threads, isa)

    @cached_property
    def native_session(self) -> Session:
        """For timing. A .c file is scored in numpy, which is slow."""
        if self.session.isa in available_isas():
            return self.session
        return Session(self.model, self._threads, available_isas()[0])

    def feed(self, inputs: Arrays) -> Arrays:
        """The float model's inputs, as this one takes them."""
        specs = {name: self._specs[self._inputs[name]] for name in inputs}
        return self.laid_out({name: specs[name].quantize(inputs[name]) for name in inputs})

    def laid_out(self, inputs: Arrays) -> Arrays:
        """The float model's inputs, with this one's names and order of axes."""
        feed = {self._inputs[name]: array for name, array in inputs.items()}
        return feed | {name: np.moveaxis(feed[name], 1, 3) for name in self._moved & feed.keys()}

    def run(self, sample: Sample) -> Arrays:
        try:
            got = real_outputs(self.model, self.session.run(self.feed(sample.inputs)))
        except ModelError as error:
            raise ModelError(f"the INT8 model cannot run {sample.name}: {error}") from error
        if not _all_finite(got):
            raise ModelError(
                f"the INT8 model gives NaN or infinity on {sample.name}, and the float one does "
                "not. Quantize with --keep-float for the layers ahead of any Log, Div or Sqrt."
            )
        return self.lined_up(got)

    def lined_up(self, outputs: Arrays) -> Arrays:
        """This model's outputs, with the float one's names and order of axes."""
        moved = {name: np.moveaxis(outputs[name], 3, 1) for name in self._moved & outputs.keys()}
        got = {**outputs, **moved}
        return {own: got[other] for own, other in self._outputs.items() if other in got}

    def lined_up_values(self) -> dict[str, ir.Value]:
        """The graph's outputs, by the float model's names."""
        values = {name_of(value): value for value in self.model.graph.outputs}
        return {own: values[other] for own, other in self._outputs.items()}


def _all_finite(outputs: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values() if array.dtype.kind == "f")


def _matched(what: str, floats: Iterable[ir.Value], int8s: Iterable[ir.Value]) -> dict[str, str]:
    names, others = list(map(name_of, floats)), list(map(name_of, int8s))
    if len(names) != len(others):
        raise ModelError(
            f"the float model has the {what} {names}, and the INT8 one {others}. "
            "Compare two forms of one model."
        )
    return dict(zip(names, names if set(names) == set(others) else others, strict=True))
