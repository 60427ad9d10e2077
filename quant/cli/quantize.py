"""Quantize a float model to INT8, and score the result against it."""

import argparse
from pathlib import Path

from ..inputs.defaults import ACTIVATION_WIDTHS, CALIBRATION_LIMIT, EFFORTS
from ..scheme.profiles import PROFILES
from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="the float model")
    parser.add_argument("--calib", required=True, metavar="SOURCE", help=flags.SOURCE_HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        action="append",
        metavar="OUT",
        help="where to write, in the format of its extension; may be repeated "
        "(default: NAME.int8.EXT beside the model)",
    )
    parser.add_argument(
        "--eval",
        metavar="SOURCE",
        help="samples to score on (default: some of --calib that were not fitted to)",
    )
    flags.add(parser, "--report")
    parser.add_argument(
        "--effort",
        choices=EFFORTS,
        default="default",
        help="more effort takes longer and comes closer to float",
    )
    parser.add_argument(
        "--max-drop",
        type=flags.points,
        metavar="POINTS",
        help="widen tensors and return layers to float until the loss is within this many points "
        "of top-1, mAP or mIoU (without labels or --task: of changed answers, IoU or relative "
        "error); exit 1 if it is not",
    )
    parser.add_argument(
        "--limit",
        type=flags.positive,
        default=CALIBRATION_LIMIT,
        metavar="N",
        help="calibrate on at most N samples, drawn evenly across classes (default: %(default)s)",
    )
    parser.add_argument(
        "--ranges",
        choices=flags.RANGE_METHODS,
        help="how to choose activation ranges (default: by their effect on the output)",
    )
    parser.add_argument(
        "--keep-float",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave nodes whose names match this glob in float; may be repeated",
    )
    parser.add_argument(
        "--stats",
        type=Path,
        metavar="FILE",
        help="save the calibration statistics here, or reuse them if the file exists",
    )
    parser.add_argument(
        "--target",
        choices=PROFILES,
        help="the runtime whose demands the model must meet (default: each output format's own)",
    )
    parser.add_argument(
        "--activations",
        choices=ACTIVATION_WIDTHS,
        default="auto",
        help="their bits; auto is 8, with 16 for a transformer's stream and the few that need it",
    )
    flags.add(parser, "--task", "--boxes", "--io", "--weights", "--threads", "--scheduler")
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ..api import quantize
    from ..formats import default_extension
    from ..report.text import summary

    extension = default_extension(args.model)
    args.output = args.output or args.model.with_suffix(f".int8{extension}")
    explain = args.effort != "fast" or bool(args.report)
    report = quantize(**flags.keywords(args), progress=True, explain=explain).report
    print(summary(report))
    flags.warn(report.warnings)
    return 1 if report.budget and not report.budget.met else 0
