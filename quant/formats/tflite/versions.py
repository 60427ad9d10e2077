"""The version that each written operator needs.

A runtime refuses a version that it lacks. If the version is too low, it ignores the newer options.
"""

import numpy as np

from ....runtime.graph.qdq import is_wide
from .network import Operator

_INT8_FROM_2 = """
ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEPTH_TO_SPACE DEQUANTIZE GATHER
GELU LOGISTIC
MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL PAD PADV2 REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_DEPTH STRIDED_SLICE SUB TANH TRANSPOSE
"""
_WITH_INT8 = {
    **dict.fromkeys(_INT8_FROM_2.split(), 2),
    **dict.fromkeys(("CAST", "CONV_2D", "DEPTHWISE_CONV_2D", "TILE"), 3),
    "FULLY_CONNECTED": 4,
}
_INT16_FROM_3 = """
ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD
PAD PADV2 REDUCE_MAX REDUCE_MIN SOFTMAX TANH TILE
"""
_INT16_FROM_4 = "CONV_2D GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE"
_WITH_INT16 = {
    **dict.fromkeys(("LEAKY_RELU", "QUANTIZE"), 2),
    **dict.fromkeys(_INT16_FROM_3.split(), 3),
    **dict.fromkeys(_INT16_FROM_4.split(), 4),
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "SUB", "TRANSPOSE"), 5),
    "FULLY_CONNECTED": 7,
}
_WITH_FIVE_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}


def version_of(operator: Operator) -> int:
    x = operator.inputs[0] if operator.inputs else None
    if x is None or operator.custom_options is not None:
        return 1
    typed = operator.outputs[0] if operator.kind == "QUANTIZE" else x
    return max(
        _WITH_INT16.get(operator.kind, 1) if is_wide(typed.encoding) else 1,
        _WITH_INT8.get(operator.kind, 1) if x.dtype == np.int8 else 1,
        _WITH_FIVE_AXES.get(operator.kind, 1) if len(x.shape) > 4 else 1,
        _for_features(operator),
    )


def _for_features(operator: Operator) -> int:
    options, operands = operator.options, [tensor for tensor in operator.inputs if tensor]
    match operator.kind:
        case "CONV_2D" if operands[0].shape[3] != operands[1].shape[3]:  # it has groups
            return 6
        case "DEPTHWISE_CONV_2D" if any(options.get(f"dilation_{a}_factor", 1) > 1 for a in "hw"):
            return 2
        case "TRANSPOSE" if len(operands[0].shape) > 5:
            return 6
        case "FULLY_CONNECTED" if options["keep_num_dims"]:
            return 5
        case "TRANSPOSE_CONV":  # we always give it a bias
            return 3 if options["activation"] == "NONE" else 4
        case "RESIZE_NEAREST_NEIGHBOR" if options["align_corners"]:
            return 3
        case "MUL" if all(tensor.encoding for tensor in (*operands, *operator.outputs)):
            a, b, product = (t.encoding.scale for t in (*operands, *operator.outputs) if t.encoding)
            return 3 if a * b >= product else 1
    return 3 if options.get("half_pixel_centers") else 1
