"""An integer program: plain data that the numpy reference and the C++ kernels both run."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .errors import MALFORMED, ModelError
from .graph.shapes import require_within_limit
from .native_graph import NativeBuilder, Shape, Slot, require_room

_serials = itertools.count()


def new_serial() -> int:
    """Names some weights, so that executables for several input sizes can share them."""
    return next(_serials) % 2**30 + 1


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
        return builder.along(1, self.build, *slots)

    def index_limits(self) -> dict[str, int]:
        """For each input that picks rows of a table, how many there are."""
        return {}


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """Its result has its channels where its largest input has them."""

    def shape(self, *shapes: Shape) -> Shape:
        return np.broadcast_shapes(*shapes)

    def add_to(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        lead = max(
            slots, key=lambda slot: (slot.size, not builder.is_constant(slot), slot.channel_axis)
        )
        is_codes = all(slot.dtype.itemsize <= 2 for slot in slots)
        leads = is_codes and all(len(slot.shape) <= len(lead.shape) for slot in slots)
        return builder.along(lead.channel_axis if leads else 1, self.build, *slots)


class Blank(NamedTuple):
    """An array's shape and type, which are all that a native program is built for."""

    shape: Shape
    dtype: np.dtype


Inputs = Mapping[str, np.ndarray | Blank]


@dataclass(frozen=True)
class Program:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[Op, ...]

    @property
    def index_limits(self) -> dict[str, int]:
        limits = (item for op in self.ops for item in op.index_limits().items())
        return dict(sorted(limits, reverse=True))  # the lowest of an input's comes last

    def check(self, inputs: Inputs) -> dict[str, Shape]:
        """Returns the shape of every tensor."""
        shapes = {name: array.shape for name, array in inputs.items()}
        for op in self.ops:
            given = [shapes[name] for name in op.inputs]
            try:
                shapes[op.output] = op.shape(*given)
                if any(size < 1 for shape in (*given, shapes[op.output]) for size in shape):
                    raise ValueError("a tensor would be empty")
                for name in (*op.inputs, op.output):
                    require_within_limit(name.rstrip("'"), shapes[name])
            except MALFORMED as error:
                raise ModelError(
                    f"node '{op.name}' cannot take {' and '.join(str(list(s)) for s in given)}: "
                    f"{error}.\nCheck the input's shape against `eightfold inspect`."
                ) from error
        return shapes

    def halves(self) -> tuple["Program", "Program"]:
        """Two programs that, one after the other, do what this one does."""
        first, second = self.ops[: len(self.ops) // 2], self.ops[len(self.ops) // 2 :]
        needed = {*self.outputs, *(name for op in second for name in op.inputs)}
        return _program_of(first, needed), _program_of(second, set(self.outputs))

    def add_to(self, builder: NativeBuilder, inputs: Mapping[str, Slot]) -> dict[str, Slot]:
        """Adds its native nodes, and returns its outputs."""
        shapes = self.check({name: Blank(slot.shape, slot.dtype) for name, slot in inputs.items()})
        for op in self.ops:  # before a move numbers their elements
            for name in (*op.inputs, op.output):
                require_room(op.name, math.prod(shapes[name]))
        slots = dict(inputs)
        for op in self.ops:
            builder.name = op.name
            slots[op.output] = op.add_to(builder, *(slots[name] for name in op.inputs))
        return {name: slots[name] for name in self.outputs}


def _program_of(ops: tuple[Op, ...], needed: set[str]) -> Program:
    made = dict.fromkeys(op.output for op in ops)
    read = dict.fromkeys(name for op in ops for name in op.inputs if name not in made)
    return Program(tuple(read), tuple(name for name in made if name in needed), ops)


def check_indices(limits: Mapping[str, int], inputs: Mapping[str, np.ndarray]) -> None:
    for name, rows in limits.items():
        if len(outside := inputs[name][(inputs[name] < -rows) | (inputs[name] >= rows)]):
            raise ModelError(
                f"'{name}' holds {outside[0]}, and the table that it indexes has {rows} rows.\n"
                "Check the tokenizer, and the length of the input."
            )


class ReferenceRunner:
    """Runs a program in numpy."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._last_reader = {name: op for op in program.ops for name in op.inputs}

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.program.check(inputs)
        check_indices(self.program.index_limits, inputs)
        arrays = dict(inputs)
        for op in self.program.ops:
            with np.errstate(over="ignore", invalid="ignore"):
                arrays[op.output] = np.asarray(op.reference(*(arrays[n] for n in op.inputs)))
            for name in set(op.inputs).difference(self.program.outputs):
                if self._last_reader[name] is op:
                    del arrays[name]
        return {name: arrays[name] for name in self.program.outputs}
