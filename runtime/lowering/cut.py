"""Rules for slices, splits, and moves between channels and space."""

from functools import partial

import onnx_ir as ir

from ..graph.nodes import attribute
from ..ops.cut import DepthToSpace, Slice, SpaceToDepth, SplitPart
from .move import lower_move, lower_sized_move
from .state import Lowering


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
