"""Opset 10 does not say how a nearest Resize rounds, and ONNX's converter always rounds down.

onnxruntime rounds up along the axes that shrink. Later opsets need a node for each way.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime.graph.building import Builder, replace_node
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of
from ....runtime.graph.shapes import size_of


def round_as_onnxruntime_does(model: ir.Model) -> None:
    """`model` has just been converted from opset 10."""
    for graph in list(model.graphs()):
        nodes = [
            n for n in graph if is_op(n, "Resize") and attribute(n, "mode", "nearest") == "nearest"
        ]
        if nodes:
            builder = Builder(graph, ir.convenience.create_value_mapping(model.graph))
            for node in nodes:
                builder.before = node
                _round(builder, node)
    common.RemoveUnusedNodesPass()(model)


def _round(builder: Builder, node: ir.Node) -> None:
    x, region, scales = node.inputs
    if (known := constant_of(scales)) is None:
        one = builder.constant(1, "one", np.float32)
        down, up = builder.op("Min", scales, one), builder.op("Max", scales, one)
    elif np.all(known >= 1):
        return
    elif np.all(known <= 1):
        node.attributes.add(ir.AttrString("nearest_mode", "ceil"))
        return
    else:
        down, up = (
            builder.constant(limit(known, 1), "scales") for limit in (np.minimum, np.maximum)
        )
    how = {**node.attributes, "nearest_mode": "ceil"}
    y = builder.op("Resize", x, region, down, name=f"{name_of(node)}/shrink", **how)
    node.replace_input_with(0, y)
    node.replace_input_with(2, up)
    if known is None:
        return
    # onnxruntime skips a Resize that changes no size, though a scale just over 1 shifts the pixels.
    growing = [
        (axis, size_of(x, axis) or 0, scale) for axis, scale in enumerate(known) if scale > 1
    ]
    if all(size and size * scale < size + 1 for _, size, scale in growing):
        for axis, size, scale in growing:
            picks = builder.constant(np.arange(size, dtype=np.float32) / scale, "picks", np.int64)
            y = builder.op("Gather", y, picks, axis=axis)
        replace_node(node, y)
