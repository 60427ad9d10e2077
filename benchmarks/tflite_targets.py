"""Our files on Ethos-U, TFLite Micro and LiteRT, beside the published ones. See docs/tflite.md.

Files are kept in WORK, so a run can be resumed; empty it after changing the quantizer.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import wild_images
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from latency import print_header, print_row, race

from eightfold.quant import quantize
from eightfold.quant.verify.vendors import vela

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
sys.path += [str(ROOT / "tests"), str(SHARED / "reference")]

from support.micro import run_micro  # noqa: E402

TINY = {  # the float file, and the one published in INT8
    "wake-words": ("vww_96_float", "vww_96_int8"),
    "resnet-8": ("pretrainedResnet", "pretrainedResnet_quant"),
    "keywords": ("kws_ref_model_float32", "kws_ref_model"),
    "anomaly": ("model_ToyCar", "model_ToyCar_quant_fullint_micro_intio"),
}
FLOATS = {name: SHARED / "tiny" / f"{files[0]}.tflite" for name, files in TINY.items()} | {
    "mobilenet": SHARED / "wild" / "mbnet128_0.25_f.tflite",
    "orientation": SHARED / "wild" / "rapid_orientation.onnx",
    "mobilenetv3_small": SHARED / "modern" / "mobilenetv3_small.onnx",
    "yolox_nano": SHARED / "modern" / "yolox_nano.onnx",
}
MEAN_AND_STD = {"wake-words": (0, 255), "resnet-8": (0, 1), "mobilenet": (127.5, 127.5)}
NOISE = {"keywords": (49, 10, 1), "anomaly": (640,)}  # no real samples of these are at hand
SAMPLES = 8  # on which runtimes are compared


def calibration(name: str, work: Path) -> dict[str, Any]:
    if name in MEAN_AND_STD:
        mean, std = MEAN_AND_STD[name]
        return {"calib": SHARED / "scenes" / "calib", "mean": mean, "std": std}
    if name == "orientation":
        (folder := work / "pages").mkdir(exist_ok=True)
        for index, page in enumerate(() if any(folder.iterdir()) else wild_images.pages(0, True)):
            page.save(folder / f"{index:03}.png")
        return {"calib": folder, "mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
    if not (samples := work / f"{name}.npy").exists():
        if name in NOISE:
            np.save(
                samples, np.random.default_rng(0).normal(0, 10, (256, *NOISE[name])).astype("f4")
            )
        else:
            import modern

            np.save(samples, np.concatenate(modern.MODELS[name].calibration()))
    return {"calib": samples}


def our_file(name: str, target: str, work: Path, effort: str = "default") -> Path:
    """Its report is beside it."""
    path = work / f"{name}.{target}.{effort}.tflite"
    if not path.exists():
        options = calibration(name, work) | {"stats": work / f"{name}.stats", "explain": False}
        options |= {"target": target, "io": "int8", "effort": effort, "threads": 1}
        quantize(FLOATS[name], output=path, report=path.with_suffix(".json"), **options)
    return path


def published_file(name: str) -> Path:
    return SHARED / "tiny" / f"{TINY[name][1]}.tflite"


def sqnr(path: Path) -> str:
    return f"{json.loads(path.with_suffix('.json').read_text())['fidelity']['sqnr_db']:.1f}"


def loaded(path: Path, kernels: OpResolverType = OpResolverType.AUTO) -> Interpreter:
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter


def random_codes(interpreter: Interpreter) -> np.ndarray:
    shape = interpreter.get_input_details()[0]["shape"]
    return np.random.default_rng(0).normal(0, 30, (SAMPLES, *shape)).clip(-128, 127).astype("i1")


def answer(interpreter: Interpreter, x: np.ndarray) -> np.ndarray:
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def ethos_table(args: argparse.Namespace) -> None:
    print_header("Model", "File", "On the CPU", "Cycles", "SRAM, KiB", "SQNR, dB")
    for name in args.only:
        files = {"ours": our_file(name, "ethos-u", args.work)}
        if name in TINY:
            files["published"] = published_file(name)
        else:
            files["`--effort fast`"] = our_file(name, "ethos-u", args.work, "fast")
        for label, path in files.items():
            with tempfile.TemporaryDirectory() as folder:
                compiled = vela(path, "ethos-u55-128", Path(folder))
            kinds = Counter(kind for kind, _ in compiled.on_cpu)
            on_cpu = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "nothing"
            cycles, sram = compiled.cycles or 0, compiled.memory["SRAM"] / 1024
            fidelity = "" if label == "published" else sqnr(path)
            print_row(name, label, on_cpu, f"{cycles:,}", f"{sram:.0f}", fidelity)


def in_micro(path: Path, build: str | None) -> tuple[int, str]:
    """The largest difference from LiteRT's reference kernels, in output steps, and the arena."""
    codes = random_codes(reference := loaded(path, OpResolverType.BUILTIN_REF))
    wanted = np.stack([answer(reference, x) for x in codes]).astype(int)
    run = run_micro(path, [codes], 1, build)
    return np.abs(run.outputs[0] - wanted).max(), f"{run.arena_bytes:,}"


def micro_table(args: argparse.Namespace) -> None:
    print_header("Model", "Build", "Difference", "Arena, bytes", "Published: difference", "Arena")
    for name in (name for name in args.only if name in TINY):
        ours, theirs = our_file(name, "tflite-micro", args.work), published_file(name)
        for build in (None, *args.micro):
            label = Path(build or "installed").name
            print_row(name, label, *in_micro(ours, build), *in_micro(theirs, build))


def litert_table(args: argparse.Namespace) -> None:
    def contender(path: Path) -> Callable[[], Any]:
        answer(interpreter := loaded(path), random_codes(interpreter)[0])
        return interpreter.invoke

    print_header("Model", "Ours, ms", "Published, ms", "Ratio")
    for name in (name for name in args.only if name in TINY):
        files = (our_file(name, "litert", args.work), published_file(name))
        ours, theirs = race(list(map(contender, files)), args.rounds)
        print_row(name, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}")


def main() -> None:
    tables = {"ethos-u": ethos_table, "tflite-micro": micro_table, "litert": litert_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--targets", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--only", nargs="+", choices=FLOATS, default=list(FLOATS))
    parser.add_argument("--micro", nargs="*", default=[], help="folders with other builds of Micro")
    parser.add_argument("--rounds", type=int, default=10, help="turns that each file is timed for")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for target in args.targets:
        tables[target](args)


if __name__ == "__main__":
    main()
