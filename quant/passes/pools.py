"""Gives a pool the spelling that every runtime gets right."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    has_further_outputs,
    is_op,
    made_by,
    name_of,
    operand,
)
from ...runtime.graph.shapes import size_of
from ...runtime.graph.windows import Window
from .rules import for_each_node


@for_each_node
def tidy_average_pools(node: ir.Node, builder: Builder) -> bool:
    if not is_op(node, "AveragePool") or max(attribute(node, "dilations", [1])) > 1:
        return False
    had_dilations = node.attributes.pop("dilations", None) is not None
    return (may_count_overhang(node) and _pad_apart(node, builder)) or had_dilations


@for_each_node
def floor_pools_that_drop_a_window(node: ir.Node, _: Builder) -> bool:
    """`ceil_mode` adds no window that starts in the padding. Before opset 22 onnxruntime infers
    one all the same, and may then fail on a buffer of the wrong size."""
    if not is_op(node, "AveragePool", "MaxPool") or not attribute(node, "ceil_mode", 0):
        return False
    window = Window.of(node, attribute(node, "kernel_shape"))
    sizes = [size_of(node.inputs[0], 2 + axis) or 0 for axis in range(len(window.kernel))]
    if not all(sizes) or window.auto_pad != "NOTSET" or may_count_overhang(node):
        return False
    room = np.array(sizes) + window.before + window.after - window.reaches
    inferred = -(-room // window.strides) + 1
    if inferred.min() < 1:
        return False
    taps = window.over(sizes)
    if np.array_equal(inferred, taps.outputs) or np.any(np.array(taps.after) >= window.kernel):
        return False
    node.attributes.pop("ceil_mode")
    node.attributes.add(ir.AttrInt64s("pads", [*window.before, *taps.after]))
    return True


@for_each_node
def fold_max_pool_pads(pool: ir.Node, _: Builder) -> bool:
    """MaxPool(Pad(x, -inf)) == MaxPool(x) with larger pads. timm writes "same" pools this way."""
    pad = made_by(pool.inputs[0], "Pad") if is_op(pool, "MaxPool") else None
    if pad is None or attribute(pad, "mode", "constant") != "constant" or operand(pad, 3):
        return False
    widths, fill = constant_of(pad.inputs[1]), constant_of(operand(pad, 2))
    if widths is None or fill is None or not np.all(fill <= np.finfo(np.float32).min):
        return False
    window, widths = Window.of(pool, attribute(pool, "kernel_shape")), widths.reshape(2, -1)
    if widths[:, :2].any() or widths.min() < 0 or has_further_outputs(pool):
        return False
    pads = widths[:, 2:] + [window.before, window.after]
    # `ceil_mode` treats a window that starts in the pool's own padding differently.
    is_plain = max(window.dilations) == 1 and not (window.ceil_mode and max(window.strides) > 1)
    if not is_plain or window.auto_pad.startswith("SAME") or np.any(pads >= window.kernel):
        return False
    pool.attributes["pads"] = ir.AttrInt64s("pads", list(map(int, pads.flat)))
    for name in ("auto_pad", "ceil_mode"):
        pool.attributes.pop(name, None)
    pool.replace_input_with(0, pad.inputs[0])
    return True


def may_count_overhang(pool: ir.Node) -> bool:
    """Padding counts towards the divisor, and what `ceil_mode` adds beyond it does not.
    onnxruntime's integer kernel counts both."""
    return bool(attribute(pool, "ceil_mode", 0) and attribute(pool, "count_include_pad", 0))


def _pad_apart(pool: ir.Node, builder: Builder) -> bool:
    """Once the zeros are part of its input, the pool need count no padding."""
    if attribute(pool, "auto_pad", "").startswith("SAME"):
        return False
    x, kernel = pool.inputs[0], attribute(pool, "kernel_shape")
    strides = attribute(pool, "strides", [1] * len(kernel))
    before, after = np.reshape(attribute(pool, "pads", [0] * 2 * len(kernel)), (2, -1))
    for axis, (taps, stride) in enumerate(zip(kernel, strides, strict=True)):
        if after[axis] and after[axis] + stride > taps:  # no window may start in these zeros
            if (size := size_of(x, axis + 2)) is None:
                return False
            last_start = (before[axis] + size - 1) // stride * stride
            after[axis] = np.clip(last_start + taps - before[axis] - size, 0, after[axis])
    if before.any() or after.any():
        name = name_of(pool)
        widths = builder.constant([0, 0, *before, 0, 0, *after], f"{name}.pads", np.int64)
        pool.replace_input_with(0, builder.op("Pad", x, widths, name=f"{name}.padded"))
    pool.attributes.pop("pads", None)
    pool.attributes.pop("count_include_pad")
    return True
