"""Fuzzes the reader of `--stats` files."""

import json
import random
import struct
import sys
import tempfile
from pathlib import Path

from harness import Target, main
from mutations import Trees

from eightfold.calib import CalibrationError
from eightfold.calib.collect import collect
from eightfold.calib.statistics import Statistics
from eightfold.calib.stored import framed
from eightfold.quant.pipeline.stats_file import StatsFile
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.watched import request_for
from eightfold.runtime import ModelError
from support.saved_statistics import VERSION_1, small_model, small_samples

MODEL, SAMPLES = small_model(), small_samples()
EVERY_KIND = request_for(MODEL, partition(MODEL), Recipe(True, True, True), "mse")
REQUEST = EVERY_KIND.narrowed({"x"}, {"y"})  # two histograms would pass the limit on an input


def statistics(path: Path) -> None:
    """Saves them there, or reads them."""
    file = StatsFile(path, MODEL)
    for sample in SAMPLES:
        file.note(sample, is_held_back=False)
    file.statistics(MODEL, REQUEST, lambda r: collect(MODEL, SAMPLES, r) if r else Statistics())


def seeds() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "seed.stats"
        statistics(path)
        return [path.read_bytes()]


def split(data: bytes) -> tuple[object, bytes]:
    start = len(framed(b""))
    end = start + struct.unpack_from("<I", data, start - 8)[0]
    return json.loads(data[start:end]), data[end:]


TREES = Trees([split(VERSION_1.read_bytes())[0]], typed=False)


def mutate(data: bytes, rng: random.Random) -> bytes | None:
    """Changes the header and mends its checksum."""
    try:
        header, arrays = split(data)
    except (ValueError, struct.error, RecursionError):
        return None
    TREES.mutate(header, rng)
    return framed(json.dumps(header).encode()) + arrays


def reuse(path: Path) -> None:
    try:
        statistics(path)
    except CalibrationError as error:
        raise ModelError(str(error)) from error


if __name__ == "__main__":
    sys.exit(main({"stats": Target("net.stats", seeds, reuse, mutate)}))
