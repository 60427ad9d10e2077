"""The TFLite operators that each runtime has. A profile names one set, and the writer obeys it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

OPERATOR_SET_KEY = "eightfold.operator_set"  # in `graph.meta`, which no file stores


@dataclass(frozen=True, eq=False)
class OperatorSet:
    name: str
    fused: tuple[str, ...]  # the int8 activation functions that are best left as one operator
    types: Mapping[str, str] | None = None  # that each operator computes on; None for LiteRT's
    most_parts: int | None = None  # of a CONCATENATION
    most_axes: int | None = None  # of arithmetic that broadcasts; a TRANSPOSE takes one more
    has_int64: bool = True
    per_channel_dense: bool = True
    short_wide_bias: bool = True  # a layer with 16-bit activations may have an int32 bias
    fuses_into_transposed: bool = True  # TRANSPOSE_CONV applies its activation
    avoids_gather: bool = False  # it would leave the accelerator
    longest_stride: int | None = None  # of a convolution with padding, groups or dilation
    mean_columns: int = 1  # how many positions of a result its accelerator fills at once

    def has(self, kind: str, dtype: str) -> bool:
        return self.types is None or dtype in self.types.get(kind, "").split()


def _each(kinds: str, types: str) -> dict[str, str]:
    return dict.fromkeys(kinds.split(), types)


# Not HARD_SWISH: XNNPACK does not take it, and LiteRT's own is slow.
LITERT = OperatorSet("TFLite", fused=("ELU", "GELU"))

# As of April 2024, since vendors' kits ship old copies.
_MICRO_TYPES = {
    **_each("CEIL COS DIV EXP FLOOR LOG LOG_SOFTMAX NEG ROUND RSQRT SIN SQRT", "float32"),
    **_each(
        "ARG_MAX ARG_MIN DEPTH_TO_SPACE ELU GATHER HARD_SWISH MIRROR_PAD PRELU REDUCE_MAX RELU "
        "RELU6 RESIZE_BILINEAR SPACE_TO_DEPTH TRANSPOSE",
        "float32 int8",
    ),
    **_each(
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU "
        "LOGISTIC MAX_POOL_2D MEAN RESIZE_NEAREST_NEIGHBOR SELECT_V2 SOFTMAX SUB SUM TANH "
        "TRANSPOSE_CONV",
        "float32 int8 int16",
    ),
    **_each("ADD CAST MUL PAD PADV2", "float32 int8 int16 int32"),
    **_each(
        "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM NOT_EQUAL",
        "float32 int8 int32",
    ),
    **_each("CONCATENATION SLICE STRIDED_SLICE", "float32 int8 int16 int32 bool"),
    **_each("LOGICAL_AND LOGICAL_NOT LOGICAL_OR", "bool"),
    **_each("DEQUANTIZE QUANTIZE", "float32 int8 uint8 int16"),
    "RESHAPE": "float32 int8 uint8 int16 int32 bool",
}
MICRO = OperatorSet(
    "TFLite Micro",
    fused=("ELU", "HARD_SWISH"),
    types=_MICRO_TYPES,
    most_parts=10,
    most_axes=4,
    has_int64=False,
    per_channel_dense=False,  # old builds run it with the first channel's scale
    short_wide_bias=False,
    fuses_into_transposed=False,  # old builds ignore it on codes
)

# What Vela cannot place on the NPU is left to TFLite Micro.
ETHOS_U = replace(
    MICRO,
    name="Ethos-U",
    fused=("ELU", "GELU", "HARD_SWISH"),
    types={
        **_MICRO_TYPES,
        **_each("DEPTH_TO_SPACE SPACE_TO_DEPTH", "float32"),  # the NPU has TRANSPOSE instead
        **_each("MAXIMUM MINIMUM", "float32 int8 int16 int32"),
        **_each("MIRROR_PAD REDUCE_MAX TRANSPOSE", "float32 int8 int16"),
        "GELU": "int8",
        "REDUCE_MIN": "int8 int16",
    },
    avoids_gather=True,
    longest_stride=3,
    mean_columns=4,
)
