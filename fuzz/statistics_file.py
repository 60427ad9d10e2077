"""Fuzzes the reader of `--stats` files."""

import json
import random
import struct
import sys
from pathlib import Path

from harness import Target, main
from mutations import Trees

from eightfold.calib import CalibrationError
from eightfold.calib.stored import framed
from eightfold.quant.scheme import Settings
from eightfold.quant.scheme.calibration import calibrate
from eightfold.runtime import ModelError
from support.saved_statistics import VERSION_1, small_model, small_samples

MODEL, SAMPLES = small_model(), small_samples()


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
    for ranges in None, "mse":
        try:
            calibrate(MODEL, SAMPLES, len(SAMPLES), Settings(ranges=ranges, stats=path))
        except CalibrationError as error:
            raise ModelError(str(error)) from error


if __name__ == "__main__":
    sys.exit(main({"stats": Target("net.stats", lambda: [VERSION_1.read_bytes()], reuse, mutate)}))
