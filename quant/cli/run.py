"""Print a model's predictions for images or arrays, or check an operator test's cases."""

import argparse
import sys
from pathlib import Path

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a float or INT8 model, or one of onnxruntime's .jsonc operator tests",
    )
    inputs = parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, folders of them, .npy or .npz files"
    )
    inputs.required = False  # nargs="*" would match nothing when a flag follows MODEL
    flags.add(parser, "--weights", "--threads")
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ...datasets import DataError

    if args.model.suffix.lower() == ".jsonc":
        if args.inputs:
            raise DataError(f"{args.model} holds its own inputs. Leave out {args.inputs[0]}.")
        return _check_cases(args)
    if not args.inputs:
        raise DataError(f"nothing to run {args.model} on. Name images or arrays after it.")
    return _predict(args)


def _check_cases(args: argparse.Namespace) -> int:
    from ..formats.importers.operator_tests import run_cases
    from ..report.words import printable

    cases = passed = 0
    for outcome in run_cases(args.model, args.threads):
        print(*map(printable, str(outcome).splitlines()), sep="\n")
        passed += outcome.fault is None
        cases += 1
    print(f"{passed} of {cases} cases match")
    return 0 if passed == cases else 1


def _predict(args: argparse.Namespace) -> int:
    from ...datasets.sources import check_split
    from ...datasets.splits import TO_SCORE
    from ...runtime import Session
    from ...runtime.graph.foreign import runnable
    from ..inputs.feeding import plan_feeding
    from ..inputs.models import load_model
    from ..report.predictions import prediction_lines
    from ..report.text import preprocessing_lines, table

    model = runnable(load_model(args.model, args.weights))
    feeder, choice = plan_feeding(model, flags.data_options(args), args.threads)
    datasets = [
        feeder.open(source, args.split or TO_SCORE, labels="none") for source in args.inputs
    ]
    check_split(args.split, datasets)
    if choice and any(dataset.holds_images for dataset in datasets):
        print(table([("Preprocessing", preprocessing_lines(choice))]), file=sys.stderr)
        flags.warn(choice.warnings)
    session = Session(model, threads=args.threads)
    for dataset in datasets:
        for sample in dataset:
            outputs = session.run(sample.inputs)
            print(*prediction_lines(model, sample, outputs, feeder.classes), sep="\n")
        flags.warn(dataset.warnings)
    return 0
