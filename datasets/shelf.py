"""Keeps a large sample on disk, for code that holds many samples for later."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .sample import Sample

_MOST_BYTES_IN_MEMORY = 2**22


def shelved(sample: Sample) -> Sample:
    """The same sample. If it is large, each of its inputs is read again whenever it is used."""
    if isinstance(sample.inputs, _Shelf) or sample.input_bytes <= _MOST_BYTES_IN_MEMORY:
        return sample
    members = tuple(replace(member, inputs=_Shelf(member.inputs)) for member in sample.members)
    return replace(sample, inputs=cast(Any, _Shelf(sample.inputs)), members=members)


class _Shelf(Mapping[str, np.ndarray]):
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = {}
        for name, array in arrays.items():
            self._starts[name] = self._file.tell()
            np.save(self._file, array, allow_pickle=False)

    def __getitem__(self, name: str) -> np.ndarray:
        with self._lock:
            self._file.seek(self._starts[name])
            return np.load(self._file)

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
