"""Statistics as a file: plain numbers, written and read an array at a time.

A change to the layout needs a new version, and a reader for the old. Numbers are little-endian:

    A line       "eightfold-statistics 2"
    Two uint32   The header's length, and its CRC-32
    The header   JSON: `origin` (the fingerprints, and the kinds of loss), `samples`, `partial`,
                 the `kinds` measured, and `entries`
    The arrays   Those of each entry in turn, in C order

An entry has its `kind`, the `name` of its tensor or of its layer's output, and the `bytes` and
`crc32` of its arrays. Shapes come from the model. Each kind has these further keys and arrays:

    extremes     Lowest and highest, float32 [channels]
    spreads      The two largest distances from zero that different samples reached, float32
                 [rank, side, channels]; the sums of 1, x and x^2, float64 [3, channels]
    histograms   `exponent`, `zeros`. int64 [8192]
    effects      `first_rung`. Sensitivity and rounding, float64 [channels]; clipping, float32
                 [2, channels, 56]
    means        `count`. The sum of the patches, float64 [channels, taps]
    covariances  `count`. float32: mean [groups, n], weight [groups], and the lower triangle in
                 bands of 384 rows, [groups, rows, columns up to the band's end]
"""

import json
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from .distribution import BINS, Extremes, Histogram, Spread
from .effect import RUNGS, Effect
from .errors import CalibrationError
from .moments import Covariance, PatchMean
from .statistics import KINDS, Statistics

VERSION = 2  # version 1 is the same, without spreads
MAX_HEADER_BYTES = 2**26
_MARK = b"eightfold-statistics "
_LENGTH_AND_CHECKSUM = struct.Struct("<II")
_COUNTS = range(1, 2**62)
# Each kind's whole numbers, with the values that they may take.
_NUMBERS = {
    "extremes": {},
    "spreads": {},
    "histograms": {"exponent": range(-200, 200), "zeros": range(2**62)},
    "effects": {"first_rung": range(1, 1020 - RUNGS)},
    "means": {"count": _COUNTS},
    "covariances": {"count": _COUNTS},
}

Sizes = tuple[int, ...]


class NotOursError(CalibrationError):
    """The file does not begin as ours do."""


def _blank(kind: str, sizes: Sizes) -> Any:
    """`sizes` are a tensor's channels, a mean's channels and taps, or groups and a row's length."""
    match kind:
        case "extremes":
            return Extremes(np.zeros(sizes, np.float32), np.zeros(sizes, np.float32))
        case "spreads":
            return Spread(np.zeros((2, 2, *sizes), np.float32), np.zeros((3, *sizes)))
        case "histograms":
            return Histogram(0, np.zeros(BINS, np.int64), 0)
        case "effects":
            curves = np.zeros((2, *sizes, RUNGS), np.float32)
            return Effect(np.zeros(sizes), np.zeros(sizes), curves, 0)
        case "means":
            return PatchMean(np.zeros(sizes), 0)
    return Covariance(*sizes)


def _arrays(entry: Any) -> list[np.ndarray]:
    match entry:
        case Extremes():
            return [entry.low, entry.high]
        case Spread():
            return [entry.peaks, entry.sums]
        case Histogram():
            return [entry.counts]
        case Effect():
            return [entry.sensitivity, entry.rounding, entry.clipping]
        case PatchMean():
            return [entry.total]
    return entry.arrays


def _pieces(entry: Any) -> Iterator[memoryview]:
    for array in _arrays(entry):
        yield np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data.cast("B")


def _checksum(entry: Any) -> int:
    checksum = 0
    for piece in _pieces(entry):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def serialize_statistics(
    statistics: Statistics, kinds: list[str], origin: Mapping[str, str]
) -> Iterator[bytes | memoryview]:
    """The pieces of the file. `kinds` were asked for, and `origin` says what was measured."""
    entries = [
        (kind, name, entry)
        for kind in KINDS
        for name, entry in sorted(getattr(statistics, kind).items())
    ]
    listing = [
        {"kind": kind, "name": name, "bytes": sum(map(len, _pieces(entry)))}
        | {"crc32": _checksum(entry)}
        | {key: int(getattr(entry, key)) for key in _NUMBERS[kind]}
        for kind, name, entry in entries
    ]
    header = {"origin": origin, "samples": statistics.samples, "partial": statistics.is_partial}
    yield framed(json.dumps(header | {"kinds": kinds, "entries": listing}).encode())
    for _, _, entry in entries:
        yield from _pieces(entry)


def framed(header: bytes) -> bytes:
    """All that comes before the arrays."""
    frame = _LENGTH_AND_CHECKSUM.pack(len(header), zlib.crc32(header))
    return b"%s%d\n%s%s" % (_MARK, VERSION, frame, header)


@dataclass(frozen=True)
class _Place:
    start: int
    length: int
    checksum: int
    numbers: dict[str, int]


class StoredStatistics:
    """An open file whose header has been read and checked. Errors do not name the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, header = file, _read_header(file)
        self.places: dict[str, dict[str, _Place]] = {kind: {} for kind in KINDS}
        end = file.tell()
        try:
            fields = json.loads(header)
            self.origin = {key: _text(value) for key, value in fields["origin"].items()}
            self.kinds = set(map(_text, fields["kinds"]))
            self.samples = _whole(fields["samples"], _COUNTS)
            self.is_partial = bool(fields["partial"])
            for entry in fields["entries"]:
                allowed = _NUMBERS[entry["kind"]]
                numbers = {key: _whole(entry[key], allowed[key]) for key in allowed}
                place = _Place(end, _whole(entry["bytes"], _COUNTS), entry["crc32"], numbers)
                self.places[entry["kind"]][_text(entry["name"])] = place
                end += place.length
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise damaged("its header is not valid") from error
        size = file.seek(0, os.SEEK_END)
        if size < end:
            raise CalibrationError(f"it is cut off, at {size:,} of {end:,} bytes")
        if size > end:
            raise damaged(f"it has {size - end:,} bytes too many")

    def holds(self, kind: str, name: str, sizes: Sizes) -> bool:
        place = self.places[kind].get(name)
        arrays = _arrays(_blank(kind, sizes))
        return place is not None and place.length == sum(array.nbytes for array in arrays)

    def read(self, wanted: Mapping[str, Mapping[str, Sizes]]) -> Statistics:
        """Those of the `wanted` entries that it has. Their sizes come from the model, so a file
        cannot make us take more memory than calibrating would."""
        statistics = Statistics(self.samples, is_partial=self.is_partial)
        for kind, entries in wanted.items():
            for name, sizes in entries.items():
                if self.holds(kind, name, sizes):
                    getattr(statistics, kind)[name] = self._entry(kind, name, sizes)
        return statistics

    def _entry(self, kind: str, name: str, sizes: Sizes) -> Any:
        entry, place = _blank(kind, sizes), self.places[kind][name]
        self._file.seek(place.start)
        for array in _arrays(entry):
            data = self._file.read(array.nbytes).ljust(array.nbytes)  # if it has just been cut
            array[...] = np.frombuffer(data, array.dtype.newbyteorder("<")).reshape(array.shape)
        if _checksum(entry) != place.checksum:
            raise damaged(f"the {kind} of '{name}' do not match their checksum")
        vars(entry).update(place.numbers)
        return entry


def _read_header(file: BinaryIO) -> bytes:
    line = file.readline(len(_MARK) + 10)
    if not line or not (line.startswith(_MARK) or _MARK.startswith(line)):
        raise NotOursError
    frame = file.read(_LENGTH_AND_CHECKSUM.size)
    found = re.fullmatch(rb"(\d+)\n", line.removeprefix(_MARK))
    if found and int(found[1]) > VERSION:
        raise CalibrationError(
            f"it has format version {int(found[1])}, and this eightfold reads up to {VERSION}"
        )
    if len(frame) < _LENGTH_AND_CHECKSUM.size:
        raise CalibrationError("it is cut off in its header")
    if not found or int(found[1]) < 1:
        raise damaged("its first line is changed, as by copying it as text")
    length, checksum = _LENGTH_AND_CHECKSUM.unpack(frame)
    if length > MAX_HEADER_BYTES:
        raise damaged(f"its header takes {length:,} bytes, over the limit of {MAX_HEADER_BYTES:,}")
    header = file.read(length)
    if len(header) < length:
        raise CalibrationError("it is cut off in its header")
    if zlib.crc32(header) != checksum:
        raise damaged("its header does not match its checksum")
    return header


def damaged(sign: str) -> CalibrationError:
    return CalibrationError(f"it is damaged ({sign})")


def _whole(value: Any, allowed: range) -> int:
    if type(value) is not int or value not in allowed:
        raise ValueError(value)
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
