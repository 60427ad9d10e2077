"""Rules for pooling."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..nodes import attribute, name_of, operand
from ..ops.pool import AveragePool, MaxPool
from ..ops.reduce import GlobalMaxPool, Mean
from ..ops.window import Window
from ..program import Op
from .constants import integers
from .state import Codes, Lowering, target_after


def window_of(node: ir.Node, kernel: Sequence[int]) -> Window:
    rank = len(kernel)
    window = Window(
        tuple(kernel),
        tuple(attribute(node, "strides") or [1] * rank),
        tuple(attribute(node, "dilations") or [1] * rank),
        tuple(attribute(node, "pads") or [0] * 2 * rank),
        attribute(node, "auto_pad", "NOTSET"),
        bool(attribute(node, "ceil_mode", 0)),
        is_pool=node.op_type.endswith("Pool"),
    )
    if (len(window.strides), len(window.dilations), len(window.pads)) != (rank, rank, 2 * rank):
        raise ValueError(f"its strides, dilations or pads do not suit {rank} spatial axes")
    if min(window.kernel + window.strides + window.dilations) < 1 or min(window.pads) < 0:
        raise ValueError("a kernel size, stride or dilation is below 1, or a pad below 0")
    return window


def max_pool(node: ir.Node, lowering: Lowering) -> None:
    x, kernel = lowering.codes(operand(node, 0)), attribute(node, "kernel_shape", ())
    wants_indices = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    if x and len(kernel) in (1, 2) and not wants_indices:
        output = lowering.fresh(node.outputs[0])
        op = MaxPool(name_of(node), (x.tensor,), output, window_of(node, kernel))
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.grid)


def average_pool(node: ir.Node, lowering: Lowering) -> None:
    if len(kernel := attribute(node, "kernel_shape", ())) in (1, 2):
        _average(node, lowering, window_of(node, kernel))


def global_average_pool(node: ir.Node, lowering: Lowering) -> None:
    _average(node, lowering, None)


def global_max_pool(node: ir.Node, lowering: Lowering) -> None:
    if x := lowering.codes(operand(node, 0)):
        op = GlobalMaxPool(name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.grid)


def reduce_mean(node: ir.Node, lowering: Lowering) -> None:
    axes = tuple(attribute(node, "axes", ())) or integers(operand(node, 1))
    if not axes and (operand(node, 1) or attribute(node, "noop_with_empty_axes", 0)):
        return
    keeps_axes = bool(attribute(node, "keepdims", 1))
    _average(node, lowering, None, lambda p: Mean(p.name, p.inputs, p.output, axes, keeps_axes, p))


def _average(
    node: ir.Node,
    lowering: Lowering,
    window: Window | None,
    wrap: Callable[[AveragePool], Op] = lambda pool: pool,
) -> None:
    x, target = lowering.codes(operand(node, 0)), target_after(node.outputs[0])
    if x is None or target is None:
        return
    count_padding = bool(attribute(node, "count_include_pad", 0))
    common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
    op = AveragePool(*common, window, count_padding, x.grid, target.grid.scale, target.rounding)
    lowering.finish(wrap(op), target)
