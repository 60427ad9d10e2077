"""Runs an integer program on the C++ kernels, in one call."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import _native
from .errors import MALFORMED, ModelError
from .native_graph import NativeGraph, Shape, Slot, from_stored, native_type, to_stored
from .program import Inputs, Program, check_indices

# Each executable packs its own convolutions, so only the most recent few are kept. Texts come in
# many lengths, and their dense layers and tables are shared.
_MOST_EXECUTABLES, _MOST_FOR_TEXTS = 4, 64


class LayerTime(NamedTuple):
    name: str
    kernel: str
    macs: int
    seconds: float


class NativeRunner:
    def __init__(self, program: Program, isa: str, pool: _native.ThreadPool) -> None:
        self._program = program
        self._index_limits = program.index_limits
        self._isa = isa
        self._pool = pool
        self._shared = _native.SharedWeights()
        self._most = _MOST_FOR_TEXTS if self._index_limits else _MOST_EXECUTABLES
        # Replaced whole and never changed, so threads need no lock, which a fork could leave held.
        self._executables: dict[tuple[Shape, ...], tuple[_native.Executable, NativeGraph]] = {}

    def run(
        self, inputs: Mapping[str, np.ndarray], times: list[LayerTime] | None = None
    ) -> dict[str, np.ndarray]:
        """Adds each layer's time to `times`, if that is given."""
        executable, native = self._executable_for(inputs)
        check_indices(self._index_limits, inputs)
        given = [as_buffer(inputs[name]) for name in self._program.inputs]
        made = [np.empty(slot.shape, native_type(slot.dtype)) for slot in native.outputs]
        seconds = executable.run(given, made, times is not None)
        if times is not None:
            timed = zip(executable.layers(), seconds, strict=True)
            times += (LayerTime(*row, time) for row, time in timed)
        return {
            name: array if array.dtype == np.float32 else from_stored(_as_type(array, slot), slot)
            for name, array, slot in zip(self._program.outputs, made, native.outputs, strict=True)
        }

    def fix_shapes(self, inputs: Inputs, after_packing: Callable[[], None]) -> None:
        """Builds for the shapes of `inputs`, and drops the weights, so no others can follow."""
        self._executable_for(inputs, after_packing)
        self._program = replace(self._program, ops=())

    def _executable_for(
        self, inputs: Inputs, after_packing: Callable[[], None] | None = None
    ) -> tuple[_native.Executable, NativeGraph]:
        key = tuple(inputs[name].shape for name in self._program.inputs)
        if found := self._executables.get(key):
            return found
        try:
            native = self._program.build(inputs)
            given = [slot.number for slot in native.inputs]
            made = [slot.number for slot in native.outputs]
            executable = _native.Executable(
                native.tensors,
                native.nodes,
                given,
                made,
                self._isa,
                self._pool,
                after_packing,
                self._shared,
            )
        except ModelError:
            raise
        except (*MALFORMED, MemoryError) as error:
            raise ModelError(
                f"{error}.\nCheck the model, or use a smaller input or batch."
            ) from error
        found = executable, native._replace(nodes=[])
        self._executables = dict([*self._executables.items(), (key, found)][-self._most :])
        return found


def _as_type(array: np.ndarray, slot: Slot) -> np.ndarray:
    return array.astype(slot.dtype) if slot.dtype.itemsize == 2 else array.view(slot.dtype)


def as_buffer(array: np.ndarray) -> np.ndarray:
    """The array as the native code takes it. Usually no copy is needed."""
    if array.dtype in (np.uint16, np.int16):
        array = array.view(np.uint16).astype(np.int32)
    elif array.dtype == np.int64:
        array = array.astype(np.int32)
    stored = array if array.dtype == np.float32 else to_stored(array).view(native_type(array.dtype))
    flags = stored.flags
    return stored if flags.c_contiguous and flags.aligned else stored.copy()
