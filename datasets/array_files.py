"""Reads .npy and .npz files a few rows at a time."""

import io
import math
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from .errors import DataError


class StoredArray:
    """An array on disk. Not a memory map, whose pages would count as used and which zip forbids."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        self._file, self._name = file, name
        weakref.finalize(self, file.close)
        with _reading(name):
            first = np.lib.format.read_magic(file) == (1, 0)
            formats = np.lib.format
            read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
            self.shape, by_columns, self.dtype = read(file)
            self._start = file.tell()
            if self.dtype.kind not in "biuf":
                raise DataError(
                    f"{name} holds {self.dtype} values. Save numbers, stacked into one array."
                )
            if self._start + math.prod(self.shape) * self.dtype.itemsize > size:
                raise EOFError("it is cut off")
            if by_columns:  # a row is then spread over the whole file
                self._file = io.BytesIO(self._read(file, self.shape[::-1]).T.tobytes())
                self._start = 0

    def rows(self, start: int, shape: tuple[int, ...]) -> np.ndarray:
        """The elements from flat index `start` on, as an array of `shape`."""
        with _reading(self._name):
            self._file.seek(self._start + start * self.dtype.itemsize)
            return self._read(self._file, shape)

    def _read(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        data = file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


def open_arrays(path: Path) -> StoredArray | dict[str, StoredArray]:
    if path.suffix.lower() == ".npy":
        return StoredArray(path.open("rb"), path.stat().st_size, str(path))
    with _reading(str(path)), zipfile.ZipFile(path) as archive:  # open members outlive it
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        return {
            key: StoredArray(archive.open(info), info.file_size, f"'{key}' in {path}")
            for key, info in members.items()
        }


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (DataError, OSError):
        raise
    except Exception as error:  # numpy's header parser, zipfile and zlib share no narrower base
        raise DataError(
            f"{name} is damaged or not a NumPy file ({error}). "
            "Write it again with numpy.save or numpy.savez."
        ) from error
