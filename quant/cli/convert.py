"""Write a model in another format, without quantizing it."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from . import flags

if TYPE_CHECKING:
    import onnx_ir as ir

_SATURATING = ("onnxruntime", "openvino")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="IN", help="a float or INT8 model")
    parser.add_argument(
        "output", type=Path, metavar="OUT", help="where to write, in the format of its extension"
    )
    flags.add(parser, "--io", "--input-shape", "--weights")


def main(args: argparse.Namespace) -> int:
    from ...runtime import ModelError
    from ...runtime.graph.qdq import is_quantized
    from ..formats import output_files, source_files
    from ..formats.common.files import naming
    from ..inputs.boundary import input_specs
    from ..inputs.models import load_model
    from ..output.destinations import check_destinations
    from ..output.saving import describe, pin_shapes, save_model, unmet_demands
    from ..passes import simplify
    from ..pipeline.exporting import Export, check_io
    from ..report import ModelFile
    from ..report.words import byte_size, printable

    files = output_files(args.output)
    check_io(args.io, [args.output])
    model = load_model(args.source, args.weights)
    check_destinations(files, [*source_files(args.source), *filter(None, [args.weights])])
    quantized = is_quantized(model)
    if not quantized and args.io != "float":
        raise ModelError(
            f"--io {args.io} needs an INT8 model, and {args.source} is float. "
            "Pass it to `quantize` instead."
        )
    with naming(args.source):
        model = model if quantized else simplify(model)
        if shapes := flags.input_shapes(args):
            specs = input_specs(model, shapes)
            model = pin_shapes(model, {spec.name: spec.shape for spec in specs})
        model, warnings = Export(args.io).finished(model)
    save_model(model, args.output)
    print(f"Wrote {args.output}, {byte_size(ModelFile.on_disk(args.output, files).bytes)}")
    for line in describe(model, args.output):
        print(f"  {printable(line)}")
    flags.warn([*warnings, *(unmet_demands(model, args.output) or _saturation(model, args.output))])
    return 0


def _saturation(model: "ir.Model", path: Path) -> list[str]:
    """Other tools' weights, such as a TFLite file's, were not rounded for these runtimes."""
    from ..output.saving import stored_target
    from ..report.causes.saturation import check_saturation

    target = stored_target(model, path)
    if target not in _SATURATING or check_saturation(model).status != "warning":
        return []
    return [
        f"the sums of the weights of {path} may saturate in {target} on an x86 CPU without VNNI. "
        "Try it there with `eightfold verify`, or quantize the float model with this file as the "
        "output."
    ]
