"""Reads a numeric array from a MATLAB level 5 file.

Not with scipy.io.loadmat, which one wrong type code crashes, and which inflates without limit.
"""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from .downloads import CUT_OFF, failed_download
from .errors import DataError

MAX_BYTES = 2**22  # of the file, and of its contents when inflated
_HEADER_BYTES = 128
_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}  # the version and the mark that end the header
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES = range(6, 16)
_TYPES: dict[int, str] = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))


def read_variable(path: Path, name: str) -> np.ndarray:
    """Its elements, flat, in the type that they are stored as."""
    too_large = f"{path} is over the limit of {MAX_BYTES:,} bytes. Download the original."
    if path.stat().st_size > MAX_BYTES:
        raise DataError(too_large)
    if words := failed_download(path):
        raise DataError(f"{path}: {words}")
    data = path.read_bytes()
    order = _ORDERS.get(data[_HEADER_BYTES - 4 : _HEADER_BYTES])
    if order is None:
        raise DataError(f"{path} is not a MATLAB file of version 5 to 7. Download the original.")
    try:
        for matrix in _matrices(data[_HEADER_BYTES:], order):
            (_, flags), _, (_, found), *values = islice(_elements(matrix, order), 4)
            kind = struct.unpack_from(f"{order}I", flags)[0] & 0xFF
            if found == name.encode() and kind in _NUMERIC_CLASSES:
                return np.frombuffer(values[0][1], order + _TYPES[values[0][0]])
    except EOFError:
        raise DataError(f"{path}: {CUT_OFF}") from None
    except OverflowError:
        raise DataError(too_large) from None
    except (LookupError, ValueError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is damaged. Download it again.") from error
    raise DataError(f"{path} has no numbers called '{name}'. Download the original.")


def _matrices(data: bytes, order: str) -> Iterator[bytes]:
    room = MAX_BYTES
    for kind, content in _elements(data, order):
        if kind == _COMPRESSED:
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(content, room + 1)
            if (room := room - len(inflated)) < 0:
                raise OverflowError
            if not inflater.eof:  # so its checksum was not reached
                raise EOFError
            kind, content = next(_elements(inflated, order), (0, b""))
        if kind == _MATRIX:
            yield content


def _elements(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    """Each element's type and content."""
    start = 0
    while start < len(data):
        if start + 8 > len(data):
            raise EOFError
        kind, size = struct.unpack_from(f"{order}II", data, start)
        start += 8
        if kind >> 16:  # up to four bytes, which share the tag
            yield kind & 0xFFFF, data[start - 4 : start][: kind >> 16]
            continue
        if start + size > len(data):
            raise EOFError
        yield kind, data[start : start + size]
        start += size if kind == _COMPRESSED else size + -size % 8
