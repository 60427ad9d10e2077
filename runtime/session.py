"""Runs a float, quantized or mixed model."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from . import _native
from .errors import ModelError
from .fixed_point import in_fixed_point
from .float_runner import FloatRunner
from .graph.nodes import name_of
from .lowering import lower
from .native_runner import LayerTime, NativeRunner
from .onnx_file import OnnxFile
from .program import Blank, Program, ReferenceRunner
from .segments import FloatSegment, reads, split_segments

REFERENCE = "reference"
FIXED_POINT = "fixed-point"
DEFAULT_ISA_KEY = "eightfold.isa"  # in `graph.meta`, which no file stores


class FloatNode(NamedTuple):
    name: str
    op_type: str


def available_isas() -> list[str]:
    """The instruction sets that this CPU can run, fastest first."""
    return _native.available_isas()


class Session:
    """A model, ready to run. `run` may be called from several threads, and after a fork.

    `isa` is one of `available_isas()`, by default the first, or "reference" for the numpy
    specification, or "fixed-point" for that of the C export, which is the default for a model
    read from a .c file. `float_nodes` lists what runs in onnxruntime and not on our kernels.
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
        file = None
        if not isinstance(model, ir.Model):
            model = (file := OnnxFile(model)).model
        self._inputs = {
            name_of(value): (value.dtype, value.shape)
            for value in model.graph.inputs
            if not value.is_initializer()
        }
        for name, (dtype, _) in self._inputs.items():
            if dtype == ir.DataType.UNDEFINED:
                raise ModelError(f"input '{name}' has no type.\nExport the model again.")
        self.input_names = list(self._inputs)
        self.output_names = [name_of(value) for value in model.graph.outputs]
        self.float_nodes: list[FloatNode] = []
        self._stages = []
        pool = _native.ThreadPool(threads)
        if file is not None:
            if self._pack_at_once(file, pool):
                return
            file.copy_weights()
        lowering = lower(model)
        for segment in split_segments(lowering):
            if isinstance(segment, FloatSegment):
                self.float_nodes += _computed_nodes(segment)
                runner = FloatRunner(segment, lowering, threads)
            elif self.isa == REFERENCE:
                runner = ReferenceRunner(segment)
            elif self.isa == FIXED_POINT:
                runner = ReferenceRunner(in_fixed_point(segment))
            else:
                runner = NativeRunner(segment, self.isa, pool)
            self._stages.append((segment.inputs, runner))

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's order."""
        arrays = self._checked(inputs)
        for names, runner in self._stages:
            arrays.update(runner.run({name: arrays[name] for name in names}))
        return {name: np.asarray(arrays[name], order="C") for name in self.output_names}

    def _pack_at_once(self, file: OnnxFile, pool: _native.ThreadPool) -> bool:
        """An integer model of fixed sizes needs one executable, and after that no weights."""
        blanks = {}
        for name, (dtype, shape) in self._inputs.items():
            if dtype is None or shape is None or not all(map(_is_fixed, shape)):
                return False
            blanks[name] = Blank(tuple(shape.numpy()), dtype.numpy())
        if self.isa in (REFERENCE, FIXED_POINT):
            return False
        segments = split_segments(lower(file.model))
        if len(segments) != 1 or not isinstance(program := segments[0], Program):
            return False
        file.release()
        runner = NativeRunner(program, self.isa, pool)
        runner.fix_shapes({name: blanks[name] for name in program.inputs}, file.release)
        self._stages.append((program.inputs, runner))
        return True

    def _time_layers(self, inputs: Mapping[str, np.ndarray]) -> list[LayerTime]:
        arrays, times = self._checked(inputs), []
        for names, runner in self._stages:
            given, start = {name: arrays[name] for name in names}, time.perf_counter()
            if isinstance(runner, NativeRunner):
                arrays.update(runner.run(given, times))
            else:
                arrays.update(made := runner.run(given))
                kernel = "float" if isinstance(runner, FloatRunner) else REFERENCE
                times.append(LayerTime(", ".join(made), kernel, 0, time.perf_counter() - start))
        return times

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


def _computed_nodes(segment: FloatSegment) -> list[FloatNode]:
    """Those that depend on an input. onnxruntime folds the others when it starts."""
    varying, nodes = set(segment.inputs), []
    for node in segment.nodes:
        if varying.intersection(reads(node)):
            varying.update(name_of(value) for value in node.outputs)
            nodes.append(FloatNode(name_of(node), node.op_type))
    return nodes
