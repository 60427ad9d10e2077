"""Runs a float, quantized or mixed model."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from . import _native
from .errors import ModelError
from .fixed_point import in_fixed_point
from .float_runner import FloatRunner
from .graph.nodes import name_of
from .linking import Linker
from .lowering import lower
from .lowering.state import Lowering
from .native_runner import LayerTime, NativeRunner, ReadyProgram
from .onnx_file import read_onnx
from .program import Program, ReferenceRunner
from .program_file import StoredProgram, is_program_file
from .segments import FloatNode, FloatSegment, float_nodes_in, split_segments

REFERENCE = "reference"
FIXED_POINT = "fixed-point"
DEFAULT_ISA_KEY = "eightfold.isa"  # in `graph.meta`, which no file stores


class _Stage(NamedTuple):
    inputs: Sequence[str]
    runner: NativeRunner | ReadyProgram | ReferenceRunner | FloatRunner
    preferred: NativeRunner | None = None  # for the inputs that it can take


def available_isas() -> list[str]:
    """The instruction sets that this CPU can run, fastest first."""
    return _native.available_isas()


class Session:
    """A model, ready to run. `run` may be called from several threads, and after a fork.

    `isa` is one of `available_isas()`, by default the first, or "reference" for the numpy
    specification, or "fixed-point" for that of the C export, which is the default for a model
    read from a .c file. `float_nodes` lists what runs in float.
    """

    def __init__(
        self, model: ir.Model | str | os.PathLike[str], threads: int = 1, isa: str | None = None
    ) -> None:
        choices = [*available_isas(), REFERENCE, FIXED_POINT]
        own = model.graph.meta.get(DEFAULT_ISA_KEY) if isinstance(model, ir.Model) else None
        self.isa = isa or own or choices[0]
        if self.isa not in choices:
            raise ModelError(f"this CPU cannot run '{self.isa}'. Choose from {', '.join(choices)}.")
        if not 1 <= threads <= 1024:
            raise ModelError(f"threads is {threads}. Ask for 1 to 1024.")
        self._stages: list[_Stage] = []
        self._whole: NativeRunner | None = None  # all stages in one call, where there are several
        self._pool = _native.ThreadPool(threads)
        if isinstance(model, ir.Model):
            self._plan(model, threads)
        elif is_program_file(model):
            try:
                self._load(StoredProgram(model), threads)
            except ModelError as error:
                raise ModelError(f"{model}: {error}") from error
        else:
            self._plan(read_onnx(model), threads)
        self.input_names = list(self._inputs)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's order."""
        arrays = self._run(inputs, None)
        return {name: np.asarray(arrays[name], order="C") for name in self.output_names}

    def _load(self, file: StoredProgram, threads: int) -> None:
        if self.isa in (REFERENCE, FIXED_POINT):
            return self._plan(ir.from_proto(file.graph()), threads)
        self._inputs = {
            name: (ir.DataType.from_numpy(dtype), ir.Shape(shape))
            for name, (shape, dtype) in file.ports("input")
        }
        ready = file.load(self.isa, self._pool)
        self.output_names = [name for name, _ in ready.outputs]
        self.float_nodes = file.float_nodes()
        self._stages.append(_Stage(list(self._inputs), ready))

    def _plan(self, model: ir.Model, threads: int) -> None:
        self._inputs = {
            name_of(value): (value.dtype, value.shape)
            for value in model.graph.inputs
            if not value.is_initializer()
        }
        for name, (dtype, _) in self._inputs.items():
            if dtype == ir.DataType.UNDEFINED:
                raise ModelError(f"input '{name}' has no type.\nExport the model again.")
        self.output_names = [name_of(value) for value in model.graph.outputs]
        lowering = lower(model)
        segments = split_segments(lowering)
        self.float_nodes: list[FloatNode] = float_nodes_in(segments)
        is_quantized = any(isinstance(segment, Program) for segment in segments)
        for segment in segments:
            native = None
            if is_quantized:  # a float model is onnxruntime's alone
                native = self._native_runner(lowering, [segment], segment.inputs, segment.outputs)
            if isinstance(segment, FloatSegment):
                stage = _Stage(segment.inputs, FloatRunner(segment, lowering, threads), native)
            elif native is None or self.isa in (REFERENCE, FIXED_POINT):
                program = in_fixed_point(segment) if self.isa == FIXED_POINT else segment
                stage = _Stage(segment.inputs, ReferenceRunner(program))
            else:
                stage = _Stage(segment.inputs, native)
            self._stages.append(stage)
        if is_quantized and len(segments) > 1 and self.isa in available_isas():
            self._whole = self._native_runner(
                lowering, segments, list(self._inputs), self.output_names
            )

    def _native_runner(
        self,
        lowering: Lowering,
        segments: Sequence[Program | FloatSegment],
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> NativeRunner | None:
        """None if a float operator has no native form. Those that have give the same bits on
        every instruction set, so they serve the reference too."""
        try:
            linker = Linker.of(lowering, segments, inputs, outputs)
        except ModelError:
            return None
        isa = available_isas()[0] if self.isa in (REFERENCE, FIXED_POINT) else self.isa
        return NativeRunner(linker, isa, self._pool)

    def _time_layers(self, inputs: Mapping[str, np.ndarray]) -> list[LayerTime]:
        self._run(inputs, times := [])
        return times

    def _run(
        self, inputs: Mapping[str, np.ndarray], times: list[LayerTime] | None
    ) -> dict[str, np.ndarray]:
        arrays = self._checked(inputs)
        if self._whole and (made := self._whole.attempt(arrays, times)):
            return made
        for names, runner, preferred in self._stages:
            given, start = {name: arrays[name] for name in names}, time.perf_counter()
            if isinstance(runner, NativeRunner | ReadyProgram):
                made = runner.run(given, times)
            elif not (made := preferred and preferred.attempt(given, times)):
                made = runner.run(given)
                kernel = "float" if isinstance(runner, FloatRunner) else REFERENCE
                if times is not None:
                    times.append(LayerTime(", ".join(made), kernel, 0, time.perf_counter() - start))
            arrays.update(made)
        return arrays

    def _checked(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not hasattr(inputs, "keys"):
            raise TypeError(f"pass a dict of arrays, with the keys {self.input_names}.")
        if inputs.keys() != self._inputs.keys():
            raise ModelError(
                f"the model takes {self.input_names}, but was given {list(inputs)}.\n"
                "Pass one array for each input, by name."
            )
        arrays = {}
        for name, (dtype, shape) in self._inputs.items():
            array = np.asarray(inputs[name])
            wanted = array.dtype if dtype is None else dtype.numpy()
            if array.dtype != wanted and not array.dtype.kind == wanted.kind == "f":
                raise ModelError(f"input '{name}' is {array.dtype}. Convert it to {wanted}.")
            if shape is not None and not _fits(array.shape, shape):
                raise ModelError(
                    f"input '{name}' has shape {list(array.shape)}, but the model takes {shape}.\n"
                    "Check its size, its batch axis and its order of axes."
                )
            arrays[name] = array.astype(wanted, copy=False)
        return arrays


def _fits(sizes: tuple[int, ...], shape: ir.Shape) -> bool:
    return len(sizes) == len(shape) and all(
        size == wanted or not _is_fixed(wanted) for size, wanted in zip(sizes, shape, strict=True)
    )


def _is_fixed(size: object) -> bool:
    return isinstance(size, int) and size >= 0
