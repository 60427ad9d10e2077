"""The encodings that TFLite computes on: int8, and int16 with a zero point of 0."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import INT8, Encoding, code_range
from ....runtime.graph.operators import OPERATOR_ROWS
from ....runtime.graph.qdq import INT16, WIDE_UNIT, activation_encoding_in, is_wide, symmetric


def kernel_encoding_in(node: ir.Node | None) -> Encoding | None:
    """What stands for the encoding of a Q or a DQ. With 16 bits, it may have a wider range."""
    encoding = activation_encoding_in(node)
    if encoding is None or (encoding.dtype == INT16 and not encoding.zero_point):
        return encoding
    return symmetric(*encoding.range) if is_wide(encoding) else encoding.as_type(INT8)


def spanning(values: np.ndarray, like: Encoding) -> Encoding:
    """One for these exact values, with the type of `like`."""
    low, high = values.min(), values.max()
    return symmetric(low, high) if is_wide(like) else Encoding.spanning(low, high, INT8)


def with_exact_one(high: float, like: Encoding) -> Encoding:
    """One that reaches from 0 to `high`, and in which a whole number of steps makes 1."""
    if is_wide(like):
        return Encoding(1 / max(code_range(INT16)[1] // high, 1), 0, INT16)
    return Encoding.spanning(0, 255 / max(255 // high, 1), INT8)


def natural_encoding(op_type: str, like: Encoding) -> Encoding:
    """The one encoding that TFLite's kernel of this operator can give its result."""
    encoding = OPERATOR_ROWS[op_type].natural_encoding
    assert encoding is not None
    return WIDE_UNIT if is_wide(like) else encoding.as_type(INT8)
