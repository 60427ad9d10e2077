"""An integer program: plain data that the numpy reference and the C++ kernels both run."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .encoding import Encoded, Encoder, Shape, Slot
from .errors import MALFORMED, ModelError

MOST_ELEMENTS = 2**30  # in one tensor, as in the native core


def require_fit(shape: Shape, what: str = "a tensor") -> None:
    """Raises ValueError for an absurd size, before anything of that size is made."""
    if math.prod(map(operator.index, shape)) > MOST_ELEMENTS:
        raise ValueError(f"{what} would not fit in 1 GiB")


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """One integer operator. It holds no shapes, so one program serves every input size.

    Tensors are in ONNX's order of axes: uint8 codes, int32 sums, or float32 at the boundary.
    """

    name: str
    inputs: tuple[str, ...]
    output: str

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """The output's shape. Raises ValueError if the inputs' shapes do not fit."""

    @abstractmethod
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        """The specification of the output."""

    @abstractmethod
    def encode(self, encoder: Encoder, *slots: Slot) -> Slot:
        """Adds the native nodes that compute the output."""


class Blank(NamedTuple):
    """As much of an array as planning needs."""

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

    def encode(self, inputs: Inputs) -> Encoded:
        """The program for inputs of these shapes."""
        self.check(inputs)
        encoder = Encoder()
        slots = {name: encoder.slot(inputs[name].shape, inputs[name].dtype) for name in self.inputs}
        for op in self.ops:
            encoder.name = op.name
            slots[op.output] = op.encode(encoder, *(slots[name] for name in op.inputs))
        return encoder.finish([slots[n] for n in self.inputs], [slots[n] for n in self.outputs])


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
