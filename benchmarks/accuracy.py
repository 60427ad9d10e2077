"""How close to FP32 eightfold and its peers stay, as Markdown tables. See docs/accuracy.md.

Every figure is of a written file. Files and outputs are kept in WORK, so a run can be resumed;
empty it after changing the quantizer.
"""

import argparse
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from processes import cost_of
from threadpoolctl import threadpool_limits

from eightfold.datasets import Sample
from eightfold.quant import load_model, save_model
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.pixels import Normalisation
from eightfold.quant.scheme.plan import Recipe
from eightfold.runtime import Session

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED / "reference"))

import build  # noqa: E402
import score  # noqa: E402
import unseen_model  # noqa: E402

MODELS = ["resnet50vd-flowers", "resnet18-flowers", "efficientnet-lite0-flowers"]
# Each peer, and how it thins the 1,020 training images. Percentile needs 6.6 GB for 51.
PEERS = {"ort": 5, "ort-percentile": 20, "ort-7bit": 5, "nncf": 5, "nncf-accurate": 5}
IMAGES = 204
TRAIN = SHARED / "flowers102" / "train"
QUANTIZE = [sys.executable, "-c", "from eightfold.quant.cli import quantize_main as m; exit(m())"]
THREADS = os.cpu_count() or 1
ABLATION = {
    "min-max ranges and bias correction": Recipe(),
    "+ ranges by effect": Recipe(ranges_by_effect=True),
    "+ equalisation": Recipe(ranges_by_effect=True, equalise=True),
    "+ error-feedback rounding": Recipe(ranges_by_effect=True, equalise=True, feedback=True),
}
DRIFT = "+ biases fitted in order"


def calibration_images(count: int) -> list[Path]:
    """204 gives every fifth, as the peers get."""
    paths = [path for path, _ in score.labelled(TRAIN)]
    return [paths[number * len(paths) // count] for number in range(count)]


class Bench:
    """One model's files, each made when it is first asked for."""

    def __init__(self, name: str, work: Path) -> None:
        self.name, self.work, self.source = name, work, work / f"{name}.onnx"
        if not self.source.with_suffix(".xml").exists():
            if name == unseen_model.NAME:
                unseen_model.write(self.source, TRAIN)
            else:
                build.main(str(work), name)

    def our_command(self, target: Path, effort: str, images: int) -> list[object]:
        folder = self.work / f"calib{images}"
        folder.mkdir(exist_ok=True)
        for number, path in enumerate(calibration_images(images)):
            shutil.copyfile(path, folder / f"{number:04}.jpg")
        flags = ["--calib", folder, "--limit", images, "--effort", effort, "-o", target]
        return [*QUANTIZE, self.source.with_suffix(".xml"), *flags]

    def peer_command(self, peer: str) -> list[object]:
        script = SHARED / "reference" / "peers.py"
        return [sys.executable, script, peer, self.source, TRAIN, self.work, PEERS[peer]]

    def ours(self, effort: str = "default", images: int = IMAGES, suffix: str = ".xml") -> Path:
        written = self.work / f"{self.name}.{effort}{images}.xml"
        if not written.exists():
            cost_of(self.our_command(written, effort, images))
        if not written.with_suffix(suffix).exists():
            save_model(load_model(written), written.with_suffix(suffix))
        return written.with_suffix(suffix)

    def peer(self, peer: str) -> Path:
        path = self.work / f"{self.name}.{peer}.{'xml' if 'nncf' in peer else 'onnx'}"
        if not path.exists():
            cost_of(self.peer_command(peer))
        return path

    def ablated(self, step: str) -> Path:
        """With the steps up to `step` taken, whether or not they help."""
        paths = {
            s: self.work / f"{self.name}.step{n}.onnx" for n, s in enumerate([*ABLATION, DRIFT])
        }
        if not paths[DRIFT].exists():
            images = calibration_images(IMAGES)
            samples = (Sample(path.name, {"x": score.prepare(path)}, None) for path in images)
            normalisations = {"x": Normalisation(score.MEAN, score.STD, axis=1)}
            model, settings = (
                simplify(load_model(self.source)),
                Settings("best", threads=THREADS, normalisations=normalisations),
            )
            with threadpool_limits(1):
                calibrated = calibrate(model, samples, IMAGES, settings)
                for name, recipe in ABLATION.items():
                    plan = calibrated.planner.plan(recipe)
                    save_model(calibrated.rewrite(plan), paths[name])
                save_model(calibrated.rewrite(calibrated.correct_drift(plan)), paths[DRIFT])
        return paths[step]

    def cell(self, path: Path, own_runtime: bool = False, every: int = 1) -> str:
        """KL, changed answers in percent, and the top-1 drop with its paired 95% interval."""
        labels = np.array([label for _, label in test_images()])[::every]
        wanted, got = logits(self.source, True, 1)[::every], logits(path, own_runtime, every)
        figures = score.compare(wanted, got, labels)
        lost = 100.0 * (wanted.argmax(1) == labels) - 100.0 * (got.argmax(1) == labels)
        interval = 1.96 * lost.std(ddof=1) / len(lost) ** 0.5
        drop = f" / {lost.mean():.2f} ± {interval:.2f}" if every == 1 else ""
        return f"{figures['kl']:.5f} / {figures['flips_percent']:.1f}{drop}"


@functools.cache
def test_images() -> list[tuple[Path, int]]:
    return score.labelled(SHARED / "flowers102" / "test")


def logits(path: Path, own_runtime: bool, every: int) -> np.ndarray:
    kept = path.with_name(f"{path.name}.{'own' if own_runtime else 'ours'}.{every}.npy")
    if not kept.exists():
        if own_runtime:
            run = score.runner(path, threads=1)
        else:
            session = Session(load_model(path), threads=1)
            run = lambda x: session.run({"x": x})["logits"]  # noqa: E731
        np.save(kept, score.logits(run, (score.prepare(p) for p, _ in test_images()[::every])))
    return np.load(kept)


Rows = dict[str, Callable[[Bench], str]]


def peers_table() -> Rows:
    return {
        **{peer: lambda b, p=peer: b.cell(b.peer(p), own_runtime=True) for peer in PEERS},
        "eightfold": lambda b: b.cell(b.ours()),
        "eightfold, in onnxruntime": lambda b: b.cell(b.ours(suffix=".onnx"), own_runtime=True),
        "eightfold, in OpenVINO": lambda b: b.cell(b.ours(), own_runtime=True),
    }


def unseen_table() -> Rows:
    peers = ("ort", "nncf")
    rows: Rows = {peer: lambda b, p=peer: b.cell(b.peer(p), True, every=5) for peer in peers}
    return rows | {"eightfold": lambda b: b.cell(b.ours(), every=5)}


def steps_table() -> Rows:
    return {step: lambda b, s=step: b.cell(b.ablated(s), every=3) for step in (*ABLATION, DRIFT)}


def efforts_table() -> Rows:
    runs = [("fast", IMAGES), ("best", IMAGES), *(("default", n) for n in (16, 64, IMAGES, 1020))]
    return {
        f"`{e}`, {n} images": lambda b, e=e, n=n: b.cell(b.ours(e, n), every=3) for e, n in runs
    }


TABLES = {
    "peers": peers_table,
    "unseen": unseen_table,
    "steps": steps_table,
    "efforts": efforts_table,
}


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for table in args.tables:
        names = [unseen_model.NAME] if table == "unseen" else args.models
        benches = [Bench(name, args.work) for name in names]
        print()
        print_row([table, *names])
        print_row(["---"] * (len(names) + 1))
        for label, cell in TABLES[table]().items():
            print_row([label, *map(cell, benches)])


if __name__ == "__main__":
    main()
