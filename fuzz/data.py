"""Fuzzes the readers of data: label lists and class files, and arrays and Flowers-102's files."""

import io
import json
import random
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import harness  # first, since it switches telemetry off
import model_mutations
import numpy as np
import scipy.io
from harness import Target
from mutations import Texts, packed_number

import eightfold.runtime  # noqa: F401  # or each worker would import it for the harness
from eightfold.datasets import DataError
from eightfold.datasets.classes import Classes, read_classes
from eightfold.datasets.flowers import flowers_split
from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.labels import label_folders
from eightfold.datasets.sources import Feeder
from support.feeding import feeder
from support.pictures import picture

_IMAGES = ["a.png", "val/my photo, 2.png", "val/1/é.png", "val/2/b.png", "train/b.png"]
_CLASSES = [Classes(3), Classes(3, ("ant", "n01440764 sea lion, seal", "10")), Classes(1001)]
_MARKS = [
    *(mark.encode() for mark in "\t,;|: \"'#\\/.\n\r{}[]\ufeff\xa0\u0663\xb2"),
    b"..",
    b".png",
]
_MAT_HEADER = 128


def _text_seeds() -> Iterator[bytes]:
    names = ["ant", "seal", "10"]
    for mark in ",;\t ":
        for labels in (names, "012", "123"):
            rows = list(zip(["a.png", '"my photo, 2.png"', "val\\1\\É.png"], labels, strict=True))
            for table in (rows, [row[::-1] for row in rows], [("file", "label"), *rows]):
                yield "\n".join(map(mark.join, table)).encode()
        yield "\n".join(f"{index}{mark}{name}" for index, name in enumerate(names)).encode()
    yield from (b"a.png\n2/b.png", b"id,breed\na,ant", b"# x\n,path,size,class\n0,a.png,9,2.0")
    yield from (b"name\nant\nseal\n10", b"id,name,notes\n1,a,\n2,b,\n3,c,x", b"a;1\nb;0\nc;2")
    for data in (names, dict(enumerate(names)), {"id2label": {"0": names}}, {"a": 0, "b": 1}):
        yield json.dumps(data).encode()


def _mutate_text(data: bytes, rng: random.Random) -> bytes | None:
    if rng.random() < 0.4:
        return _texts().mutate(data, rng)
    at = rng.randrange(len(data) + 1)
    return rng.choice([None, data[:at] + rng.choice(_MARKS) + data[at + rng.randrange(2) :]])


@cache
def _texts() -> Texts:
    return Texts(_text_seeds())


@cache
def _png() -> bytes:
    picture().save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _use_text(path: Path) -> None:
    """As a class file, as a list inside a folder, and as the source itself."""
    for image in (path.parent / name for name in _IMAGES):
        image.parent.mkdir(parents=True, exist_ok=True)
        image.write_bytes(_png())
    classes = _CLASSES[zlib.crc32(path.read_bytes()) % len(_CLASSES)]
    try:
        classes = read_classes(path, 3)
        assert len(classes.names) == 3
        label_folders(path.parent, ["ant", "1"], classes)
    except DataError as error:
        assert path.name in str(error)
    for source in (path.parent, path):
        labels = {sample.label for sample in feeder(classes, threads=0).open(source)}
        assert labels <= {None, *range(classes.count)}


def _array_seeds() -> Iterator[bytes]:
    for dtype in "<f4", ">f8", "f2", "i1", "u2":
        values = np.arange(1, 9).astype(dtype)
        for order in "CF":
            np.save(file := io.BytesIO(), values.reshape(2, 2, 2).copy(order))
            yield file.getvalue()
        for save in np.savez, np.savez_compressed:
            save(file := io.BytesIO(), x=values.reshape(2, 2, 2), other=values)
            yield file.getvalue()
        for compressed in False, True:
            arrays = {"text": "a", "labels": values, "tstid": values[:3]}
            scipy.io.savemat(file := io.BytesIO(), arrays, do_compression=compressed)
            yield file.getvalue()


def _mutate_arrays(data: bytes, rng: random.Random) -> bytes | None:
    if rng.random() < 0.4:
        return None
    if data.startswith(b"PK"):
        return model_mutations.npz()(data, rng)
    if data.startswith(b"MATLAB"):
        return data[:_MAT_HEADER] + packed_number(data[_MAT_HEADER:], rng)
    header, _, body = data[10:].partition(b"\n")
    header = (Texts([header, b"order True"]).mutate(header, rng) or b"") + b"\n"
    return data[:8] + (len(header) % 2**16).to_bytes(2, "little") + header + body


def _use_arrays(path: Path) -> None:
    """As the kind of file that it starts like, in a folder with the input's name."""
    data = path.read_bytes()
    path.unlink()
    path.mkdir()
    if data.startswith(b"MATLAB"):
        for name in "imagelabels.mat", "setid.mat":
            (path / name).write_bytes(data)
        flowers_split(path, "test")
        return
    file = path / ("a.npz" if data.startswith(b"PK") else "a.npy")
    file.write_bytes(data)
    shape = [(1, 2, 2), (2, 2, 2), (None, None, None), None, ()][zlib.crc32(data) % 5]
    dtype = np.dtype(["float32", "uint8"][len(data) % 2])
    list(islice(Feeder([InputSpec("x", shape, dtype)]).open(file), 100))


TARGETS = {
    "labels": Target("val_labels.csv", _text_seeds, _use_text, _mutate_text),
    "arrays": Target("download", _array_seeds, _use_arrays, _mutate_arrays),
}

if __name__ == "__main__":
    sys.exit(harness.main(TARGETS))
