"""Print a model's predictions for images or arrays."""

import argparse
import sys
from pathlib import Path

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a float or INT8 model")
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, folders of them, .npy or .npz files"
    )
    flags.add_weights(parser)
    flags.add_threads(parser)
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ...runtime import Session
    from ..feeding import plan_feeding
    from ..formats import load_model, runnable
    from ..report.predictions import prediction_lines
    from ..report.text import preprocessing_lines, table

    model = runnable(load_model(args.model, args.weights))
    feeder, choice = plan_feeding(model, flags.data_options(args), args.threads)
    datasets = [feeder.open(source, args.split or "test", labelled=False) for source in args.inputs]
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
