"""Loading and running once, in a new process: an .e8 file beside LiteRT. See docs/library.md."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import runtimes

from eightfold.quant import load_model
from eightfold.runtime.graph.shapes import shape_of

CONTENDERS = {"eightfold": ".e8", "litert": ".tflite"}


def cost(runtime: str, path: Path, inputs: Path) -> tuple[float, float]:
    """Milliseconds, and the rise in peak memory in MB, both from after the imports."""
    command = [sys.executable, runtimes.__file__, runtime, path, inputs]
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    seconds, before, after = map(float, printed.split())
    return 1000 * seconds, after - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each NAME.e8, beside its NAME.tflite")
    parser.add_argument(
        "--rounds", type=int, default=9, help="the two take turns; the median counts"
    )
    args = parser.parse_args()
    print(f"| Model | {' | '.join(CONTENDERS)} |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models:
            shapes = {v.name: shape_of(v) for v in load_model(model).graph.inputs}
            noise = {name: np.random.rand(*shape).astype("f4") for name, shape in shapes.items()}
            np.savez(inputs := Path(folder, "inputs.npz"), **noise)
            rounds = [
                [
                    cost(name, model.with_suffix(suffix), inputs)
                    for name, suffix in CONTENDERS.items()
                ]
                for _ in range(args.rounds)
            ]
            cells = (f"{ms:.1f} ms, {size:.0f} MB" for ms, size in np.median(rounds, axis=0))
            print(f"| {model.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
