"""The graph layer: how every stage reads and edits an `onnx_ir` graph."""

from .affine import Affine, affine_of
from .building import IR_VERSION, OPSET, Builder, empty_model, replace_node
from .channels import channel_axis, channel_count, mark_channel_axes
from .clamps import clamp_of, clamps_after, is_rectified, quantizer_after
from .encoding import (
    INT8,
    INT32,
    SMALLEST_SCALE,
    UINT8,
    Encoding,
    QuantizedArray,
    code_range,
    encoding_from_arrays,
    step_count,
)
from .foreign import OPENVINO_DOMAIN, TFLITE_DOMAIN, refuse_foreign, runnable
from .layers import (
    Weights,
    as_stored,
    bias_add,
    is_per_channel,
    matmul_bias_add,
    stores_inputs_first,
)
from .nodes import (
    attribute,
    constant_of,
    has_further_outputs,
    is_op,
    made_by,
    name_of,
    operand,
    other_operand,
    pads_with_zero,
    sole_consumer,
    values_read,
)
from .operators import (
    OPERATOR_ROWS,
    Factor,
    OperatorRow,
    Role,
    Trait,
    formula_operands,
    has_trait,
    is_layer,
    operators_with,
    row_of,
)
from .qdq import (
    DQ,
    Q,
    byte_encoding_in,
    encoding_in,
    encoding_of,
    encoding_operands,
    folded_constant,
    integers,
    is_quantized,
    quantized_constant,
    rounded_copy,
)
from .shapes import infer_shapes, rank_of, require_fit, shape_of, size_of, with_fresh_shapes
from .walks import (
    chain_after,
    final_operator,
    has_integer_weights,
    input_encoding,
    output_encoding,
    producer_before,
    rounded_bias_add,
)
from .windows import Sizes, Taps, Window, spatial_zero_pads
