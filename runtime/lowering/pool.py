"""Rules for pooling."""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from ..arithmetic import Rounding
from ..graph.encoding import UINT16, Encoding, code_range
from ..graph.nodes import attribute, has_further_outputs, name_of, operand
from ..graph.qdq import integers
from ..graph.windows import Window
from ..ops.pool import AveragePool, MaxPool
from ..ops.reduce import GlobalMaxPool, Mean
from ..ops.volume import VolumePool, split_window
from ..program import Op
from .state import Codes, Lowering, rounding_after


def max_pool(node: ir.Node, lowering: Lowering) -> None:
    x, kernel = lowering.codes(operand(node, 0)), attribute(node, "kernel_shape", ())
    if x and len(kernel) in (1, 2, 3) and not has_further_outputs(node):
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        window = Window.of(node, kernel)
        if len(kernel) == 3:
            op = VolumePool(*common, *(MaxPool(*common, part) for part in split_window(window)))
        else:
            op = MaxPool(*common, window)
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.encoding)


def average_pool(node: ir.Node, lowering: Lowering) -> None:
    if len(kernel := attribute(node, "kernel_shape", ())) in (1, 2):
        _average(node, lowering, Window.of(node, kernel))
    elif len(kernel) == 3:
        _average(node, lowering, Window.of(node, kernel), _by_planes)


def _by_planes(pool: AveragePool) -> VolumePool:
    """The planes' averages are kept in 16 bits."""
    assert pool.window is not None
    (planes, depth), x = split_window(pool.window), pool.encoding
    finer = 1 if x.dtype == UINT16 else 256
    between = Encoding(x.scale / finer, x.zero_point * finer, UINT16)
    rounding = Rounding(between.zero_point, *code_range(UINT16), UINT16)
    first = replace(pool, window=planes, output_scale=between.scale, rounding=rounding)
    second = replace(pool, window=depth, encoding=between)
    return VolumePool(pool.name, pool.inputs, pool.output, first, second)


def global_average_pool(node: ir.Node, lowering: Lowering) -> None:
    _average(node, lowering, None)


def global_max_pool(node: ir.Node, lowering: Lowering) -> None:
    if x := lowering.codes(operand(node, 0)):
        op = GlobalMaxPool(name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), x.encoding)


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
    x, out = lowering.codes(operand(node, 0)), rounding_after(node.outputs[0])
    if x is None or out is None:
        return
    count_padding = bool(attribute(node, "count_include_pad", 0))
    common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
    op = AveragePool(*common, window, count_padding, x.encoding, out.encoding.scale, out.rounding)
    lowering.finish(wrap(op), out)
