"""How close our .tflite files stay to float in LiteRT, as Markdown. See docs/accuracy.md.

Files are kept in WORK; empty it after changing the quantizer.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from latency import print_header, print_row

from eightfold.quant import load_model, quantize
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.quant.report.scores import Fidelity, FidelityTally
from eightfold.runtime import FloatExecutor, Session

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.litert import xnnpack_share

SHARED = Path(__file__).resolve().parents[2] / "shared"
MOBILENET = SHARED / "wild" / "mbnet128_0.25_f.tflite"
MOBILENET_PIXELS = 127.5  # its mean and its std

Run = Callable[[np.ndarray], np.ndarray]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK", help="a folder for the INT8 files")
    parser.add_argument("models", type=Path, nargs="*", help="Flowers-102 classifiers, as IR")
    parser.add_argument("--limit", type=int, default=204, help="images to calibrate those on")
    parser.add_argument("--every", type=int, default=1, help="score on every Nth test image")
    parser.add_argument("--peer", action="store_true", help="compare with ai-edge-quantizer")
    return parser.parse_args()


def images(model: Path, folder: Path, options: DataOptions, every: int = 1) -> list[np.ndarray]:
    feeder, _ = plan_feeding(load_model(model), options, 1)
    paths = sorted(folder.rglob("*.jpg"))[::every]
    samples = (sample for path in paths for sample in feeder.open(path, "test", labels="none"))
    return [array for sample in samples for array in sample.inputs.values()]


def in_litert(path: Path, kernels: OpResolverType = OpResolverType.AUTO) -> Run:
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run(x: np.ndarray) -> np.ndarray:
        scale, zero_point = source["quantization"]
        codes = (np.rint(x / scale) + zero_point).clip(-128, 127) if scale else x
        interpreter.set_tensor(source["index"], codes.astype(source["dtype"]))
        interpreter.invoke()
        y, (scale, zero_point) = interpreter.get_tensor(result["index"]), result["quantization"]
        return (y.astype(np.float32) - zero_point) * scale if scale else y

    return run


def on_our_kernels(path: Path) -> Run:
    session = Session(load_model(path), threads=1)
    return lambda x: session.run({session.input_names[0]: x})[session.output_names[0]]


def fidelity(wanted: list[np.ndarray], got: Iterable[np.ndarray], last: str) -> Fidelity:
    tally = FidelityTally("", last, wanted[0].size)
    for pair in zip(wanted, got, strict=True):
        tally.add(*pair)
    return tally.result()


def reference_row(source: Path, args: argparse.Namespace) -> None:
    path, flowers = args.work / f"{source.stem}.tflite", SHARED / "flowers102"
    if not path.exists():
        quantize(source, flowers / "train", output=path, limit=args.limit)
    tests, model = images(source, flowers / "test", DataOptions(), args.every), load_model(source)
    executor, name = FloatExecutor(model), model.graph.inputs[0].name or ""
    wanted = [next(iter(executor.run({name: x}).values())) for x in tests]
    tests = [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for x in tests]
    ours, theirs = (
        fidelity(wanted, map(run, tests), "Gemm") for run in (on_our_kernels(path), in_litert(path))
    )
    assert ours.kl and theirs.kl
    tensors = Interpreter(str(path)).get_tensor_details()
    floats = sum(tensor["dtype"] == np.float32 for tensor in tensors)
    taken = "{} of {}".format(*xnnpack_share(path))
    figures = (f"{ours.kl:.5f}", f"{theirs.kl:.5f}", f"{theirs.kl / ours.kl:.2f}")
    print_row(source.stem, len(tests), *figures, floats, taken)


def with_signature(path: Path) -> bytearray:
    """The peer feeds a model through a signature, and this one is too old to have any."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph, builder = model.subgraphs[0], flatbuffers.Builder()
    ends = [schema.TensorMapT("x", graph.inputs[0])], [schema.TensorMapT("y", graph.outputs[0])]
    model.signatureDefs = [schema.SignatureDefT(*ends, signatureKey="run")]
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


def peer_file(path: Path, calibration: list[np.ndarray]) -> None:
    """Its documented recipe for full-integer int8."""
    from ai_edge_quantizer import quantizer, recipe

    peer = quantizer.Quantizer(with_signature(MOBILENET), recipe.static_wi8_ai8())
    statistics = peer.calibrate({"run": [{"x": x} for x in calibration]}, num_threads=1)
    peer.quantize(statistics, enable_progress_report=False).export_model(str(path))


def peer_table(work: Path) -> None:
    options, scenes = DataOptions(MOBILENET_PIXELS, MOBILENET_PIXELS), SHARED / "scenes"
    peer = f"ai-edge-quantizer {importlib.metadata.version('ai-edge-quantizer')}"
    files = {"eightfold": work / "mobilenet.tflite", peer: work / "mobilenet.peer.tflite"}
    if not files["eightfold"].exists():
        pixels = {"mean": options.mean, "std": options.std}
        quantize(MOBILENET, scenes / "calib", output=files["eightfold"], **pixels)
    if not files[peer].exists():
        peer_file(files[peer], images(MOBILENET, scenes / "calib", options))
    tests = images(MOBILENET, scenes / "test", options)
    wanted = list(map(in_litert(MOBILENET), tests))
    print_header("Quantizer", "Kernels", "Images", "KL", "Same top class", "SQNR")
    for name, path in files.items():
        for label, kernels in (("XNNPACK", "AUTO"), ("reference", "BUILTIN_REF")):
            run = in_litert(path, getattr(OpResolverType, kernels))
            found = fidelity(wanted, map(run, tests), "Softmax")
            figures = (f"{found.kl:.4f}", f"{found.agreement:.1f}%", f"{found.sqnr_db:.1f} dB")
            print_row(name, label, len(tests), *figures)


def main() -> None:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    print(f"LiteRT {importlib.metadata.version('ai-edge-litert')}")
    if args.models:
        kls = ("KL on our kernels", "KL in LiteRT", "Ratio")
        print_header("Model", "Images", *kls, "Float tensors", "Delegation")
    for source in args.models:
        reference_row(source, args)
    if args.peer:
        peer_table(args.work)


if __name__ == "__main__":
    main()
