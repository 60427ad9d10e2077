"""Write a model in another format, without quantizing it."""

import argparse
from pathlib import Path

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="IN", help="a float or INT8 model")
    parser.add_argument(
        "output", type=Path, metavar="OUT", help="where to write, in the format of its extension"
    )
    flags.add_weights(parser)


def main(args: argparse.Namespace) -> int:
    from ..destinations import check_destinations
    from ..evaluation import model_file
    from ..formats import load_model, output_files, save_model, source_files
    from ..passes import simplify
    from ..report.text import byte_size
    from ..scheme import is_quantized

    files = output_files(args.output)
    model = load_model(args.source, args.weights)
    check_destinations(files, [*source_files(args.source), *filter(None, [args.weights])])
    save_model(model if is_quantized(model) else simplify(model), args.output)
    print(f"Wrote {args.output}, {byte_size(model_file(args.output, files).bytes)}")
    return 0
