"""Coarsens an encoding that is too fine for the kernel that fills it.

A nearly dead layer has a tiny range, so its sums are multiplied by a huge number. Runtimes refuse
that, or overflow. The finer steps hold nothing, since the sums themselves are far coarser.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.clamps import quantizer_after
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import is_op, made_by, name_of, operand
from ...runtime.graph.operators import Role, is_layer, row_of
from ...runtime.graph.qdq import (
    DQ,
    Q,
    activation_encoding_in,
    encoding_in,
    encoding_of,
    encoding_operands,
    is_wide,
)
from ...runtime.graph.walks import rounded_bias_add

_SUMMING = (Role.LAYER, Role.RESCALE)
_MARGIN = 0.98  # for the rounding of float32 scales
_FINER = 32  # what the limit is multiplied by for 16-bit kernels


def keep_requantization_below(model: ir.Model, limit: float) -> list[str]:
    """`limit` is on the ratio of a sum's step to its result's. Works in place, and returns a line
    for each encoding that changed."""
    builder, notes = Builder(model.graph), []
    for node in list(model.graph):
        last = (rounded_bias_add(node) if is_layer(node) else None) or node
        quantizer = quantizer_after(last.outputs[0]) if row_of(node).role in _SUMMING else None
        if quantizer is None or (old := activation_encoding_in(quantizer)) is None:
            continue
        least = _step_of_sums(node) / (limit * _MARGIN) / (_FINER if is_wide(old) else 1)
        if old.scale >= least:
            continue
        carriers = _carriers(quantizer, old)
        source = quantizer.inputs[0]
        assert source is not None
        builder.before, name = quantizer, name_of(source)
        bounds = (builder.constant(end, f"{name}.bound", np.float32) for end in old.range)
        clipped = builder.op("Clip", source, *bounds, name=f"{name}.clipped")  # as it saturated
        clipped.shape, clipped.type = source.shape, source.type
        operands = encoding_operands(builder, replace(old, scale=least), name)
        for carrier in carriers:
            first = clipped if carrier.inputs[0] is source else carrier.inputs[0]
            carrier.resize_inputs(3)
            for index, value in enumerate((first, *operands)):
                carrier.replace_input_with(index, value)
        notes.append(
            f"'{name_of(node)}' is nearly dead, so the steps of its result are made "
            f"{least / old.scale:.3g} times as large: the runtime refuses finer ones"
        )
    return notes


def _step_of_sums(node: ir.Node) -> float:
    """0 unless the node reads codes."""
    steps = [float(e.scale) for value in node.inputs[:2] if (e := encoding_of(value))]
    stored = made_by(operand(node, 1), DQ) if is_layer(node) else None
    if stored is not None and (weights := encoding_in(stored)):
        source = encoding_of(node.inputs[0])
        return float(source.scale * np.max(weights.scale)) if source else 0
    if is_op(node, "Mul", "MatMul"):
        return steps[0] * steps[1] if len(steps) == 2 else 0
    return max(steps, default=0) if is_op(node, "Add", "Sub") else 0


def _carriers(quantizer: ir.Node, encoding: Encoding) -> list[ir.Node]:
    """Each Q and DQ that has this encoding from here on, through nodes that only move codes."""

    def readers(node: ir.Node) -> Iterator[ir.Node]:
        for reader in node.successors():
            is_same = activation_encoding_in(reader) == encoding
            if is_same if is_op(reader, Q, DQ) else row_of(reader).role is Role.MOVE:
                yield reader

    assert quantizer.inputs[0] is not None
    found = list(quantizer.inputs[0].consumers())
    for node in found:
        found += [reader for reader in readers(node) if reader not in found]
    return [node for node in found if is_op(node, Q, DQ)]
