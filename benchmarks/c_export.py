"""Times the C export of a small MobileNet against LiteRT's reference kernels. Prints Markdown.

Both are portable C or C++ on one thread, run the same INT8 plan, take and give floats, and take
turns. Usage: python benchmarks/c_export.py [--shared ../shared] [--limit 36] [--seconds 10]
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from eightfold.quant import quantize
from eightfold.quant.common.stopwatch import time_in_turns
from eightfold.quant.verify.c_host import HostBuild

COMPILERS = ("gcc -O2", "gcc -O3", "clang -O3", "clang -O3 -march=native")
Run = Callable[[], list[np.ndarray]]


def litert_reference(path: Path, image: np.ndarray) -> Run:
    interpreter = Interpreter(
        str(path), num_threads=1, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run() -> list[np.ndarray]:
        interpreter.set_tensor(given["index"], image)
        interpreter.invoke()
        return [interpreter.get_tensor(result["index"])]

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    parser.add_argument("--limit", type=int, default=36, help="calibration images")
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    source = args.shared / "wild" / "mbnet128_0.25_f.tflite"
    image = np.random.default_rng(0).uniform(-1, 1, (1, 128, 128, 3)).astype(np.float32)

    with tempfile.TemporaryDirectory() as folder:
        tflite, c = Path(folder, "net.tflite"), Path(folder, "net.c")
        options = {"mean": 127.5, "std": 127.5, "effort": "fast", "limit": args.limit}
        quantize(source, args.shared / "scenes" / "calib", output=[tflite, c], **options)
        runs = {
            "LiteRT reference kernels, INT8": litert_reference(tflite, image),
            "LiteRT reference kernels, float": litert_reference(source, image),
        }
        for command in map(str.split, COMPILERS):
            if shutil.which(command[0]):
                runs[f"Our C, `{' '.join(command)}`"] = partial(HostBuild(c, command).run, [image])

    times = time_in_turns(list(runs.values()), args.seconds, least=10, most=500)
    print("| Code | Best, ms | Median, ms | Speed against the first row, by best |")
    print("| --- | --- | --- | --- |")
    for name, own in zip(runs, times, strict=True):
        print(f"| {name} | {min(own):.2f} | {median(own):.2f} | {min(times[0]) / min(own):.1f}x |")


if __name__ == "__main__":
    main()
