"""Counts the instructions of the four MLPerf Tiny models as C, on emulated boards. Prints Markdown.

It converts the published INT8 files, and checks each run's bytes against the reference.
Needs arm-none-eabi-gcc and qemu-system-arm. Instructions are not cycles.
Usage: python benchmarks/c_instructions.py [--shared ../shared] [--compiler clang]
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.c.translate import translate
from eightfold.runtime import Session

HERE = Path(__file__).resolve().parent
MODELS = {
    "Visual wake words": "vww_96_int8.tflite",
    "ResNet-8": "pretrainedResnet_quant.tflite",
    "Keywords": "kws_ref_model.tflite",
    "Anomaly": "model_ToyCar_quant_fullint_micro_intio.tflite",
}
BUILDS = [(cpu, level) for cpu in ("cortex-m4", "cortex-m55") for level in ("-O3", "-Os")]


def prepare(source: Path, folder: Path) -> bytes:
    """Writes net.c and a random input.bin. Returns the reference's output for that."""
    save_model(load_model(source), folder / "net.c")
    model = load_model(folder / "net.c")
    listing = translate(model)
    (real,), (given,), (result,) = (
        listing.floats.inputs,
        listing.integers.inputs,
        listing.integers.outputs,
    )
    codes = np.random.default_rng(0).integers(-128, 128, real.shape, np.int8)
    codes.tofile(folder / "input.bin")
    assert given.scale is not None and given.zero_point is not None
    assert result.scale is not None and result.zero_point is not None
    feeds = {real.name: ((codes - given.zero_point) * given.scale).astype(np.float32)}
    (expected,) = Session(model).run(feeds).values()
    return np.rint(expected / result.scale + result.zero_point).astype(np.int8).tobytes()


def measure(folder: Path, compiler: str, cpu: str, level: str) -> tuple[int, int, int]:
    """Instructions, and the whole program's bytes of flash and of RAM, stack included."""
    command = [HERE.parent / "examples" / "cortex-m" / "run", folder, cpu, level]
    settings = {"COMPILER": compiler, "MAIN": str(HERE / "c_instructions.c")}
    sizes = subprocess.check_output(command, env=os.environ | settings, text=True)
    text, data, bss = map(int, sizes.splitlines()[1].split()[:3])
    instructions, stack = np.fromfile(folder / "counts.bin", "<u4").tolist()
    return instructions, text + data, data + bss + stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared")
    parser.add_argument("--compiler", choices=["gcc", "clang"], default="gcc")
    args = parser.parse_args()
    print("| Model | Build | Million instructions | Flash, bytes | RAM, bytes |")
    print("| --- | --- | --- | --- | --- |")
    for name, file in MODELS.items():
        with tempfile.TemporaryDirectory() as temporary:
            expected = prepare(args.shared / "tiny" / file, folder := Path(temporary))
            for cpu, level in BUILDS:
                instructions, flash, ram = measure(folder, args.compiler, cpu, level)
                if (folder / "output.bin").read_bytes() != expected:
                    raise SystemExit(f"{name} on {cpu} at {level} differs from the reference.")
                print(
                    f"| {name} | {cpu} {level} | {instructions / 1e6:.3f} | {flash:,} | {ram:,} |"
                )


if __name__ == "__main__":
    main()
