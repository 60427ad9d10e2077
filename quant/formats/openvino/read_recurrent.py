"""Readers of LSTMSequence and GRUSequence."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of
from .operators import UntranslatableError
from .reading import IrReading, LayerReader, Operand
from .recurrent import ACTIVATIONS, CELLS, SWAP_FIRST_AXES, Cell, gate_rows
from .shapes import sizes_of


def _sequence(cell: Cell, r: IrReading, x: ir.Value, *inputs: ir.Value) -> Sequence[ir.Value]:
    if r.layer.opset < 5:  # has peepholes, and the gates in any order
        raise UntranslatableError
    *states, lengths, weights, recurrence, bias = inputs
    hidden, attributes = r.layer.integer("hidden_size"), _attributes(r, cell)
    if len(states) != cell.states:
        raise ValueError(f"it cannot take {1 + len(inputs)} inputs")
    if sizes_of(recurrence)[1:] != [len(cell.ir_gates) * hidden, hidden]:
        raise ValueError(f"its hidden size is {hidden}, but its weights are {recurrence.shape}")
    r.builder.check_room(8 * len(cell.ir_gates) * hidden)
    rows = gate_rows(cell.ir_gates, cell.onnx_gates, hidden)
    y, *final = r.node(
        cell.op_type,
        r.transpose(x, SWAP_FIRST_AXES),
        _picked(r, weights, rows),
        _picked(r, recurrence, rows),
        _bias(r, bias, rows, hidden),
        r.cast(lengths, ir.DataType.INT32),
        *(r.transpose(state, SWAP_FIRST_AXES) for state in states),
        outputs=1 + cell.states,
        hidden_size=hidden,
        **attributes,
    ).outputs
    return [r.transpose(y, [2, 1, 0, 3]), *(r.transpose(h, SWAP_FIRST_AXES) for h in final)]


def _attributes(r: IrReading, cell: Cell) -> dict[str, Any]:
    layer = r.layer
    direction = layer.text("direction")
    if direction not in ("forward", "reverse", "bidirectional"):
        raise ValueError(f"'{direction}' is not a direction")
    names = layer.text("activations", "").replace(",", " ").split() or cell.activations
    names = names[: len(cell.activations)]  # of both directions' lists, OpenVINO uses the first
    if len(names) < len(cell.activations) or not set(names) <= set(ACTIVATIONS):
        raise UntranslatableError
    directions = 2 if direction == "bidirectional" else 1
    return {
        "direction": direction,
        "activations": [name.capitalize() for name in names] * directions,
        "clip": float(layer.text("clip", "0")) or None,
        "linear_before_reset": 1 if layer.flag("linear_before_reset") else None,
    }


def _picked(r: IrReading, x: ir.Value, rows: list[int]) -> Operand:
    if rows == sorted(rows) and sizes_of(x)[1] == len(rows):
        return x
    array = constant_of(x)
    return r.op("Gather", x, rows, axis=1) if array is None else array[:, rows]


def _bias(r: IrReading, bias: ir.Value, rows: list[int], hidden: int) -> Operand:
    """ONNX has two biases. IR has their sum, then any part that the reset keeps apart."""
    apart = hidden if r.layer.flag("linear_before_reset") else 0
    if sizes_of(bias)[1:] != [len(rows) + apart]:
        raise ValueError(f"its hidden size is {hidden}, but its bias is {bias.shape}")
    zero = len(rows) + apart  # the index of a column that is appended
    picks = rows + [zero] * (len(rows) - apart) + list(range(len(rows), zero))
    if (array := constant_of(bias)) is not None:
        return np.pad(array, [(0, 0), (0, 1)])[:, picks]
    return r.op("Gather", r.op("Pad", bias, [0, 0, 0, 1]), picks, axis=1)


READERS: dict[str, LayerReader] = {cell.layer_type: partial(_sequence, cell) for cell in CELLS}
