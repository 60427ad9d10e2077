"""Fidelity and latency of seven real models, beside onnxruntime. See docs/accuracy.md.

MODELS holds the seven files, and SCENES photographs in calib/ and test/. Pages, face crops and INT8
files are made once and kept in CACHE; delete CACHE/*.int8.onnx to quantize again.
"""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import runtimes
import wild_images
from latency import describe_machine, print_header, print_row, race
from runtimes import Inputs

from eightfold.quant import load_model, save_model
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.quant.report.layers.gates import is_gate
from eightfold.runtime import Session, available_isas

DETECTOR = "version-RFB-320.onnx"
PEER_METHODS = ("MinMax", "Percentile")
PROBABILITY_FLOOR = 1 / 512


@dataclass(frozen=True)
class Wild:
    name: str
    file: str
    images: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    classifies: bool = False


IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
MODELS = [
    Wild("mobilenet", "mbnet128_0.25_f.tflite", "scenes", (127.5,), (127.5,), classifies=True),
    Wild("deeplab", "deeplabv3_257_mv_gpu.tflite", "scenes", (127.5,), (127.5,)),
    Wild("faces", DETECTOR, "scenes", (127,), (128,)),
    Wild("selfie", "selfie_segmentation_landscape.onnx", "scenes", (0,), (255,)),
    Wild("text", "ch_PP-OCRv4_det_infer.onnx", "pages", (127.5,), (127.5,)),
    Wild("orientation", "rapid_orientation.onnx", "turned-pages", *IMAGENET, classifies=True),
    Wild("landmarks", "landmarks-regression-retail-0009.xml", "face-crops", (0,), (1,), bgr=True),
]


def parse_arguments() -> argparse.Namespace:
    names = [model.name for model in MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the seven float models")
    parser.add_argument("scenes", type=Path, help="photographs, in calib/ and test/")
    parser.add_argument("cache", type=Path, help="for images and INT8 files; missing ones are made")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=10, help="turns that each contender gets")
    parser.add_argument("--isa", choices=available_isas(), default=available_isas()[0])
    return parser.parse_args()


def image_folder(wild: Wild, split: str, args: argparse.Namespace) -> Path:
    if wild.images == "scenes":
        return args.scenes / split
    folder = args.cache / wild.images / split
    if not folder.exists():
        if wild.images == "face-crops":
            images = list(wild_images.faces(args.models / DETECTOR, args.scenes / split))
        else:
            images = list(wild_images.pages(int(split == "test"), wild.images == "turned-pages"))
        folder.mkdir(parents=True)
        for index, image in enumerate(images):
            image.save(folder / f"{index:03}.png")
    return folder


def samples(wild: Wild, split: str, args: argparse.Namespace) -> list[Inputs]:
    options = DataOptions(wild.mean, wild.std, bgr=wild.bgr)
    feeder, _ = plan_feeding(load_model(args.models / wild.file), options, 1)
    return [sample.inputs for sample in feeder.open(image_folder(wild, split, args), split)]


def float_file(wild: Wild, args: argparse.Namespace) -> Path:
    """As ONNX, at an opset that allows per-channel scales, and otherwise as it was."""
    path = args.cache / f"{wild.name}.onnx"
    if not path.exists():
        save_model(load_model(args.models / wild.file), path)
    return path


def our_file(wild: Wild, args: argparse.Namespace) -> Path:
    path = args.cache / f"{wild.name}.int8.onnx"
    if not path.exists():
        mean, std = (",".join(map(str, values)) for values in (wild.mean, wild.std))
        command = ["quantize", args.models / wild.file, "-o", path, "--mean", mean, "--std", std]
        command += ["--calib", image_folder(wild, "calib", args), *["--bgr"] * wild.bgr]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def peer_file(wild: Wild, method: str, args: argparse.Namespace) -> Path:
    path = args.cache / f"{wild.name}.ort-{method.lower()}.onnx"
    if path.exists():
        return path
    from onnxruntime import quantization

    feeds = samples(wild, "calib", args)

    class Reader(quantization.CalibrationDataReader):
        """Gives one sample at a time, or the percentile method would hold all activations."""

        def __len__(self) -> int:
            return len(feeds)

        def set_range(self, start_index: int, end_index: int) -> None:
            self.waiting = feeds[start_index:end_index]

        def get_next(self) -> Inputs | None:  # type: ignore[override]
            return self.waiting.pop() if self.waiting else None

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        folded = Path(folder, "folded.onnx")
        quantization.quant_pre_process(float_file(wild, args), folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            path,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            extra_options={"CalibStridedMinMax": 1},
        )
    return path


def run_onnxruntime(path: Path, feeds: list[Inputs], exact: bool) -> list[list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if exact:  # without VNNI its sums would otherwise saturate
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    return [list(map(np.asarray, session.run(None, feed))) for feed in feeds]


def sqnr_db(exact: np.ndarray, rounded: np.ndarray) -> float:
    signal, noise = (np.square(x).sum(dtype=np.float64) for x in (exact, exact - rounded))
    return 10 * np.log10(signal / noise)


def divergence(exact: np.ndarray, rounded: np.ndarray) -> float:
    p, q = (np.maximum(x, PROBABILITY_FLOOR, dtype=np.float64) for x in (exact, rounded))
    p, q = (x / x.sum(axis=-1, keepdims=True) for x in (p, q))
    return (p * np.log(p / q)).sum(axis=-1).mean()


def convolutions_in_int8(path: Path, session: Session) -> str:
    kinds = ("Conv", "ConvTranspose")
    total = sum(node.op_type in kinds and not is_gate(node) for node in load_model(path).graph)
    return f"{total - sum(node.op_type in kinds for node in session.float_nodes)} of {total}"


def print_fidelity(wild: Wild, args: argparse.Namespace) -> None:
    feeds, session = samples(wild, "test", args), Session(our_file(wild, args), isa=args.isa)
    exact = run_onnxruntime(float_file(wild, args), feeds, exact=False)
    contenders = [[list(session.run(feed).values()) for feed in feeds]]
    contenders += [run_onnxruntime(peer_file(wild, m, args), feeds, True) for m in PEER_METHODS]
    share = convolutions_in_int8(our_file(wild, args), session)
    for index, output in enumerate(session.output_names):
        truth, *others = (np.concatenate([y[index] for y in ys]) for ys in (exact, *contenders))
        cells = [
            f"{sqnr_db(truth, y):.1f}"
            + (f" / {divergence(truth, y):.2g}" if wild.classifies else "")
            for y in others
        ]
        name = wild.name + f", `{output}`" * (len(session.output_names) > 1)
        print_row(name, len(feeds), share, *cells)


def print_latency(wild: Wild, args: argparse.Namespace) -> None:
    feed = samples(wild, "test", args)[0]
    peers = [float_file(wild, args), peer_file(wild, PEER_METHODS[0], args), our_file(wild, args)]
    for threads in args.threads:
        contenders = [runtimes.eightfold(our_file(wild, args), feed, threads, args.isa)]
        contenders += [runtimes.onnxruntime(path, feed, threads) for path in peers]
        ours, *others = times = race(contenders, args.rounds)
        print_row(wild.name, threads, *(f"{t:.3g}" for t in times), f"{min(others) / ours:.2f}x")


def main() -> None:
    args = parse_arguments()
    args.cache.mkdir(parents=True, exist_ok=True)
    chosen = [wild for wild in MODELS if wild.name in args.only]
    for wild, method in itertools.product(chosen, PEER_METHODS):
        our_file(wild, args)
        peer_file(wild, method, args)
    print(describe_machine(args.isa))
    print("\nSQNR against float in dB, and for a classifier, KL(float || INT8).")
    peers = ["onnxruntime, min-max", "onnxruntime, percentile"]
    print_header("Model", "Images", "INT8 convolutions", "eightfold", *peers)
    for wild in chosen:
        print_fidelity(wild, args)
    print("\nLatency in ms.")
    peers = ["onnxruntime FP32", "onnxruntime INT8", "onnxruntime on our file"]
    print_header("Model", "Threads", "eightfold", *peers, "Against the best")
    for wild in chosen:
        print_latency(wild, args)


if __name__ == "__main__":
    main()
