"""Runs segments of a graph on the C++ kernels, in one call."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from . import _native
from .errors import MALFORMED, ModelError
from .linking import Linker
from .native_graph import NativeGraph
from .program import Blank, Program, check_indices

# Each executable packs its own convolutions, so only the most recent few are kept. Texts come in
# many lengths, and their dense layers and tables are shared.
_MOST_EXECUTABLES, _MOST_FOR_TEXTS = 4, 64
# onnxruntime's float layers are several times as fast as ours, which matters beyond this much work.
_MOST_FLOAT_MACS, _MACS_TO_FETCH_A_FLOAT = 4e8, 32

Arrays = Mapping[str, np.ndarray]


class LayerTime(NamedTuple):
    name: str
    kernel: str
    macs: int
    seconds: float


class ReadyProgram(NamedTuple):
    """An executable, for inputs of one size."""

    executable: _native.Executable
    outputs: Mapping[str, Blank]

    def run(self, inputs: Arrays, times: list[LayerTime] | None = None) -> dict[str, np.ndarray]:
        """`inputs` are in its own order. Adds each layer's time to `times`, if that is given."""
        given = [
            a if a.flags.c_contiguous and a.flags.aligned else a.copy() for a in inputs.values()
        ]
        made = {name: np.empty(*blank) for name, blank in self.outputs.items()}
        try:
            seconds = self.executable.run(given, list(made.values()), times is not None)
        except IndexError as error:
            raise ModelError(str(error)) from error
        if times is not None:
            timed = zip(self.executable.layers(), seconds, strict=True)
            times += (LayerTime(*row, time) for row, time in timed)
        return made


class NativeRunner:
    def __init__(self, linker: Linker, isa: str, pool: _native.ThreadPool) -> None:
        self._linker, self._isa, self._pool = linker, isa, pool
        programs = (segment for segment in linker.segments if isinstance(segment, Program))
        limits = {name: rows for p in programs for name, rows in p.index_limits.items()}
        self._index_limits = {name: limits[name] for name in linker.inputs if name in limits}
        self._shared = _native.SharedWeights()
        self._most = _MOST_FOR_TEXTS if limits else _MOST_EXECUTABLES
        # Replaced whole and never changed, so threads need no lock, which a fork could leave held.
        self._executables: dict[tuple, ReadyProgram | str] = {}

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

    def _built(self, inputs: Arrays) -> ReadyProgram | str:
        """Or why it cannot be."""
        try:
            graph, outputs = self._linker.link(inputs)
            if _float_work(graph) > _MOST_FLOAT_MACS:
                return "its float layers are faster in onnxruntime"
            executable = executable_of(graph, self._isa, self._pool, self._shared)
        except ModelError as error:
            return str(error)
        except (*MALFORMED, MemoryError) as error:
            return f"{error}.\nCheck the model, or use a smaller input or batch."
        return ReadyProgram(executable, dict(zip(self._linker.outputs, outputs, strict=True)))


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
