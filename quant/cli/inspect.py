"""Show a model's inputs, outputs and operators, and what would stay in float."""

import argparse
from collections import Counter
from pathlib import Path

from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a float or INT8 model")
    flags.add(parser, "--weights")


def main(args: argparse.Namespace) -> int:
    import onnx_ir as ir

    from ...datasets.inputs import show_shape
    from ...runtime import Session
    from ...runtime.graph.foreign import runnable
    from ...runtime.graph.qdq import is_quantized
    from ...runtime.graph.shapes import shape_of
    from ..formats import source_files
    from ..formats.common.files import naming
    from ..inputs.feeding import plan_feeding
    from ..inputs.models import load_model
    from ..inputs.preprocessing import DataOptions
    from ..pipeline.evaluation import float_ops_of
    from ..report import ModelFile
    from ..report.text import float_op_lines, preprocessing_lines, table, wide_lines
    from ..report.widths import wide_activations
    from ..report.words import byte_size
    from ..scheme.quantizer import survey

    model = load_model(args.model, args.weights)
    with naming(args.model):
        quantized = is_quantized(model)
        _, choice = plan_feeding(model, DataOptions(), threads=1)
        float_ops = float_ops_of(Session(runnable(model))) if quantized else survey(model)
    size = byte_size(ModelFile.on_disk(args.model, source_files(args.model)).bytes)
    operators = Counter(node.op_type for node in model.graph)

    def described(value: ir.Value) -> str:
        dtype = value.dtype.numpy() if value.dtype else "any type"
        return f"{value.name}: {show_shape(shape_of(value))}, {dtype}"

    rows = [
        ("Model", [f"{args.model}, {size}, {'quantized' if quantized else 'float'}"]),
        ("Inputs", map(described, model.graph.inputs)),
        ("Outputs", map(described, model.graph.outputs)),
        ("Preprocessing", preprocessing_lines(choice) if choice else []),
        ("Operators", [f"{count} {op_type}" for op_type, count in operators.most_common()]),
        ("Runs in float" if quantized else "Stays in float", float_op_lines(float_ops)),
        ("16 bits", wide_lines(wide_activations(model))),
    ]
    print(table(rows))
    return 0
