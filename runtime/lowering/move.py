"""Rules for operators that move codes. Their output stays on the input's grid."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..nodes import attribute, name_of, operand
from ..ops.move import Concat, Flatten, Pad, Reshape, Squeeze, Transpose, Unsqueeze
from ..program import Op
from .constants import constant, integers
from .sizes import with_operands
from .state import Codes, Lowering, target_after


def moved_codes(node: ir.Node, lowering: Lowering) -> Codes | None:
    """The first input, if it is a quantized activation. Constants are left to be folded."""
    source = operand(node, 0)
    held = None if source is None else lowering.held.get(source)
    return held if isinstance(held, Codes) else None


def lower_move(node: ir.Node, lowering: Lowering, make: Callable[..., Op], *fields: Any) -> None:
    if x := moved_codes(node, lowering):
        op = make(name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]), *fields)
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.grid)


def lower_sized_move(
    node: ir.Node,
    lowering: Lowering,
    make: Callable[..., Op],
    operands: Sequence[int],
    output: int = 0,
) -> None:
    """As `lower_move`, with those operands as the fields. They may be computed from shapes."""
    if x := moved_codes(node, lowering):
        make = partial(make, name_of(node), (x.tensor,), lowering.fresh(node.outputs[output]))
        if op := with_operands(node, lowering, operands, make):
            lowering.held[node.outputs[output]] = Codes(lowering.emit(op), x.grid)


def identity(node: ir.Node, lowering: Lowering) -> None:
    if (source := operand(node, 0)) is not None and source in lowering.held:
        lowering.held[node.outputs[0]] = lowering.held[source]


def reshape(node: ir.Node, lowering: Lowering) -> None:
    sizes = integers(operand(node, 1))
    if sizes is None and moved_codes(node, lowering):
        sizes = _inferred_sizes(lowering.shape(node.outputs[0]))
    if sizes is None:
        lower_sized_move(node, lowering, Reshape, [1])
    elif not (attribute(node, "allowzero", 0) and 0 in sizes):
        lower_move(node, lowering, Reshape, sizes)


def flatten(node: ir.Node, lowering: Lowering) -> None:
    lower_move(node, lowering, Flatten, attribute(node, "axis", 1))


def squeeze(node: ir.Node, lowering: Lowering) -> None:
    axes = _axes(node)
    if axes or operand(node, 1) is None:
        lower_move(node, lowering, Squeeze, axes)


def unsqueeze(node: ir.Node, lowering: Lowering) -> None:
    if axes := _axes(node):
        lower_move(node, lowering, Unsqueeze, axes)


def transpose(node: ir.Node, lowering: Lowering) -> None:
    order = tuple(attribute(node, "perm", ()))
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"{list(order)} is no order of axes")
    lower_move(node, lowering, Transpose, order or None)


def pad(node: ir.Node, lowering: Lowering) -> None:
    x, pads = moved_codes(node, lowering), integers(operand(node, 1))
    fill = constant(operand(node, 2)) if operand(node, 2) else np.zeros(1, np.float32)
    axes = integers(operand(node, 3))
    if x is None or pads is None or fill is None or (operand(node, 3) and axes is None):
        return
    code = x.grid.quantize(fill).item()
    target = target_after(node.outputs[0])
    if x.grid.levels()[code] == fill.item() or (target and target.grid == x.grid):
        lower_move(node, lowering, Pad, pads, axes, attribute(node, "mode", "constant"), code)


def concat(node: ir.Node, lowering: Lowering) -> None:
    parts = [part for value in node.inputs if (part := lowering.codes(value))]
    if len(parts) != len(node.inputs):
        return
    # The QuantizeLinear that follows then finds its own grid, and costs nothing.
    target = target_after(node.outputs[0])
    grid = target.grid if target else parts[0].grid
    if target is None and any(part.grid != grid for part in parts):
        return
    tensors = [lowering.lookup(node, p.tensor, grid.quantize(p.grid.levels())) for p in parts]
    output = lowering.fresh(node.outputs[0])
    op = Concat(name_of(node), tuple(tensors), output, int(attribute(node, "axis")))
    lowering.held[node.outputs[0]] = Codes(lowering.emit(op), grid)


def _axes(node: ir.Node) -> tuple[int, ...] | None:
    return tuple(attribute(node, "axes", ())) or integers(operand(node, 1))


def _inferred_sizes(shape: list[int | None] | None) -> tuple[int, ...] | None:
    """A computed target is as good as a constant if all but one of its sizes are known."""
    if shape is None or shape.count(None) > 1:
        return None
    return tuple(size or -1 for size in shape)
