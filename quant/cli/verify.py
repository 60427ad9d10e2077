"""Run a file on its format's own runtime, and compare that with our kernels."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from . import flags
from .bench import random_inputs

if TYPE_CHECKING:
    from ..verify import Verification


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="FILE", help=".onnx, .xml, .tflite or .c")
    parser.add_argument("--data", metavar="SOURCE", help=f"{flags.SOURCE_HELP} (default: noise)")
    parser.add_argument(
        "--limit",
        type=flags.positive,
        default=16,
        metavar="N",
        help="compare on at most N samples (default: %(default)s)",
    )
    flags.add(parser, "--threads")
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ...datasets import Sample
    from ...datasets.sources import check_split
    from ..inputs.feeding import plan_feeding
    from ..inputs.models import load_model
    from ..report.text import table
    from ..report.words import counted
    from ..verify import check_has_runtime, verify

    check_has_runtime(args.model)
    model = load_model(args.model)
    feeder, _ = plan_feeding(model, flags.data_options(args), args.threads)
    dataset = args.data and feeder.open(args.data, args.split or "test", labels="none")
    check_split(args.split, [dataset or None])
    noise = (Sample("noise", random_inputs(model, args, seed), None) for seed in range(args.limit))
    samples = dataset.take(args.limit)[0] if dataset else noise
    classes = feeder.classes and feeder.classes.count
    verdict = verify(args.model, model, samples, classes, args.threads)
    theirs, ours = verdict.milliseconds
    kernels = f"{verdict.isa} kernels, {counted(args.threads, 'thread')}"
    rows = [
        ("Model", [str(args.model)]),
        ("Runtime", [verdict.loaded.runtime, *verdict.loaded.notes]),
        ("Compared on", [f"{counted(verdict.samples, 'sample')} of {args.data or 'noise'}"]),
        ("Difference", _differences(verdict)),
        ("Latency", [f"{theirs:.3f} ms there, {ours:.3f} ms on our {kernels}"]),
        ("Ran in float", [_float_layers(verdict)]),
    ]
    print(table(rows))
    flags.warn(dataset.warnings if dataset else [])
    return 0


def _differences(verdict: "Verification") -> Iterator[str]:
    from ..report.text import fidelity_line

    for output, largest in zip(verdict.outputs, verdict.largest_differences, strict=True):
        differs = f"{fidelity_line(output)}, at most {largest:.3g} apart"
        yield differs if largest else f"{output.name}: identical"
    for name in verdict.uncompared:
        yield f"{name}: it runs, but we have no kernel to compare it with"


def _float_layers(verdict: "Verification") -> str:
    if not verdict.quantized_layers:
        return "everything: the model is not quantized"
    names = verdict.ran_in_float
    share = f"{len(names) or 'none'} of the {verdict.quantized_layers} quantized layers"
    return f"{share}: {', '.join(names)}" if names else share
