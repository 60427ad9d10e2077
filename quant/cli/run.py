"""Print a model's predictions for images or arrays, or check an operator test's cases."""

import argparse
import io
import itertools
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from . import flags

if TYPE_CHECKING:
    from PIL.Image import Image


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
    parser.add_argument(
        "--draw",
        type=Path,
        metavar="FOLDER",
        help="write each image there as a PNG, with its boxes or its mask",
    )
    parser.add_argument(
        "--min-score",
        type=_share,
        default=0.25,
        metavar="SCORE",
        help="leave out boxes with a lower score (default: %(default)s)",
    )
    flags.add(parser, "--task", "--boxes", "--weights", "--threads")
    flags.add_data_flags(parser)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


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
    from ...calib.tasks import stated_task
    from ...datasets import DataError
    from ...datasets.sources import check_split
    from ...datasets.splits import TO_SCORE
    from ...runtime import Session
    from ...runtime.graph.foreign import runnable
    from ..inputs.arguments import check_task
    from ..inputs.feeding import plan_feeding
    from ..inputs.models import load_model, to_run
    from ..report.predictions import Predictor
    from ..report.text import preprocessing_lines, table

    check_task(args.task, args.boxes)
    whole = load_model(args.model, args.weights)
    model, task = runnable(whole), stated_task(whole, args.task, args.boxes)
    feeder, choice = plan_feeding(model, flags.data_options(args), args.threads, task)
    datasets = [
        feeder.open(source, args.split or TO_SCORE, labels="none") for source in args.inputs
    ]
    check_split(args.split, datasets)
    if choice and any(dataset.holds_images for dataset in datasets):
        print(table([("Preprocessing", preprocessing_lines(choice))]), file=sys.stderr)
        flags.warn(choice.warnings)
    if args.draw and not all(dataset.holds_images for dataset in datasets):
        raise DataError("--draw needs images, and arrays were given. Leave it out.")
    session = Session(to_run(model, args.model), threads=args.threads)
    predictor, drawn = None, set[str]()
    for dataset in datasets:
        for sample in dataset:
            outputs = session.run(sample.inputs)
            if predictor is None:
                predictor = Predictor(whole, feeder, (sample, outputs), args.boxes)
                flags.warn(predictor.warnings)
            if args.draw and not predictor.can_draw:
                raise DataError(
                    f"{args.model} gives no boxes or masks to draw. Leave out --draw, or pass "
                    "--boxes or --task segment."
                )
            for found in predictor.predictions(sample, outputs, args.min_score, bool(args.draw)):
                print(found)
                if found.picture:
                    _save(found.picture, args.draw, Path(found.name).stem, drawn)
        flags.warn(dataset.warnings)
    return 0


def _save(picture: "Image", folder: Path, stem: str, drawn: set[str]) -> None:
    """As NAME.drawn.png, so that it replaces no picture. Those of one name are numbered."""
    from ..output.drafts import write_together

    stems = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
    stem = next(name for name in stems if name.casefold() not in drawn)
    drawn.add(stem.casefold())
    picture.save(file := io.BytesIO(), "png", compress_level=1)
    folder.mkdir(parents=True, exist_ok=True)
    write_together({folder / f"{stem}.drawn.png": [file.getvalue()]})
