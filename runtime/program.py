"""An integer program: plain data that the numpy reference and the C++ kernels both run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .errors import MALFORMED, ModelError
from .gates import with_fused_gates
from .graph.shapes import require_fit
from .native_graph import NativeBuilder, NativeGraph, Shape, Slot


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """One integer operator. It holds no shapes, so one program serves every input size.

    Tensors are in ONNX's order of axes: uint8 or uint16 codes, int32 sums, or float32 at the
    boundary.
    """

    name: str
    inputs: tuple[str, ...]
    output: str
    any_channel_axis: ClassVar[bool] = False

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """The output's shape. Raises ValueError if the inputs' shapes do not fit."""

    @abstractmethod
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        """The specification of the output."""

    @abstractmethod
    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        """Adds the native nodes that compute the output. Its inputs have their channels on axis 1,
        unless `any_channel_axis`."""

    def add_to(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        if self.any_channel_axis:
            return self.build(builder, *slots)
        return self.build(builder, *(builder.with_channel_axis(slot, 1) for slot in slots))


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """Its result has its channels where its inputs have theirs, if they agree."""

    def shape(self, *shapes: Shape) -> Shape:
        return np.broadcast_shapes(*shapes)

    def add_to(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        axis, is_codes = slots[0].channel_axis, all(slot.dtype.itemsize <= 2 for slot in slots)
        if axis == 1 or not is_codes or len({(s.shape, s.channel_axis) for s in slots}) > 1:
            return super().add_to(builder, *slots)
        # These moves only rename the same bytes.
        as_maps = (builder.move(lambda x: np.moveaxis(x, axis, 1), slot) for slot in slots)
        result = self.build(builder, *as_maps)
        return builder.move(lambda x: np.moveaxis(x, 1, axis), result, channel_axis=axis)


class Blank(NamedTuple):
    """An array's shape and type, which are all that `Program.build` reads."""

    shape: Shape
    dtype: np.dtype


Inputs = Mapping[str, np.ndarray | Blank]


@dataclass(frozen=True)
class Program:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[Op, ...]

    def check(self, inputs: Inputs) -> None:
        shapes = {name: array.shape for name, array in inputs.items()}
        for op in self.ops:
            given = [shapes[name] for name in op.inputs]
            try:
                shapes[op.output] = op.shape(*given)
                if any(size < 1 for shape in (*given, shapes[op.output]) for size in shape):
                    raise ValueError("a tensor would be empty")
                for shape in (*given, shapes[op.output]):
                    require_fit(shape)
            except MALFORMED as error:
                raise ModelError(
                    f"node '{op.name}' cannot take {' and '.join(str(list(s)) for s in given)}: "
                    f"{error}.\nCheck the input's shape against `eightfold inspect`."
                ) from error

    def build(self, inputs: Inputs) -> NativeGraph:
        """The program for inputs of these shapes."""
        self.check(inputs)
        builder = NativeBuilder()
        slots = {name: builder.slot(inputs[name].shape, inputs[name].dtype) for name in self.inputs}
        for op in self.ops:
            builder.name = op.name
            slots[op.output] = op.add_to(builder, *(slots[name] for name in op.inputs))
        outputs = [builder.with_channel_axis(slots[name], 1) for name in self.outputs]
        return with_fused_gates(builder.finish([slots[name] for name in self.inputs], outputs))


class ReferenceRunner:
    """Runs a program in numpy."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._last_reader = {name: op for op in program.ops for name in op.inputs}

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.program.check(inputs)
        arrays = dict(inputs)
        for op in self.program.ops:
            with np.errstate(over="ignore", invalid="ignore"):
                arrays[op.output] = np.asarray(op.reference(*(arrays[n] for n in op.inputs)))
            for name in set(op.inputs).difference(self.program.outputs):
                if self._last_reader[name] is op:
                    del arrays[name]
        return {name: arrays[name] for name in self.program.outputs}
