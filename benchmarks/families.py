"""Hard-swish and SiLU networks and a detector, beside NNCF. See docs/accuracy.md.

A MODEL is the name of one in the reference data, or the ONNX file of a 224x224 ImageNet
classifier. Files are kept in WORK, so a run can be resumed; empty it after changing the quantizer.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from eightfold.quant import quantize

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "shared" / "reference"))

import modern

COLUMNS = {  # how the judge runs each file
    "NNCF in OpenVINO": "{}.nncf.xml",
    "eightfold": "eightfold:{}.onnx",
    "In onnxruntime": "{}.onnx",
    "8 bits alone, in LiteRT": "{}.tflite",
    "For TensorRT, in onnxruntime": "{}.tensorrt.onnx",
}
TARGETS = {".onnx": None, ".tflite": None, ".tensorrt.onnx": "tensorrt"}


def write_files(model: modern.Classifier | modern.Detector, stem: Path) -> None:
    samples, stats, peer = (Path(f"{stem}{end}") for end in (".npy", ".stats", ".nncf.xml"))
    np.save(samples, np.concatenate(model.calibration()))
    for ending, target in TARGETS.items():
        if not (ours := Path(f"{stem}{ending}")).exists():
            options = {"stats": stats, "target": target, "explain": False}
            result = quantize(model.file, samples, output=ours, **options)
            Path(f"{ours}.txt").write_text(str(result.report))
    if not peer.exists():
        modern.nncf_file(model, peer)


def cell(figures: dict[str, float]) -> str:
    if "kl" in figures:
        return f"{figures['kl']:.3g}"
    return f"{figures['float_map'] - figures['map']:.2f} / {100 - figures['agreement']:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print("| Model |", " | ".join(COLUMNS), "|\n|", "--- | " * (len(COLUMNS) + 1))
    for name in args.models:
        model = modern.MODELS.get(name) or modern.Classifier(Path(name))
        write_files(model, stem := args.work / model.file.stem)
        scores = model.scores([modern.runner(spec.format(stem)) for spec in COLUMNS.values()])
        print(f"| {stem.name} |", " | ".join(map(cell, scores)), "|", flush=True)


if __name__ == "__main__":
    main()
