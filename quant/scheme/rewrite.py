"""Writes a plan into a copy of the float graph, as QuantizeLinear and DequantizeLinear nodes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import as_stored, stores_inputs_first
from ...runtime.graph.nodes import is_op, name_of
from ...runtime.graph.operators import Role
from ...runtime.graph.qdq import encoding_operands, rounded_copy
from .finishing import ENDS_ROUNDED_KEY, hand_over
from .partition import Partition
from .plan import Plan
from .rounding import RoundedWeights


def rewrite(model: ir.Model, parts: Partition, plan: Plan) -> ir.Model:
    result = model.clone()
    builder = Builder(result.graph)
    copy_of = dict(zip(model.graph, result.graph, strict=True))
    for clamp in parts.absorbed:
        source = copy_of[clamp].inputs[0]
        assert source is not None
        if plan.encodings[parts.owner_of[clamp.outputs[0]]].range[0] == 0:  # it saturates there
            replace_node(copy_of[clamp], source)
    values = ir.convenience.create_value_mapping(result.graph)
    roles = {copy_of[node]: row.role for node, row in parts.integer.items()}
    operands = {
        name: encoding_operands(builder, encoding.as_type(parts.profile.activation_type), name)
        for name, encoding in plan.encodings.items()
    }
    for original, owner in parts.owner_of.items():
        value, is_sole_form = values[name_of(original)], parts.exists_only_rounded(original)
        continues = Role.POINTWISE if original in parts.in_chains else None
        uses = [
            use
            for use in value.uses()
            if is_sole_form or (use.node in roles and roles[use.node] is not continues)
        ]
        rounded = _rounded_at_once(builder, value, operands[owner])
        hand_over(builder, value, rounded, uses, is_sole_form)
    for layer, weights in plan.layers.items():
        assert layer.inputs[0] is not None
        source = plan.encodings[parts.owner_of[layer.inputs[0]]]
        _set_weights(builder, copy_of[layer], weights, source)
    common.RemoveUnusedNodesPass()(result)
    result.graph.meta[ENDS_ROUNDED_KEY] = parts.profile.integer_ends
    return result


def _rounded_at_once(builder: Builder, value: ir.Value, operands: list[ir.Value]) -> ir.Value:
    """The Q and the DQ come straight after the node that computes `value`."""
    maker = value.producer()
    builder.before = builder.graph[0] if maker is None else maker
    rounded = rounded_copy(builder, value, operands)
    if maker is not None and (dequantize := rounded.producer()):
        builder.graph.insert_after(maker, [*dequantize.predecessors(), dequantize])
    return rounded


def _set_weights(
    builder: Builder, layer: ir.Node, weights: RoundedWeights, source: Encoding
) -> None:
    name, builder.before = name_of(layer), layer
    if is_op(layer, "ConvTranspose") and len(weights.codes) > 1:
        weight = _grouped_transposed(builder, layer, weights)
    else:
        axis = int(stores_inputs_first(layer))
        codes = as_stored(layer, weights.codes)
        weight = _dequantized(builder, f"{name}.weight", codes, weights.scales, axis)
    layer.replace_input_with(1, weight)
    if not is_op(layer, "MatMul"):
        bias, scales = weights.integer_bias(source.scale), source.scale * weights.scales
        layer.resize_inputs(3)
        layer.replace_input_with(2, _dequantized(builder, f"{name}.bias", bias, scales, 0))


def _grouped_transposed(builder: Builder, layer: ir.Node, weights: RoundedWeights) -> ir.Value:
    """No axis of [input, output in group, ...] counts the outputs, so they are scaled as
    [output, input in group, ...] and then rearranged."""
    name, codes = f"{name_of(layer)}.weight", weights.codes

    def reshaped(value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
        return builder.op("Reshape", value, builder.constant(shape, f"{name}.shape", np.int64))

    by_output = _dequantized(builder, name, codes.reshape(-1, *codes.shape[2:]), weights.scales, 0)
    order = [0, 2, 1, *range(3, codes.ndim)]
    swapped = builder.op("Transpose", reshaped(by_output, codes.shape), perm=order)
    return reshaped(swapped, as_stored(layer, codes).shape)


def _dequantized(
    builder: Builder, name: str, codes: np.ndarray, scales: np.ndarray, axis: int
) -> ir.Value:
    operands = [builder.constant(codes, f"{name}.codes"), builder.constant(scales, f"{name}.scale")]
    if codes.dtype == np.int8:  # onnxruntime's Gemm fusion needs it spelled out
        operands.append(builder.constant(np.zeros(len(scales), np.int8), f"{name}.zero_point"))
    return builder.op("DequantizeLinear", *operands, name=f"{name}.rounded", axis=axis)
