"""Run a file on its target's runtime beside our kernels, and compile it for its NPU."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..scheme.profiles import PROFILES
from . import flags
from .bench import random_inputs

if TYPE_CHECKING:
    from ..verify.comparison import Verification
    from ..verify.vendors import Compiled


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
    parser.add_argument(
        "--target",
        choices=PROFILES,
        help="whose runtime and compiler to use (default: the file's target, or its format's own)",
    )
    parser.add_argument(
        "--device",
        metavar="NAME",
        help="the NPU to compile for: an accelerator of Vela's, or Qualcomm's number for a SoC",
    )
    flags.add(parser, "--threads")
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ...datasets import Sample
    from ...datasets.sources import check_split
    from ...datasets.splits import TO_SCORE
    from ..inputs.feeding import plan_feeding
    from ..inputs.models import load_model
    from ..report.text import table
    from ..report.words import counted
    from ..verify.comparison import check_has_runtime, choose_target, compile_for, verify

    check_has_runtime(args.model, args.target)
    model = load_model(args.model)
    target = choose_target(args.model, model, args.target, args.device)
    feeder, _ = plan_feeding(model, flags.data_options(args), args.threads)
    dataset = args.data and feeder.open(args.data, args.split or TO_SCORE, labels="none")
    check_split(args.split, [dataset or None])
    noise = (Sample("noise", random_inputs(model, args, seed), None) for seed in range(args.limit))
    samples = dataset.take(args.limit)[0] if dataset else noise
    classes = feeder.classes and feeder.classes.count
    compiled = compile_for(target, args.model, args.device)
    verdict = verify(args.model, model, target, samples, classes, args.threads)
    rows = [
        ("Model", [str(args.model)]),
        ("Target", [target]),
        ("Runtime", _runtime(verdict)),
        ("Compared on", [f"{counted(verdict.samples, 'sample')} of {args.data or 'noise'}"]),
        ("Difference", _differences(verdict)),
        ("Latency", [_latency(verdict, args.threads)]),
        ("Ran in float", [] if verdict.runtime.stands_in_for else [_float_layers(verdict)]),
        ("Memory", _arena(verdict)),
        *_compiler_rows(target, compiled),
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


def _runtime(verdict: "Verification") -> Iterator[str]:
    yield verdict.outcome.runtime
    if other := verdict.runtime.stands_in_for:
        yield f"a stand-in for {other}"


def _latency(verdict: "Verification", threads: int) -> str:
    from ..report.words import counted

    kernels = f"{verdict.isa} kernels, {counted(threads, 'thread')}"
    ours, theirs = (
        f"{verdict.our_milliseconds:.3f} ms on our {kernels}",
        verdict.outcome.milliseconds,
    )
    where = "there, on one thread" if verdict.runtime.is_for_devices else "there"
    return ours if theirs is None else f"{theirs:.3f} ms {where}, {ours}"


def _arena(verdict: "Verification") -> Iterator[str]:
    from ..report.words import byte_size

    if size := verdict.outcome.insight.arena_bytes:
        yield f"{byte_size(size)} of arena, with this machine's pointers and reference kernels"


def _compiler_rows(target: str, compiled: "Compiled | None") -> list[tuple[str, list[str]]]:
    from ..report.words import byte_size, listed
    from ..verify.targets import COMPILERS

    if compiled is None:
        tool = COMPILERS.get(target)
        advice = [f"{tool.name} is not installed (pip install {tool.package.name})"] if tool else []
        return [("Not compiled", advice)]
    on_cpu = [
        f"{count} {kind}: {listed([name for own, name in compiled.on_cpu if own == kind])}"
        for kind, count in Counter(kind for kind, _ in compiled.on_cpu).most_common()
    ]
    memory = [f"{byte_size(size)} of {kind}" for kind, size in compiled.memory.items()]
    partitions = [f"{compiled.partitions or 'none'} on the NPU"]
    if not compiled.partitions:
        partitions.append(f"check --device, and quantize the float model with --target {target}")
    return [
        ("Compiler", [compiled.compiler]),
        ("Partitions", partitions),
        ("On the CPU", on_cpu or ["nothing"]),
        ("Cycles", [f"{compiled.cycles:,} on the NPU, estimated"] if compiled.cycles else []),
        ("Memory", [", ".join(memory)] if memory else []),
    ]
