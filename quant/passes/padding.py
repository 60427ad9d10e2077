"""Folds explicit zero padding into the convolutions that follow it."""

import numpy as np
import onnx_ir as ir

from ..graph import attribute, constant_of, is_op, operand


def fold_pads(model: ir.Model) -> bool:
    """Conv(Pad(x, zeros)) == Conv(x) with larger pads."""
    changed = False
    for conv in model.graph:
        if not is_op(conv, "Conv") or attribute(conv, "auto_pad", "").startswith("SAME"):
            continue
        pad = conv.inputs[0] and conv.inputs[0].producer()
        if pad is None or (extra := _spatial_zero_pads(pad)) is None:
            continue
        pads = np.add(attribute(conv, "pads", 0), extra)
        conv.attributes["pads"] = ir.AttrInt64s("pads", pads.tolist())
        conv.attributes.pop("auto_pad", None)
        conv.replace_input_with(0, pad.inputs[0])
        changed = True
    return changed


def pads_with_zero(pad: ir.Node) -> bool:
    fill = constant_of(operand(pad, 2))
    return operand(pad, 2) is None or (fill is not None and not fill.any())


def _spatial_zero_pads(node: ir.Node) -> np.ndarray | None:
    if not is_op(node, "Pad") or attribute(node, "mode", "constant") != "constant":
        return None
    pads = constant_of(node.inputs[1])
    if pads is None or operand(node, 3) is not None or not pads_with_zero(node):
        return None
    pads = pads.reshape(2, -1)
    return None if pads[:, :2].any() or (pads < 0).any() else pads[:, 2:].ravel()
