"""Report how far any tool's INT8 model is from its float original."""

import argparse
from pathlib import Path

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("float_model", type=Path, metavar="FLOAT", help="the float model")
    parser.add_argument("int8_model", type=Path, metavar="INT8", help="its quantized form")
    parser.add_argument("--data", required=True, metavar="SOURCE", help=flags.SOURCE_HELP)
    flags.add(parser, "--report", "--task", "--boxes", "--weights", "--threads", "--scheduler")
    flags.add_data_flags(parser)


def main(args: argparse.Namespace) -> int:
    from ..pipeline.evaluation import evaluate
    from ..report.text import summary

    report = evaluate(**flags.keywords(args), progress=True)
    print(summary(report))
    flags.warn(report.warnings)
    return 0
