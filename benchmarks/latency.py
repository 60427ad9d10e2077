"""Batch-1 latency, load time and memory of eightfold beside its peers. See docs/speed.md."""

import argparse
import importlib.metadata
import importlib.util
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import runtimes
from runtimes import Inputs, Run

from eightfold.runtime import available_isas

OURS, FLOAT = "eightfold", "onnxruntime FP32"
# Each runtime's INT8 files in the cache, by what follows the model's name: ours, then its own.
FILES = {
    OURS: [".int8.onnx"],
    "onnxruntime": [".int8.onnx", ".ort.onnx", ".dynamic.onnx"],
    "openvino": [".int8.xml", ".nncf.xml"],
    "litert": [".int8.tflite"],
}
BURST_SECONDS = 0.15
# Workers of the contender before may still be spinning.
PAUSE_SECONDS = 0.05


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of float models, as NAME.onnx")
    parser.add_argument("cache", type=Path, help="a folder of INT8 files; missing ones are made")
    parser.add_argument("--calib", type=Path, help="images, needed to make our missing files")
    parser.add_argument("--only", default="*", metavar="GLOB", help="the names to take")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15, help="turns that each contender gets")
    parser.add_argument("--isa", choices=available_isas(), default=available_isas()[0])
    return parser.parse_args()


def noise_for(model: Path, seed: int = 0) -> Inputs:
    graph, random = ir.load(model).graph, np.random.default_rng(seed)
    return {
        value.name: random.normal(
            size=[size if isinstance(size, int) else 1 for size in value.shape]
        ).astype(value.dtype.numpy())
        for value in graph.inputs
        if value.name and value.shape is not None and value.dtype and not value.is_initializer()
    }


def is_transformer(model: Path) -> bool:
    return any(node.op_type == "LayerNormalization" for node in ir.load(model).graph)


def make_peer_file(model: Path, target: Path) -> None:
    """Each peer's documented recipe. Calibrating on noise costs accuracy, but not speed."""
    samples = [noise_for(model, seed) for seed in range(4)]
    if target.suffix == ".xml":
        import nncf
        import openvino

        source = openvino.Core().read_model(model)
        kind = nncf.ModelType.TRANSFORMER if is_transformer(model) else None
        quantized = nncf.quantize(
            source, nncf.Dataset(samples), subset_size=len(samples), model_type=kind
        )
        openvino.save_model(quantized, target, compress_to_fp16=False)
        return
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Inputs | None:  # type: ignore[override]
            return samples.pop() if samples else None

    with tempfile.TemporaryDirectory() as folder:
        folded = Path(folder, "folded.onnx")
        source = onnx.load(model)
        if min(entry.version for entry in source.opset_import if not entry.domain) < 13:
            model = Path(folder, "upgraded.onnx")  # per-channel scales need this opset
            onnx.save(onnx.version_converter.convert_version(source, 13), model)
        quantization.quant_pre_process(model, folded, skip_symbolic_shape=True)
        if target.name.endswith(".dynamic.onnx"):
            quantization.quantize_dynamic(folded, target, ["MatMul"], per_channel=True)
            return
        uint8 = quantization.QuantType.QUInt8
        quantization.quantize_static(
            folded, target, Reader(), per_channel=True, activation_type=uint8
        )


def int8_files(model: Path, cache: Path, calib: Path | None) -> list[tuple[str, Path]]:
    found = []
    for runtime, endings in FILES.items():
        if runtime == "litert" and not importlib.util.find_spec("ai_edge_litert"):
            continue
        for ending in endings:
            if ending == ".dynamic.onnx" and not is_transformer(model):
                continue
            path = cache / (model.stem + ending)
            if not path.exists() and not ending.startswith(".int8"):
                make_peer_file(model, path)
            elif not path.exists() and calib:
                command = ["quantize", model, "--calib", calib, "--effort", "fast", "-o", path]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            if path.exists():
                found.append((runtime, path))
            elif runtime == OURS:
                sys.exit(f"{path} is missing. Give --calib IMAGES to have it made.")
            else:
                print(f"Left out: {path.name} is missing, and --calib is not given.")
    return found


def race(contenders: list[Run], rounds: int) -> list[float]:
    """Each contender's lowest median over its bursts, in ms. They take turns."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, run in enumerate(contenders):
            time.sleep(PAUSE_SECONDS)
            run()  # refills the caches
            marks = [time.perf_counter()]
            while len(marks) < 4 or marks[-1] < marks[0] + BURST_SECONDS:
                run()
                marks.append(time.perf_counter())
            best[index] = min(best[index], 1000 * float(np.median(np.diff(marks))))
    return best


def latencies(
    model: Path, files: list[tuple[str, Path]], threads: int, args: argparse.Namespace
) -> dict[str, tuple[float, Path]]:
    """For each runtime, the time and the name of its fastest file."""
    inputs = noise_for(model)
    contenders = [
        runtimes.eightfold(path, inputs, threads, args.isa)
        if runtime == OURS
        else runtimes.LOADERS[runtime](path, inputs, threads)
        for runtime, path in files
    ]
    times = race([*contenders, runtimes.onnxruntime(model, inputs, threads)], args.rounds)
    results = sorted(zip(times, [*files, (FLOAT, model)], strict=True), reverse=True)
    return {runtime: (milliseconds, path) for milliseconds, (runtime, path) in results}


def load_cost(runtime: str, path: Path, inputs: Inputs) -> str:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), allow_pickle=False, **inputs)
        command = [sys.executable, runtimes.__file__, runtime, path, Path(folder, "inputs.npz")]
        outputs = [subprocess.run(command, check=True, capture_output=True) for _ in range(3)]
    seconds, before, after = min([float(n) for n in out.stdout.split()] for out in outputs)
    return f"{1000 * seconds:.0f} ms, {after:.0f} MB ({after - before:+.0f})"


def describe_machine(isa: str) -> str:
    cpu = platform.processor()
    if (info := Path("/proc/cpuinfo")).exists():
        fields = (line.partition(":") for line in info.read_text().split("\n\n")[0].splitlines())
        wanted = ("model name", "cpu family", "model")
        cpu = ", ".join(f"{k.strip()} {v.strip()}" for k, _, v in fields if k.strip() in wanted)
    packages = {"eightfold", "onnxruntime", "openvino", "nncf", "ai-edge-litert"}
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in sorted(packages & set(installed)))
    return f"CPU: {cpu}; {isa} kernels\n{versions}, Python {platform.python_version()}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def main() -> None:
    args = parse_arguments()
    args.cache.mkdir(parents=True, exist_ok=True)
    models = sorted(args.models.glob(f"{args.only}.onnx"))
    if not models:
        sys.exit(f"{args.models} holds no {args.only}.onnx.")
    files = {model: int8_files(model, args.cache, args.calib) for model in models}
    names = [name for name in FILES if all(name in dict(found) for found in files.values())]
    print(describe_machine(args.isa))
    print("\nLatency in ms. * marks a peer that ran our file faster than its own.")
    print_header("Model", "Threads", *names, FLOAT, "Against the best peer")
    ratios, fastest = [], {}
    for model in models:
        for threads in args.threads:
            best = latencies(model, files[model], threads, args)
            fastest.setdefault(model, best)
            ratios.append(min(best[name][0] for name in best if name != OURS) / best[OURS][0])
            cells = [
                f"{best[name][0]:.2f}"
                + "*" * (len(FILES.get(name, ())) > 1 and ".int8." in best[name][1].name)
                for name in (*names, FLOAT)
            ]
            print_row(model.stem, threads, *cells, f"{ratios[-1]:.2f}x")
    print(f"\nLeast {min(ratios):.2f}x, geometric mean {statistics.geometric_mean(ratios):.2f}x.")

    print("\nLoading and running once in a new process: time, peak memory (and its rise).")
    print_header("Model", *names)
    for model, best in fastest.items():
        print_row(model.stem, *(load_cost(n, best[n][1], noise_for(model)) for n in names))


if __name__ == "__main__":
    main()
