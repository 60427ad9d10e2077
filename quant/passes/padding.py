"""Folds explicit zero padding into the convolutions that follow it."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.nodes import attribute, is_op
from ...runtime.graph.windows import spatial_zero_pads


def fold_pads(model: ir.Model) -> bool:
    """Conv(Pad(x, zeros)) == Conv(x) with larger pads."""
    changed = False
    for conv in model.graph:
        if not is_op(conv, "Conv") or attribute(conv, "auto_pad", "").startswith("SAME"):
            continue
        pad = conv.inputs[0] and conv.inputs[0].producer()
        if pad is None or (extra := spatial_zero_pads(pad)) is None:
            continue
        pads = np.add(attribute(conv, "pads", 0), extra)
        conv.attributes["pads"] = ir.AttrInt64s("pads", pads.tolist())
        conv.attributes.pop("auto_pad", None)
        conv.replace_input_with(0, pad.inputs[0])
        changed = True
    return changed
