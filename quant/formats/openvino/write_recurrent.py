"""Writers of LSTM and GRU."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, operand
from ....runtime.graph.shapes import size_of
from .net import Port
from .operators import UntranslatableError
from .reading import like
from .recurrent import ACTIVATIONS, CELLS, SWAP_FIRST_AXES, Cell, gate_rows
from .shapes import sizes_of
from .writing import IrWriting, NodeWriter, Source, scalar


def _sequence(
    cell: Cell, w: IrWriting, x: ir.Value, weights: ir.Value, recurrence: ir.Value, *_: ir.Value
) -> Sequence[Port]:
    bias, lengths, *states, peepholes = (operand(w.node, index) for index in range(3, 8))
    if peepholes is not None and ((array := constant_of(peepholes)) is None or array.any()):
        raise UntranslatableError("IR has no peepholes")
    if w.get("input_forget", 0):
        raise UntranslatableError("IR has nothing like its attribute 'input_forget'")
    hidden = w.get("hidden_size") or sizes_of(recurrence)[-1]
    directions = 2 if w.get("direction") == "bidirectional" else 1
    batch_first = bool(w.get("layout", 0))

    def swapped(source: Source) -> Port:
        return w.port(source) if batch_first else w.op("Transpose", 1, source, SWAP_FIRST_AXES)

    def initial(state: ir.Value | None) -> Port:
        if state is None:
            return _filled(w, like(x, 0), batch, [directions, hidden])
        if size_of(x, batch_axis) is None and size_of(state, batch_axis) is not None:
            # OpenVINO cannot compile a state of a fixed size beside an open batch.
            return _filled(w, swapped(state), batch, [directions, hidden])
        return swapped(state)

    data, batch_axis = swapped(x), 0 if batch_first else 1
    batch = _size(w, data, 0, size_of(x, batch_axis))
    steps = _size(w, data, 1, size_of(x, 1 - batch_axis))
    rows = gate_rows(cell.onnx_gates, cell.ir_gates, hidden)
    y, *final = w.layer(
        cell.layer_type,
        5,
        data,
        *map(initial, states[: cell.states]),
        lengths or _filled(w, steps, batch),
        _picked(w, weights, rows),
        _picked(w, recurrence, rows),
        _bias(w, bias or np.tile(like(x, 0), (directions, 2 * len(rows))), rows, hidden),
        outputs=1 + cell.states,
        hidden_size=hidden,
        **_attributes(w, cell),
    ).outputs
    # IR's order is batch, direction, step.
    y = w.op("Transpose", 1, y, [0, 2, 1, 3] if batch_first else [2, 1, 0, 3])
    return [y, *map(swapped, final)]


def _attributes(w: IrWriting, cell: Cell) -> dict[str, Any]:
    names = [name.lower() for name in w.get("activations", cell.activations)]
    count = len(cell.activations)
    if not set(names) <= set(ACTIVATIONS):
        raise UntranslatableError(f"IR has only the activations {', '.join(ACTIVATIONS)}")
    if names[:count] != names[-count:]:
        raise UntranslatableError("IR has the same activations in both directions")
    data = {"direction": w.get("direction", "forward"), "clip": w.get("clip", 0.0)}
    data |= {"activations": names[:count], "activations_alpha": [], "activations_beta": []}
    if cell.op_type == "GRU":
        data["linear_before_reset"] = bool(w.get("linear_before_reset", 0))
    return data


def _size(w: IrWriting, x: Port, axis: int, size: int | None) -> Port:
    if size is not None:
        return w.port([size])
    return w.op("Gather", 8, w.shape_of(x), [axis], scalar(0), batch_dims=0)


def _filled(w: IrWriting, fill: Source, batch: Port, rest: list[int] | None = None) -> Port:
    shape = w.op("Concat", 1, batch, rest, axis=0) if rest else batch
    return w.op("Broadcast", 3, fill, shape, mode="numpy")


def _picked(w: IrWriting, x: ir.Value | np.ndarray, rows: list[int]) -> Port:
    array = constant_of(x) if isinstance(x, ir.Value) else x
    if array is not None:
        return w.const(array[:, rows])
    return w.op("Gather", 8, x, rows, scalar(1), batch_dims=0)


def _bias(w: IrWriting, bias: ir.Value | np.ndarray, rows: list[int], hidden: int) -> Port:
    """IR has the sum of ONNX's two biases, but for a last gate whose reset comes between them."""
    others = [row + len(rows) for row in rows]
    summed = len(rows) - (hidden if w.get("linear_before_reset", 0) else 0)
    apart = rows[summed:] + others[summed:]
    array = constant_of(bias) if isinstance(bias, ir.Value) else bias
    if array is not None:
        sums = array[:, rows[:summed]] + array[:, others[:summed]]
        return w.const(np.concatenate([sums, array[:, apart]], axis=1))
    total = w.op("Add", 1, _picked(w, bias, rows[:summed]), _picked(w, bias, others[:summed]))
    return w.op("Concat", 1, total, _picked(w, bias, apart), axis=1) if apart else total


WRITERS: dict[str, NodeWriter] = {cell.op_type: partial(_sequence, cell) for cell in CELLS}
