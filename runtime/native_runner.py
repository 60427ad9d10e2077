"""Runs segments of a graph on the C++ kernels, in one call."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import _native
from .errors import MALFORMED, ModelError, TooLargeForKernels
from .linking import Linker
from .native_graph import NativeGraph
from .program import Blank, Program, ReferenceRunner, check_indices

# Each executable packs its own convolutions, so only the most recent few are kept. Texts come in
# many lengths, and their dense layers and tables are shared.
_MOST_EXECUTABLES, _MOST_FOR_TEXTS = 4, 64
# Beyond these, float layers are left to onnxruntime, which is faster at them and keeps one copy of
# their weights for all input sizes.
_MOST_FLOAT_WEIGHTS, _MOST_FLOAT_MACS, _MACS_TO_FETCH_A_FLOAT = 2**20, 4e8, 32
_TOO_LARGE = "its float layers are left to onnxruntime"

Arrays = Mapping[str, np.ndarray]


class LayerTime(NamedTuple):
    name: str
    kernel: str
    macs: int
    seconds: float


class ReadyProgram(NamedTuple):
    """An executable, for inputs of one size."""

    executable: _native.Executable
    outputs: Sequence[tuple[str, Blank]]

    def run(self, inputs: Arrays, times: list[LayerTime] | None = None) -> dict[str, np.ndarray]:
        """`inputs` are in its own order. Adds each layer's time to `times`, if that is given."""
        given = [
            a if a.flags.c_contiguous and a.flags.aligned else a.copy() for a in inputs.values()
        ]
        try:
            made = [(name, np.empty(*blank)) for name, blank in self.outputs]
            seconds = self.executable.run(given, [array for _, array in made], times is not None)
        except (IndexError, ValueError) as error:
            raise ModelError(str(error)) from error
        if times is not None:
            timed = zip(self.executable.layers(), seconds, strict=True)
            times += (LayerTime(*row, time) for row, time in timed)
        return dict(made)


class _InNumpy(NamedTuple):
    runner: ReferenceRunner

    def run(self, inputs: Arrays, times: list[LayerTime] | None = None) -> dict[str, np.ndarray]:
        start, made = time.perf_counter(), self.runner.run(inputs)
        if times is not None:
            times.append(LayerTime(", ".join(made), "reference", 0, time.perf_counter() - start))
        return made


class _InHalves(NamedTuple):
    """A program with a tensor that is too large for the kernels. Halving it again and again leaves
    only the operators at that tensor to numpy, which gives the same bits."""

    halves: list[tuple[Program, "NativeRunner"]]
    outputs: tuple[str, ...]

    def run(self, inputs: Arrays, times: list[LayerTime] | None = None) -> dict[str, np.ndarray]:
        arrays = dict(inputs)
        for half, runner in self.halves:
            arrays.update(runner.run({name: arrays[name] for name in half.inputs}, times))
        return {name: arrays[name] for name in self.outputs}


_Ready = ReadyProgram | _InHalves | _InNumpy


class NativeRunner:
    def __init__(self, linker: Linker, isa: str, pool: _native.ThreadPool) -> None:
        self._linker, self._isa, self._pool = linker, isa, pool
        programs = (segment for segment in linker.segments if isinstance(segment, Program))
        limits = {name: rows for p in programs for name, rows in p.index_limits.items()}
        self._index_limits = {name: limits[name] for name in linker.inputs if name in limits}
        self._shared = _native.SharedWeights()
        self._most = _MOST_FOR_TEXTS if limits else _MOST_EXECUTABLES
        # Replaced whole and never changed, so threads need no lock, which a fork could leave held.
        self._executables: dict[tuple, _Ready | str] = {}

    def run(self, inputs: Arrays, times: list[LayerTime] | None = None) -> dict[str, np.ndarray]:
        """`inputs` are in the linker's order."""
        key = tuple((array.shape, array.dtype) for array in inputs.values())
        if (ready := self._executables.get(key)) is None:
            ready = self._built(inputs)
            self._executables = dict([*self._executables.items(), (key, ready)][-self._most :])
        if isinstance(ready, str):
            raise ModelError(ready)
        check_indices(self._index_limits, inputs)
        return ready.run(inputs, times)

    def attempt(
        self, inputs: Arrays, times: list[LayerTime] | None = None
    ) -> dict[str, np.ndarray] | None:
        """None if these inputs have to be run in another way."""
        with contextlib.suppress(ModelError):
            return self.run(inputs, times)
        return None

    def _built(self, inputs: Arrays) -> _Ready | str:
        """Or why it cannot be."""
        weights = (value.const_value for value in self._linker.values.values())
        if sum(tensor.size for tensor in weights if tensor is not None) > _MOST_FLOAT_WEIGHTS:
            return _TOO_LARGE
        try:
            graph, outputs = self._linker.link(inputs)
            if _float_work(graph) > _MOST_FLOAT_MACS:
                return _TOO_LARGE
            executable = executable_of(graph, self._isa, self._pool, self._shared)
        except TooLargeForKernels as error:
            return self._divided() or str(error)
        except ModelError as error:
            return str(error)
        except MemoryError as error:  # raised and not kept, since there may be room later
            raise ModelError("out of memory. Try a smaller input or batch.") from error
        except MALFORMED as error:
            return f"{error}.\nCheck the model, or use a smaller input or batch."
        return ReadyProgram(executable, list(zip(self._linker.outputs, outputs, strict=True)))

    def _divided(self) -> _Ready | None:
        program, *others = self._linker.segments
        if others or not isinstance(program, Program):
            return None  # the session then runs each segment alone
        if len(program.ops) == 1:
            return _InNumpy(ReferenceRunner(program))
        halves = []
        for half in program.halves():
            linker = replace(
                self._linker, inputs=half.inputs, outputs=half.outputs, segments=[half]
            )
            halves.append((half, NativeRunner(linker, self._isa, self._pool)))
        return _InHalves(halves, program.outputs)


def executable_of(
    graph: NativeGraph,
    isa: str,
    pool: _native.ThreadPool,
    shared: _native.SharedWeights | None = None,
) -> _native.Executable:
    given, made = ([slot.number for slot in slots] for slots in (graph.inputs, graph.outputs))
    return _native.Executable(graph.tensors, graph.nodes, given, made, isa, pool, shared)


def _float_work(graph: NativeGraph) -> float:
    return sum(
        graph.tensors[node.output][4]
        * node.fields["depth"].item()
        * (1 + _MACS_TO_FETCH_A_FLOAT / node.fields["rows"].item())
        for node in graph.nodes
        if node.kind == "float_product"
    )
