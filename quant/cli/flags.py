"""Flags that mean the same in several commands, and the printing that they share."""

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..inputs.cpus import usable_cpus
from ..inputs.defaults import BOX_HEADS, TASKS

if TYPE_CHECKING:
    from ..inputs.preprocessing import DataOptions

RANGE_METHODS = ("minmax", "percentile", "entropy", "mse")
RESIZE_METHODS = ("crop", "stretch", "letterbox", "letterbox-corner")
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "opencv", "opencv-cubic", "opencv-nearest")
IO_TYPES = ("float", "int8", "uint8")
SPLITS = ("train", "val", "test")

MAX_THREADS = 1024
SOURCE_HELP = (
    "a folder of images (class folders or a labels.csv give labels), a .csv or .txt list of "
    "images, a data.yaml, COCO's JSON, or preprocessed arrays in .npy or .npz files"
)


def add(parser: "argparse._ActionsContainer", *names: str) -> None:
    """Adds the named flags of `_SHARED`."""
    for name in names:
        parser.add_argument(name, **_SHARED[name])


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "images",
        "Each becomes (pixel - mean) / std, with pixels from 0 to 255. What is not given comes "
        "from the model's metadata or config, then from its graph, then from ImageNet.",
    )
    group.add_argument("--mean", type=_numbers, metavar="R,G,B", help="0 if only --std is given")
    group.add_argument("--std", type=_numbers, metavar="R,G,B", help="1 if only --mean is given")
    group.add_argument(
        "--resize", choices=RESIZE_METHODS, help="default: crop for a classifier, else stretch"
    )
    group.add_argument(
        "--interpolation",
        choices=INTERPOLATIONS,
        help="Pillow's (default: bilinear), or OpenCV's, which do not antialias; opencv is linear",
    )
    group.add_argument(
        "--crop-fraction",
        type=float,
        metavar="F",
        help="the share of a side that is kept (default: 0.875 for crop, 1 for stretch)",
    )
    group.add_argument(
        "--pad-value", type=int, metavar="N", help="the grey of a letterbox's bars, from 0 to 255"
    )
    group.add_argument(
        "--bgr", action=argparse.BooleanOptionalAction, help="whether the model takes blue first"
    )
    add(group, "--input-shape")
    group.add_argument(
        "--classes",
        type=Path,
        metavar="FILE",
        help="class names, as text, JSON or YAML, in the order of the model's outputs",
    )
    group.add_argument(
        "--split",
        choices=SPLITS,
        help="the part of data that has splits (default: train to calibrate, else val or test)",
    )


def input_shapes(args: argparse.Namespace) -> dict[str, tuple[int, ...]] | None:
    return dict(args.input_shape) if args.input_shape else None


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """A command's arguments for the Python function behind it, which uses the same names."""
    given = {name: value for name, value in vars(args).items() if name != "command"}
    return given | {"input_shape": input_shapes(args)}


def data_options(args: argparse.Namespace) -> "DataOptions":
    from ..inputs.preprocessing import DataOptions

    given = keywords(args)
    return DataOptions(**{f.name: given[f.name] for f in fields(DataOptions) if f.name in given})


def warn(warnings: Sequence[str]) -> None:
    from ..report.text import warning_lines

    sys.stdout.flush()
    for line in warning_lines(warnings):
        print(line, file=sys.stderr)


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def points(text: str) -> float:
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of points from 0 up, as in 0.5")
    return number


def _threads(text: str) -> int:
    if positive(text) > MAX_THREADS:
        raise argparse.ArgumentTypeError(f"{text} is over the limit of {MAX_THREADS}")
    return int(text)


def _parts(text: str) -> list[str]:
    return text.strip("[]() ").replace(",", " ").split()


def _numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _parts(text)))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not one number, or three as in 124,116,104")
    return numbers


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    return name, tuple(map(positive, _parts(sizes.replace("x", ",")) or [sizes]))


_SHARED: dict[str, dict[str, Any]] = {
    "--threads": {
        "type": _threads,
        "default": usable_cpus(),
        "metavar": "N",
        "help": "threads to use (default: one per CPU, %(default)s here)",
    },
    "--weights": {
        "type": Path,
        "metavar": "FILE.npz",
        "help": "arrays for the inputs that are really weights, by name",
    },
    "--io": {
        "choices": IO_TYPES,
        "default": "float",
        "help": "the type of the written model's inputs and outputs (default: %(default)s)",
    },
    "--task": {
        "choices": TASKS,
        "help": "what the model is for, which decides what counts as an error "
        "(default: found from the model and its outputs)",
    },
    "--boxes": {
        "choices": BOX_HEADS,
        "help": "how a detector's outputs hold its boxes; rows is x1 y1 x2 y2 score class "
        "(default: found from the model and its outputs)",
    },
    "--report": {
        "type": Path,
        "action": "append",
        "default": [],
        "metavar": "FILE",
        "help": "also write the full report to this .html or .json file; may be repeated",
    },
    "--scheduler": {
        "metavar": "ADDRESS",
        "help": "share the work among the workers of this Dask scheduler, as in tcp://host:8786",
    },
    "--input-shape": {
        "type": _input_shape,
        "action": "append",
        "metavar": "[NAME=]1,3,224,224",
        "help": "fills in sizes that the model leaves open; repeat it for several inputs",
    },
}
