"""Time and memory against the number of images and of layers, as Markdown tables.

Every figure is of a whole process. See docs/scale.md.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from processes import cost_of

EIGHTFOLD = [sys.executable, "-c", "from eightfold.quant.cli import main; exit(main())"]
CHANNELS, CLASSES = 8, 10
LAYERS_FOR_IMAGES, IMAGES_FOR_LAYERS = 8, 24


def residual_chain(layers: int, side: int) -> onnx.ModelProto:
    """A stem, blocks of two 3x3 convolutions with BatchNorm and a shortcut, and a dense head."""
    random, nodes, constants = np.random.default_rng(0), [], []

    def add(op_type: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        name, names = f"{op_type}{len(nodes)}", []
        for at, operand in enumerate(inputs):
            names.append(operand if isinstance(operand, str) else f"{name}.{at}")
            if not isinstance(operand, str):
                constants.append(numpy_helper.from_array(operand.astype(np.float32), names[-1]))
        nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def normalised_conv(x: str, depth: int, gain: float) -> str:
        weights = random.normal(0, (9 * depth) ** -0.5, (CHANNELS, depth, 3, 3))
        gamma, variance = random.uniform(0.5, 1.5, (2, CHANNELS))
        beta, mean = random.normal(0, 0.1, (2, CHANNELS))
        x = add("Conv", x, weights, pads=[1] * 4)
        return add("BatchNormalization", x, gain * gamma, gain * beta, mean, variance)

    x = add("Relu", normalised_conv("x", 3, 1))
    for _ in range(layers // 2 - 1):
        inner = add("Relu", normalised_conv(x, CHANNELS, 1))
        # Small branches keep the sum finite at any depth.
        x = add("Relu", add("Add", x, normalised_conv(inner, CHANNELS, layers**-0.5)))
    x = add("Flatten", add("GlobalAveragePool", x))
    y = add("Gemm", x, random.normal(0, 1, (CHANNELS, CLASSES)), np.zeros(CLASSES))
    ends = [("x", [1, 3, side, side]), (y, [1, CLASSES])]
    source, result = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in ends)
    graph = helper.make_graph(nodes, "chain", [source], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_images(folder: Path, count: int) -> Path:
    """JPEG files of smooth noise, in class folders."""
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((40, 40)).save(path)
    return folder


def print_table(
    unit: str, sizes: Sequence[int], commands: Mapping[str, Callable[[int], list[object]]]
) -> None:
    """Time is linear if the cost of each further one stays the same down the rows."""
    print(f"\n| Command | {unit.title()}s | Seconds | CPU seconds |", end="")
    print(f" CPU ms per further {unit} | Peak MB |\n| --- |{' ---: |' * 5}")
    for name, command in commands.items():
        last_size, last_cpu = 0, 0.0
        for size in sizes:
            seconds, megabytes, cpu = cost_of([*EIGHTFOLD, *command(size)])
            slope = f"{1000 * (cpu - last_cpu) / (size - last_size):.2f}" if last_size else ""
            cells = f"{size:,} | {seconds:.1f} | {cpu:.1f} | {slope} | {megabytes:.0f}"
            print(f"| `{name}` | {cells} |", flush=True)
            last_size, last_cpu = size, cpu


def against_images(work: Path, counts: Sequence[int]) -> None:
    model, int8 = work / "shallow.onnx", work / "shallow.int8.onnx"
    onnx.save(residual_chain(LAYERS_FOR_IMAGES, 32), model)
    folders = {count: write_images(work / f"images{count}", count) for count in counts}
    commands = {
        "quantize": lambda n: ["quantize", model, "--calib", folders[n], "--limit", n, "-o", int8],
        "eval": lambda n: ["eval", model, int8, "--data", folders[n]],
    }
    print_table("image", counts, commands)


def against_layers(work: Path, depths: Sequence[int]) -> None:
    images = write_images(work / "few", IMAGES_FOR_LAYERS)
    for depth in depths:
        onnx.save(residual_chain(depth, 8), work / f"chain{depth}.onnx")

    def at(effort: str) -> Callable[[int], list[object]]:
        return lambda n: [
            "quantize",
            work / f"chain{n}.onnx",
            "--calib",
            images,
            "--effort",
            effort,
        ]

    print_table("layer", depths, {f"quantize --effort {e}": at(e) for e in ("fast", "default")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="*", default=[1000, 4000, 10000])
    parser.add_argument("--layers", type=int, nargs="*", default=[250, 1000, 2000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.images:
            against_images(Path(folder), args.images)
        if args.layers:
            against_layers(Path(folder), args.layers)


if __name__ == "__main__":
    main()
