"""Reads .npy and .npz files a few rows at a time. Nothing is ever unpickled."""

import errno
import io
import math
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from .downloads import CUT_OFF, failed_download
from .errors import DataError

MAX_ARRAYS = 100_000
MAX_READ_BYTES = 2**31  # at once: a sample, or all of an array in Fortran order
_MAX_HEADER_BYTES = 2**14
_MAX_AXES = 32
_DEFLATE_RATIO = 1032  # the most that the method can reach
_AGAIN = "Write it again with numpy.save or numpy.savez."


class StoredArray:
    """An array on disk. A memory map would count as used memory, and cannot read into a zip."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        self._file, self._name = file, name
        weakref.finalize(self, file.close)
        with _reading(name):
            self.shape, by_columns, self.dtype, self._start = _header(file)
            if self.dtype.kind == "O":
                raise DataError(
                    f"{name} holds object values, which would have to be unpickled. Save numbers. "
                    "If samples differ in length, pad and stack them, or save one array for each "
                    "in an .npz, under the input's name and a number: input_ids_0, input_ids_1."
                )
            if self.dtype.kind not in "biuf":
                raise DataError(
                    f"{name} holds {self.dtype} values. Save numbers, stacked into one array."
                )
            if self._start + math.prod(self.shape) * self.dtype.itemsize > size:
                raise EOFError
            if by_columns:  # a row is then spread over the whole file
                self._file = io.BytesIO(self.rows(0, self.shape[::-1]).T.tobytes())
                self._start = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def rows(self, start: int, shape: tuple[int, ...]) -> np.ndarray:
        """The elements from flat index `start` on, as an array of `shape`."""
        size = math.prod(shape) * self.dtype.itemsize
        if size > MAX_READ_BYTES:
            raise DataError(
                f"{self._name} needs {size:,} bytes at once, over the limit of {MAX_READ_BYTES:,}. "
                "Save smaller samples, in C order (numpy.ascontiguousarray)."
            )
        with _reading(self._name):
            self._file.seek(self._start + start * self.dtype.itemsize)
            data = self._file.read(size)
            if len(data) < size:
                raise EOFError
            return np.frombuffer(data, self.dtype).reshape(shape)


class Archive(Mapping[str, StoredArray]):
    """An .npz. A member is opened when it is asked for, so the others may hold anything."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            if file.read(2) == b"PK" and not zipfile.is_zipfile(file):  # its index comes last
                raise DataError(f"{path}: {CUT_OFF}")
        self._path, self._size = path, path.stat().st_size
        with _reading(str(path)):
            self._zip = zipfile.ZipFile(path)
        weakref.finalize(self, self._zip.close)  # members stay open after it
        self._members = {info.filename.removesuffix(".npy"): info for info in self._zip.infolist()}
        if len(self._members) > MAX_ARRAYS:
            raise DataError(
                f"{path} is over the limit of {MAX_ARRAYS:,} arrays. Stack the samples into one."
            )

    def __getitem__(self, key: str) -> StoredArray:
        info = self._members[key]
        with _reading(str(self._path)):
            return _member(self._zip, info, self._size, f"'{key}' in {self._path}")

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def is_array_name(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def open_lazily(path: Path) -> StoredArray | Archive:
    if words := failed_download(path):
        raise DataError(f"{path}: {words}")
    if path.suffix.lower() == ".npy":
        return StoredArray(path.open("rb"), path.stat().st_size, str(path))
    return Archive(path)


def open_arrays(path: Path) -> StoredArray | dict[str, StoredArray]:
    """Opens and checks every member at once."""
    opened = open_lazily(path)
    return dict(opened) if isinstance(opened, Archive) else opened


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, most: int, name: str) -> StoredArray:
    # With other methods, zipfile inflates all that it has read, whatever size was asked for.
    ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _DEFLATE_RATIO}.get(info.compress_type)
    if ratio is None:
        raise DataError(f"{name} is compressed in a way that NumPy does not use. {_AGAIN}")
    size = min(info.file_size, ratio * min(info.compress_size, most))
    return StoredArray(archive.open(info), size, name)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is in Fortran order, the type, and where the elements start."""
    formats = np.lib.format
    head = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # numpy reads any length before it checks
    first = formats.read_magic(head) == (1, 0)
    read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
    shape, by_columns, dtype = read(head)
    if len(shape) > _MAX_AXES or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError("its shape is impossible")
    return shape, by_columns, dtype, head.tell()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # numpy's header parser, zipfile and zlib share no narrower base
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # EINVAL is a bad offset
            raise
        if isinstance(error, EOFError) or str(error).startswith("EOF: "):
            raise DataError(f"{name}: {CUT_OFF}") from error
        cause = str(error).partition("\n")[0][:100]
        raise DataError(f"{name} is damaged or not a NumPy file ({cause}). {_AGAIN}") from error
