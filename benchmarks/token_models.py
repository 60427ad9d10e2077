"""Transformers and hybrids beside NNCF and onnxruntime. See docs/accuracy.md.

A MODEL is the name of one in the reference data, or an ONNX file from export_models.py. Files are
kept in WORK, so a run can be resumed; empty it after changing the quantizer.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data import topics

import numpy as np
import runtimes
from accuracy import QUANTIZE, SHARED
from latency import describe_machine, print_header, print_row, race
from processes import cost_of
from runtimes import Inputs

from eightfold.quant import load_model
from eightfold.runtime import Session, available_isas

sys.path.insert(0, str(SHARED / "reference"))

import modern
import score

TOKENS_TIMED = 128


def paragraphs(tokenizer_file: Path) -> list[Inputs]:
    """Of Python's manual, which comes with every interpreter."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS_TIMED)
    texts = {" ".join(p.split()) for text in topics.topics.values() for p in text.split("\n\n")}
    prose = [t for t in sorted(texts) if len(t) > 40 and sum(map(str.isalpha, t)) > 0.75 * len(t)]
    rows = (
        np.array([tokenizer.encode(text).ids])
        for text in np.random.default_rng(0).permutation(prose)
    )
    return [{"input_ids": x, "attention_mask": 0 * x + 1, "token_type_ids": 0 * x} for x in rows]


class Bench:
    """One model's files, each made when it is first asked for."""

    def __init__(self, name: str, work: Path, every: int) -> None:
        halves = (
            {"mean": (127.5,) * 3, "std": (127.5,) * 3} if Path(name).name.startswith("vit") else {}
        )
        self.model = modern.MODELS.get(name) or modern.Classifier(Path(name), True, 0.9, **halves)
        self.source, self.stem = self.model.file, work / self.model.file.stem
        if (tokenizer := self.source.with_suffix(".json")).exists():
            samples = paragraphs(tokenizer)
            self.calibration, self.test = samples[:100], samples[100:500:every]
            self.timed = {key: np.resize(x, (1, TOKENS_TIMED)) for key, x in samples[0].items()}
        else:
            paths = sorted((SHARED / "imagenet" / "test").iterdir())[::every]
            self.calibration = [{"x": x} for x in self.model.calibration()]
            self.test = [{"x": self.model.prepare(path)} for path in paths]
            self.timed = self.test[0]
        self.classifies = load_model(self.source).graph.outputs[0].name == "logits"

    def file(self, ending: str) -> Path:
        path = Path(f"{self.stem}{ending}")
        if not path.exists():
            {".nncf.xml": self._nncf, ".dynamic.onnx": self._dynamic}.get(ending, self._ours)(path)
        return path

    def _ours(self, path: Path) -> None:
        samples = Path(f"{self.stem}.npz")
        np.savez(
            samples, **{f"{k}_{i}": x for i, s in enumerate(self.calibration) for k, x in s.items()}
        )
        flags = ["--calib", samples, "--stats", f"{self.stem}.stats", "-o", path]
        cost = cost_of([*QUANTIZE, self.source, *flags])
        print(f"{path.name}: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB", file=sys.stderr)

    def _nncf(self, path: Path) -> None:
        import nncf
        import openvino

        graph, samples = openvino.Core().read_model(self.source), nncf.Dataset(self.calibration)
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(self.calibration)}
        openvino.save_model(nncf.quantize(graph, samples, **options), path, compress_to_fp16=False)

    def _dynamic(self, path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(
            self.source, path, op_types_to_quantize=["MatMul", "Gather"], per_channel=True
        )

    def outputs(self, path: Path, on_ours: bool = False) -> np.ndarray:
        """A row for each sample. That of a text is the mean over its tokens."""
        kept = self.stem.with_name(
            f"{path.name}.{'ours' if on_ours else 'own'}.{len(self.test)}.npy"
        )
        if not kept.exists():
            results = (np.float64(y)[0] for y in map(_runner(path, on_ours), self.test))
            np.save(kept, [y.mean(axis=0) if y.ndim == 2 else y for y in results])
        return np.load(kept)

    def loss(self, ending: str, on_ours: bool = False) -> str:
        """KL for a classifier, and otherwise one minus the cosine."""
        wanted, got = self.outputs(self.source), self.outputs(self.file(ending), on_ours)
        if self.classifies:
            return f"{score.compare(wanted, got, wanted.argmax(1))['kl']:.3g}"
        lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(got, axis=1)
        return f"{1 - np.mean((wanted * got).sum(1) / lengths):.3g}"


def _runner(path: Path, on_ours: bool) -> Callable[[Inputs], np.ndarray]:
    if on_ours:
        session = Session(load_model(path), threads=2)
        return lambda inputs: next(iter(session.run(inputs).values()))
    if path.suffix == ".onnx":
        from onnxruntime import InferenceSession

        run = functools.partial(InferenceSession(path).run, None)
    elif path.suffix == ".xml":
        import openvino

        run = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    else:
        lite = score.runner(path)
        return lambda inputs: lite(*inputs.values())
    return lambda inputs: run(inputs)[0]


def nncf_row(b: Bench) -> Iterator[str]:
    yield b.loss(".nncf.xml")
    yield b.loss(".nncf.xml", on_ours=True)  # OpenVINO's kernels saturate without VNNI


def ours_row(b: Bench) -> Iterator[str]:
    yield b.loss(".int8.onnx", on_ours=True)
    yield b.loss(".int8.onnx")
    files = b.file(".int8.onnx"), b.file(".nncf.xml"), b.file(".nncf.xml").with_suffix(".bin")
    ours, *theirs = (path.stat().st_size / 1e6 for path in files)
    yield f"{ours:.1f} / {sum(theirs):.1f}"


def litert_row(b: Bench) -> Iterator[str]:
    yield b.loss(".int8.tflite")


def speed_row(b: Bench) -> Iterator[str]:
    ours = b.file(".int8.onnx")
    peers = [
        (runtimes.onnxruntime, b.source),
        (runtimes.openvino, b.source),
        (runtimes.onnxruntime, b.file(".dynamic.onnx")),
        (runtimes.openvino, b.file(".nncf.xml")),
        (runtimes.onnxruntime, ours),
        (runtimes.openvino, ours),
    ]
    contenders = [(runtimes.eightfold, ours), *peers]
    one, two = (race([load(path, b.timed, n) for load, path in contenders], 4) for n in (1, 2))
    yield from (f"{single:.3g} / {both:.3g}" for single, both in zip(one, two, strict=True))
    yield " / ".join(f"{min(times[1:]) / times[0]:.2f}x" for times in (one, two))


TABLES = {
    "nncf": (nncf_row, "NNCF in OpenVINO", "NNCF on our kernels"),
    "ours": (ours_row, "eightfold", "In onnxruntime", "MB, ours / NNCF's"),
    "litert": (litert_row, "In LiteRT"),
    "speed": (
        speed_row,
        *(
            "eightfold",
            "onnxruntime FP32",
            "OpenVINO FP32",
            "onnxruntime, dynamic",
            "OpenVINO, NNCF",
        ),
        *("onnxruntime, our file", "OpenVINO, our file", "Against the best"),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--every", type=int, default=1, help="thins the 400 test samples")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print(describe_machine(available_isas()[0]))
    for row, *columns in map(TABLES.get, args.tables):
        print_header("Model", *columns)
        for bench in (Bench(name, args.work, args.every) for name in args.models):
            print_row(bench.stem.name, *row(bench))


if __name__ == "__main__":
    main()
