"""KL(float || INT8) of the compiled C export, beside that of our ONNX file. Prints Markdown.

Usage: python benchmarks/c_fidelity.py REFERENCE_MODELS [--limit 36] [--every 10]
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from eightfold.datasets import Sample
from eightfold.quant import load_model, quantize
from eightfold.quant.inputs.boundary import class_count
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.quant.report.scores import FidelityTally
from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import FloatExecutor, Session

SHARED = Path(__file__).resolve().parents[2] / "shared"


def samples_of(model: Path, images: Sequence[Path], scaling: float | None) -> list[Sample]:
    with tempfile.TemporaryDirectory() as folder:
        for index, image in enumerate(images):
            Path(folder, f"{index:05}{image.suffix}").symlink_to(image)
        feeder, _ = plan_feeding(load_model(model), DataOptions(scaling, scaling), threads=1)
        return list(feeder.open(folder, "test"))


def row(model: Path, calib: Path, images: Sequence[Path], scaling: float | None, limit: int) -> str:
    """`scaling` is both the mean and the std, where they are not ImageNet's."""
    samples, loaded = samples_of(model, images, scaling), load_model(model)
    options = {"limit": limit, "mean": scaling, "std": scaling}
    session = Session(quantize(model, calib, [samples[0].inputs], **options).model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.c")
        report = quantize(model, calib, [samples[0].inputs], output=path, **options).report
        build = HostBuild(path)
    ours, in_c = (FidelityTally("", "", class_count(loaded)) for _ in range(2))
    original = FloatExecutor(loaded)
    for sample in samples:
        (wanted,) = original.run(sample.inputs).values()
        ours.add(wanted, *session.run(sample.inputs).values())
        in_c.add(wanted, *build.run(list(sample.inputs.values())))
    own_kl, c_kl = ours.result().kl, in_c.result().kl
    figures = f"{len(samples)} | {own_kl:.4f} | {c_kl:.4f} | {c_kl / own_kl:.2f}"
    return f"| `{model.stem}` | {figures} | {report.int8_models[0].notes[0]} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder of the built reference models")
    parser.add_argument("--limit", type=int, default=36, help="calibration images")
    parser.add_argument("--every", type=int, default=10, help="score every Nth flower")
    args = parser.parse_args()
    flowers, scenes = SHARED / "flowers102", SHARED / "scenes"
    print("| Model | Images | KL, `.onnx` | KL, compiled C | Ratio | Summary |")
    print("| --- | --- | --- | --- | --- | --- |")
    mobilenet, images = SHARED / "wild" / "mbnet128_0.25_f.tflite", sorted(scenes.glob("test/*"))
    print(row(mobilenet, scenes / "calib", images, 127.5, args.limit), flush=True)
    images = sorted(flowers.glob("test/*/*"))[:: args.every]
    for name in ("efficientnet-lite0-flowers.onnx", "resnet18-flowers.onnx"):
        print(row(args.models / name, flowers / "train", images, None, args.limit), flush=True)


if __name__ == "__main__":
    main()
