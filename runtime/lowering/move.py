"""Rules for operators that move codes. Their output keeps the input's encoding."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.nodes import attribute, name_of, operand
from ..graph.qdq import folded_constant, integers
from ..ops.cut import DepthToSpace, Slice, SpaceToDepth, SplitPart
from ..ops.move import Concat, Flatten, Pad, Reshape, Squeeze, Transpose, Unsqueeze
from ..program import Op
from .sizes import with_operands
from .state import Codes, Lowering, rounding_after


def lower_move(node: ir.Node, lowering: Lowering, make: Callable[..., Op], *fields: Any) -> None:
    if x := lowering.held_codes(operand(node, 0)):
        op = make(name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]), *fields)
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.encoding)


def lower_sized_move(
    node: ir.Node,
    lowering: Lowering,
    make: Callable[..., Op],
    operands: Sequence[int],
    output: int = 0,
) -> None:
    """As `lower_move`, with those operands as the fields. They may be computed from shapes."""
    if x := lowering.held_codes(operand(node, 0)):
        make = partial(make, name_of(node), (x.tensor,), lowering.fresh(node.outputs[output]))
        if op := with_operands(node, lowering, operands, make):
            lowering.held[node.outputs[output]] = Codes(lowering.emit(op), x.encoding)


def identity(node: ir.Node, lowering: Lowering) -> None:
    if (source := operand(node, 0)) is not None and source in lowering.held:
        lowering.held[node.outputs[0]] = lowering.held[source]


def reshape(node: ir.Node, lowering: Lowering) -> None:
    sizes = integers(operand(node, 1))
    if sizes is None and lowering.held_codes(operand(node, 0)):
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
    x, pads = lowering.held_codes(operand(node, 0)), integers(operand(node, 1))
    fill = folded_constant(operand(node, 2)) if operand(node, 2) else np.zeros(1, np.float32)
    axes = integers(operand(node, 3))
    if x is None or pads is None or fill is None or (operand(node, 3) and axes is None):
        return
    code = x.encoding.quantize(fill.astype(np.float32)).item()
    out = rounding_after(node.outputs[0])
    if x.encoding.levels()[code] == fill.item() or (out and out.encoding == x.encoding):
        lower_move(node, lowering, Pad, pads, axes, attribute(node, "mode", "constant"), code)


def concat(node: ir.Node, lowering: Lowering) -> None:
    parts = [part for value in node.inputs if (part := lowering.codes(value))]
    if len(parts) != len(node.inputs):
        return
    # The parts take the encoding of the QuantizeLinear that follows, which then costs nothing.
    out = rounding_after(node.outputs[0])
    encoding = out.encoding if out else parts[0].encoding
    if out is None and any(part.encoding != encoding for part in parts):
        return
    tensors = [lowering.rescaled(node, part, encoding) for part in parts]
    output = lowering.fresh(node.outputs[0])
    op = Concat(name_of(node), tuple(tensors), output, int(attribute(node, "axis")))
    lowering.held[node.outputs[0]] = Codes(lowering.emit(op), encoding)


def _axes(node: ir.Node) -> tuple[int, ...] | None:
    return tuple(attribute(node, "axes", ())) or integers(operand(node, 1))


def _inferred_sizes(shape: Sequence[int | None] | None) -> tuple[int, ...] | None:
    """A Reshape's computed target is as good as a constant if at most one size is unknown."""
    if shape is None or shape.count(None) > 1:
        return None
    return tuple(size or -1 for size in shape)


def slice_(node: ir.Node, lowering: Lowering) -> None:
    if len(node.inputs) >= 3:
        lower_sized_move(node, lowering, Slice, [1, 2, 3, 4])


def split(node: ir.Node, lowering: Lowering) -> None:
    axis, stated = attribute(node, "axis", 0), tuple(attribute(node, "split", ()))

    def part(index: int, name: str, inputs: tuple[str], output: str, sizes: tuple) -> SplitPart:
        return SplitPart(name, inputs, output, axis, index, len(node.outputs), sizes or stated)

    for index in range(len(node.outputs)):
        lower_sized_move(node, lowering, partial(part, index), [1], index)


def depth_to_space(node: ir.Node, lowering: Lowering) -> None:
    lower_move(node, lowering, DepthToSpace, _block(node), attribute(node, "mode") == "CRD")


def space_to_depth(node: ir.Node, lowering: Lowering) -> None:
    lower_move(node, lowering, SpaceToDepth, _block(node), attribute(node, "mode") == "CRD")


def _block(node: ir.Node) -> int:
    if (block := attribute(node, "blocksize", 0)) < 1:
        raise ValueError("its blocksize is below 1")
    return block
