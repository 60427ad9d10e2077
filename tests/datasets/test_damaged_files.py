"""Files that are not what their names say, or are past a limit."""

import io
import os
import pickle
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import scipy.io

from eightfold.datasets import DataError, array_files, classes, matlab, tables, text_files
from eightfold.datasets.classes import read_classes
from eightfold.datasets.flowers import flowers_split
from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.matlab import read_variable
from eightfold.datasets.sources import Feeder
from support.feeding import feeder
from support.pictures import picture


def read(path):
    if path.suffix == ".mat":
        return read_variable(path, "x")
    if path.stem == "classes":
        return read_classes(path, 3)
    arrays = Feeder([InputSpec("x", (1, None), np.dtype("float32"))])
    return list((arrays if path.suffix in (".npy", ".npz") else feeder()).open(path))


def npy(shape, order=False, data=b""):
    header = {"descr": "<f4", "fortran_order": order, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + data


def npz(member, method=zipfile.ZIP_DEFLATED, claimed_size=None):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("x.npy", member)
        archive.infolist()[0].file_size = claimed_size or len(member)
    return file.getvalue()


def mat(values, **options):
    scipy.io.savemat(file := io.BytesIO(), {"before": "text", "x": values}, **options)
    return file.getvalue()


def png(width, height):
    picture().save(file := io.BytesIO(), "PNG")
    data = bytearray(file.getvalue())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


@pytest.mark.parametrize("name", ["a.jpg", "a.npy", "a.npz", "a.mat", "a.csv", "classes.json"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS"),
        ("/annex/objects/SHA256E-s9--00.jpg\n", "a git-annex"),
        ('\n<?xml version="1.0"?>\n<!-- x -->\n<!DOCTYPE HTML PUBLIC "">', "an HTML page"),
        ('<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "a server's error"),
        ("", "empty"),
    ],
    ids=["lfs", "annex", "html", "xml", "empty"],
)
def test_a_failed_download_is_named_as_such(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=f"{name}: it is {words}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "gif", "bmp", "tif", "ppm", "avif", "mat"]
)
def test_half_a_file_is_cut_off(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(mat(np.arange(99))) if suffix == "mat" else picture(0, 200, 200).save(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(DataError, match=r"cut off\b"):
        read(path)


REFUSED = {
    "bomb.png": (lambda: png(50_000, 50_000), "over the limit of 134,217,728 pixels"),
    "large.png": (lambda: png(12_000, 12_000), "over the limit of 134,217,728 pixels"),
    "sliver.png": (lambda: png(1, 200_000), "100,000 a side"),
    "many.npy": (lambda: npy((2_000_001, 1), data=bytes(8_000_004)), "2,000,001 samples"),
    "negative.npy": (lambda: npy((-1, -4), data=bytes(16)), "shape is impossible"),
    "header.npz": (lambda: npz(b"\x93NUMPY\2\0\xff\xff\xff\x7f" + bytes(2**24)), "cut off"),
    "claims.npz": (lambda: npz(npy((2**20, 2**30)), claimed_size=2**60), "cut off"),
    "bzip2.npz": (lambda: npz(npy((1, 1)), zipfile.ZIP_BZIP2), "NumPy does not use"),
    "bomb.mat": (lambda: mat(np.zeros(2**21), do_compression=True), "over the limit"),
    "type.mat": (lambda: mat(np.ones(2)).replace(b"\x09\0\0\0\x10", b"\xc8\0\0\0\x10"), "damaged"),
    "cells.mat": (lambda: mat({"a": 1}), "no numbers called 'x'"),
    "lines.txt": (lambda: b"\n" * (text_files.MAX_LINES + 1), "2,000,000 lines"),
    "line.csv": (lambda: b"a.png\n" + b"," * 10_001, "line 2: it is over the limit"),
    "classes.txt": (lambda: b"0,a\n" * 20_000, "20,000 lines, for 3 classes"),
    "classes.json": (lambda: b"[" * 100_000, "not valid JSON"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_hostile_files_are_refused_in_little_memory(tmp_path, name):
    make, message = REFUSED[name]
    (tmp_path / name).write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=f"{name}.*{message}"):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 12_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("a.csv", b"", tables.MAX_FILE_BYTES),
        ("classes.txt", b"", classes.MAX_FILE_BYTES),
        ("a.mat", b"", matlab.MAX_BYTES),
        ("wide.npy", npy((1, 2**29 + 1)), array_files.MAX_READ_BYTES),
        ("fortran.npy", npy((2**10, 2**19 + 1), order=True), array_files.MAX_READ_BYTES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_its_limit_is_not_read(tmp_path, name, start, limit):
    (tmp_path / name).write_bytes(start)
    os.truncate(tmp_path / name, limit + 10_000)  # sparse, so it takes no room
    with pytest.raises(DataError, match=f"{name} .*over the limit of {limit:,}"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["array.npy", "array.npz", "pickle.npy", "pickle.npz"])
def test_nothing_is_unpickled(tmp_path, name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.save(tmp_path / "array.npy", np.array([Trap()]))
    np.savez(tmp_path / "array.npz", x=np.array([Trap()]))
    for suffix in ("npy", "npz"):
        (tmp_path / f"pickle.{suffix}").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", "bBhHiIfdqQ")
def test_a_mat_file_reads_as_scipy_wrote_it(tmp_path, dtype, compressed):
    for values in (np.array([7], dtype), np.arange(-4, 5).astype(dtype)):
        (tmp_path / "a.mat").write_bytes(mat(values, do_compression=compressed))
        np.testing.assert_array_equal(read(tmp_path / "a.mat"), values, strict=True)


@pytest.mark.parametrize("labels", [[0, 1], [1.5, 1], [np.nan, 1], []])
def test_flowers_labels_are_whole_numbers_from_one(tmp_path, labels):
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": labels})
    with pytest.raises(DataError, match="not whole numbers from 1"):
        flowers_split(tmp_path, "test")
