"""Self-contained C99, as NAME.c and NAME.h. See docs/c.md."""

from pathlib import Path

import onnx_ir as ir

from ...graph import Builder, is_op, operand
from ..boundary_forms import PREPROCESSING_KEY, pin_shapes
from ..files import Contents
from ..finishing import RANGES_KEY, round_ends
from ..foreign import refuse_foreign
from .arena import plan_arena
from .attachment import attachment, read
from .source import render
from .translate import translate

__all__ = ["describe", "header_files", "read", "write"]


def write(model: ir.Model, path: Path) -> Contents:
    model = _prepared(model)
    preprocessing = model.metadata_props.get(PREPROCESSING_KEY)
    source, header = render(translate(model), path.stem, preprocessing)
    return {
        path: [source.encode(), *attachment(model, path)],
        path.with_suffix(".h"): [header.encode()],
    }


def header_files(path: Path) -> list[Path]:
    return [header] if (header := path.with_suffix(".h")).exists() else []


def describe(model: ir.Model) -> list[str]:
    listing = translate(_prepared(model))
    return [
        f"flash {listing.constant_bytes:,} bytes and the code, RAM {plan_arena(listing).bytes:,} "
        f"bytes, {listing.macs:,} MACs"
    ]


def _prepared(model: ir.Model) -> ir.Model:
    """A copy that takes and gives what `net_run` does."""
    refuse_foreign(model, kept_domain="")
    # Another tool's file has no ranges, so a layer that it leaves unrounded gives int32 sums.
    model = pin_shapes(round_ends(model) if RANGES_KEY in model.metadata_props else model)
    _give_float_ends(model.graph)
    return model


def _give_float_ends(graph: ir.Graph) -> None:
    """Quantized inputs and outputs are `net_run_int8`'s. `net_run` has what they stand for."""
    builder = Builder(graph)
    for value in graph.inputs:
        uses = list(value.uses())
        if uses and all(is_op(node, "DequantizeLinear") for node, _ in uses):
            scale, zero_point = uses[0].node.inputs[1], operand(uses[0].node, 2)
            if zero_point is None and value.dtype is not None:
                zero_point = builder.constant(0, "zero_point", value.dtype.numpy())
            assert scale is not None and zero_point is not None
            codes = builder.op("QuantizeLinear", value, scale, zero_point)
            value.type = ir.TensorType(ir.DataType.FLOAT)  # a clone shares the old one
            for node, index in uses:
                node.replace_input_with(index, codes)
    for index, value in enumerate(graph.outputs):
        if (node := value.producer()) and is_op(node, "QuantizeLinear"):
            real = builder.op("DequantizeLinear", value, *filter(None, node.inputs[1:]))
            real.shape, real.dtype, graph.outputs[index] = value.shape, ir.DataType.FLOAT, real
            real.name, value.name = value.name, builder.unique(f"{value.name}.codes")
    graph.sort()
