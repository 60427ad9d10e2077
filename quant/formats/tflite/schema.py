"""The parts of TFLite's schema and its metadata schema that we use, as data.

A table lists its fields in slot order as `name:type` or `name:type=default`; `_` skips a slot.
A type is a numpy scalar code, `str`, an enum, a table, or one of those in brackets for a vector.
The type `union` is a table named by the enum in the field before it.
"""

from dataclasses import dataclass

MODEL_IDENTIFIER = b"TFL3"
MODEL_VERSION = 3
METADATA_NAME = "TFLITE_METADATA"
PROPERTIES_NAME = "eightfold"  # the entry that holds a graph's `metadata_props`, as JSON
LAYER_NAMES = "eightfold.layers"  # by operator number, since TFLite names only tensors

_BUILTINS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6
RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM
EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX
MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV
SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT
REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU
REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE
READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM
MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
"""
BUILTINS = tuple(_BUILTINS.split())  # by opcode

_TENSOR_TYPES = """
FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64
RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16
"""

# Every enum is stored in one byte.
ENUMS: dict[str, dict[int, str]] = {
    "TensorType": dict(enumerate(_TENSOR_TYPES.split())),
    "Padding": {0: "SAME", 1: "VALID"},
    "Activation": {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH", 5: "SIGN_BIT"},
    "MirrorPadMode": {0: "REFLECT", 1: "SYMMETRIC"},
    "DimensionType": {0: "DENSE", 1: "SPARSE_CSR"},
    "IndexVector": {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"},
    "ProcessUnitOptions": {1: "NormalizationOptions"},
    "ContentProperties": {2: "ImageProperties"},
    "ColorSpace": {1: "RGB", 2: "GRAYSCALE"},
    "FileType": {2: "TENSOR_AXIS_LABELS", 3: "TENSOR_VALUE_LABELS"},
}

_WINDOW = "padding:Padding stride_w:i4 stride_h:i4"
_DILATION = "dilation_w_factor:i4=1 dilation_h_factor:i4=1"
_FUSED = "activation:Activation"

# By their number in the union BuiltinOptions.
_OPTIONS = {
    1: ("Conv2DOptions", f"{_WINDOW} {_FUSED} {_DILATION}"),
    2: ("DepthwiseConv2DOptions", f"{_WINDOW} depth_multiplier:i4 {_FUSED} {_DILATION}"),
    5: ("Pool2DOptions", f"{_WINDOW} filter_width:i4 filter_height:i4 {_FUSED}"),
    8: ("FullyConnectedOptions", f"{_FUSED} weights_format:i1 keep_num_dims:?"),
    9: ("SoftmaxOptions", "beta:f4"),
    10: ("ConcatenationOptions", f"axis:i4 {_FUSED}"),
    11: ("AddOptions", f"{_FUSED} pot_scale_int16:?=1"),
    12: ("L2NormOptions", _FUSED),
    13: ("LocalResponseNormalizationOptions", "radius:i4 bias:f4 alpha:f4 beta:f4"),
    15: ("ResizeBilinearOptions", "_ _ align_corners:? half_pixel_centers:?"),
    17: ("ReshapeOptions", "new_shape:[i4]"),
    19: ("SpaceToDepthOptions", "block_size:i4"),
    21: ("MulOptions", _FUSED),
    23: ("GatherOptions", "axis:i4 batch_dims:i4"),
    27: ("ReducerOptions", "keep_dims:?"),
    28: ("SubOptions", f"{_FUSED} pot_scale_int16:?=1"),
    29: ("DivOptions", _FUSED),
    30: ("SqueezeOptions", "squeeze_dim:[i4]"),
    32: (
        "StridedSliceOptions",
        "begin_mask:i4 end_mask:i4 ellipsis_mask:i4 new_axis_mask:i4 shrink_axis_mask:i4 offset:?",
    ),
    35: ("SplitOptions", "num_splits:i4"),
    37: ("CastOptions", "in_data_type:TensorType out_data_type:TensorType"),
    40: ("ArgMaxOptions", "output_type:TensorType"),
    49: ("TransposeConvOptions", f"{_WINDOW} {_FUSED}"),
    55: ("ShapeOptions", "out_type:TensorType"),
    57: ("ArgMinOptions", "output_type:TensorType"),
    59: ("PackOptions", "values_count:i4 axis:i4"),
    64: ("UnpackOptions", "num:i4 axis:i4"),
    74: ("ResizeNearestNeighborOptions", "align_corners:? half_pixel_centers:?"),
    75: ("LeakyReluOptions", "alpha:f4"),
    77: ("MirrorPadOptions", "mode:MirrorPadMode"),
    79: ("SplitVOptions", "num_splits:i4"),
    94: ("DepthToSpaceOptions", "block_size:i4"),
    101: ("BatchMatMulOptions", "adj_x:? adj_y:?"),
    116: ("GeluOptions", "approximate:?"),
}
ENUMS["BuiltinOptions"] = {number: name for number, (name, _) in _OPTIONS.items()}

_TABLES = {
    "Model": "version:u4 operator_codes:[OperatorCode] subgraphs:[SubGraph] description:str "
    "buffers:[Buffer] _ metadata:[Metadata] signature_defs:[SignatureDef]",
    "SignatureDef": "inputs:[TensorMap] outputs:[TensorMap] key:str",
    "TensorMap": "name:str tensor_index:u4",
    "OperatorCode": "deprecated_builtin_code:i1 custom_code:str version:i4=1 builtin_code:i4",
    "SubGraph": "tensors:[Tensor] inputs:[i4] outputs:[i4] operators:[Operator] name:str",
    "Buffer": "data:[u1] offset:u8 size:u8",
    "Metadata": "name:str buffer:u4",
    "Tensor": "shape:[i4] type:TensorType buffer:u4 name:str quantization:Quantization "
    "is_variable:? sparsity:Sparsity shape_signature:[i4]",
    "Quantization": "min:[f4] max:[f4] scale:[f4] zero_point:[i8] details_type:u1 _ "
    "quantized_dimension:i4",
    "Sparsity": "traversal_order:[i4] block_map:[i4] dimensions:[Dimension]",
    "Dimension": "format:DimensionType dense_size:i4 segments_type:IndexVector segments:union "
    "indices_type:IndexVector indices:union",
    "Int32Vector": "values:[i4]",
    "Uint16Vector": "values:[u2]",
    "Uint8Vector": "values:[u1]",
    "Operator": "opcode_index:u4 inputs:[i4] outputs:[i4] options_type:BuiltinOptions "
    "options:union custom_options:[u1]",
    **dict(_OPTIONS.values()),
    # The FlatBuffer inside the metadata entry METADATA_NAME.
    "ModelMetadata": "name:str description:str version:str subgraphs:[SubGraphMetadata] "
    "author:str license:str _ min_parser_version:str",
    "SubGraphMetadata": "name:str description:str inputs:[TensorMetadata] outputs:[TensorMetadata]",
    "TensorMetadata": "name:str description:str _ content:Content process_units:[ProcessUnit] _ "
    "associated_files:[AssociatedFile]",
    "Content": "properties_type:ContentProperties properties:union",
    "ImageProperties": "color_space:ColorSpace",
    "ProcessUnit": "options_type:ProcessUnitOptions options:union",
    "NormalizationOptions": "mean:[f4] std:[f4]",
    "AssociatedFile": "name:str description:str type:FileType",
}


@dataclass(frozen=True)
class Field:
    slot: int
    type: str  # of the elements, for a vector
    is_vector: bool
    default: int


def _fields(text: str) -> dict[str, Field]:
    fields = {}
    for slot, entry in enumerate(text.split()):
        if entry != "_":
            name, kind, *default = entry.replace("=", ":").split(":")
            fields[name] = Field(slot, kind.strip("[]"), kind[0] == "[", int(*default))
    return fields


TABLES = {name: _fields(text) for name, text in _TABLES.items()}
OPTION_FIELDS = {
    name: field for table, _ in _OPTIONS.values() for name, field in TABLES[table].items()
}
