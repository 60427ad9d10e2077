"""Runs an integer program on the C++ kernels, in one call."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import _native
from .encoding import Encoded, Shape, from_stored, native_type, to_stored
from .errors import MALFORMED, ModelError
from .program import Inputs, Program

# Each plan holds its own packed weights, so only the most recent few are kept.
_MOST_PLANS = 4


class LayerTime(NamedTuple):
    name: str
    kernel: str
    macs: int
    seconds: float


class NativeRunner:
    def __init__(self, program: Program, isa: str, pool: _native.ThreadPool) -> None:
        self._program = program
        self._isa = isa
        self._pool = pool
        # Replaced whole and never changed, so threads need no lock, which a fork could leave held.
        self._plans: dict[tuple[Shape, ...], tuple[_native.Plan, Encoded]] = {}

    def run(
        self, inputs: Mapping[str, np.ndarray], times: list[LayerTime] | None = None
    ) -> dict[str, np.ndarray]:
        """Adds each layer's time to `times`, if that is given."""
        plan, encoded = self._plan_for(inputs)
        given = [as_buffer(inputs[name]) for name in self._program.inputs]
        made = [np.empty(slot.shape, native_type(slot.dtype)) for slot in encoded.outputs]
        seconds = plan.run(given, made, times is not None)
        if times is not None:
            times += (
                LayerTime(*row, time) for row, time in zip(plan.layers(), seconds, strict=True)
            )
        return {
            name: array
            if array.dtype == np.float32
            else from_stored(array.view(slot.dtype), slot.shape)
            for name, array, slot in zip(self._program.outputs, made, encoded.outputs, strict=True)
        }

    def fix_shapes(self, inputs: Inputs, after_packing: Callable[[], None]) -> None:
        """Plans for the shapes of `inputs`, and lets go of the weights, so no others can follow."""
        self._plan_for(inputs, after_packing)
        self._program = replace(self._program, ops=())

    def _plan_for(
        self, inputs: Inputs, after_packing: Callable[[], None] | None = None
    ) -> tuple[_native.Plan, Encoded]:
        key = tuple(inputs[name].shape for name in self._program.inputs)
        if found := self._plans.get(key):
            return found
        try:
            encoded = self._program.encode(inputs)
            given, made = (
                [slot.number for slot in slots] for slots in (encoded.inputs, encoded.outputs)
            )
            plan = _native.Plan(
                encoded.tensors, encoded.nodes, given, made, self._isa, self._pool, after_packing
            )
        except ModelError:
            raise
        except (*MALFORMED, MemoryError) as error:
            raise ModelError(
                f"{error}.\nCheck the model, or use a smaller input or batch."
            ) from error
        found = plan, encoded._replace(nodes=[])
        self._plans = dict([*self._plans.items(), (key, found)][-_MOST_PLANS:])
        return found


def as_buffer(array: np.ndarray) -> np.ndarray:
    """The array as the native code takes it. Usually no copy is needed."""
    stored = array if array.dtype == np.float32 else to_stored(array).view(native_type(array.dtype))
    flags = stored.flags
    return stored if flags.c_contiguous and flags.aligned else stored.copy()
