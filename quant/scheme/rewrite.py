"""Writes a plan into a copy of the float graph, as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import (
    Weights,
    as_stored,
    matmul_bias_add,
    store_matmul_bias,
    stores_inputs_first,
)
from ...runtime.graph.nodes import constant_of, is_op, made_by, name_of
from ...runtime.graph.norms import Norm
from ...runtime.graph.operators import Factor, OperatorRow, Role
from ...runtime.graph.qdq import DQ, WIDE_OPSET, encoding_operands, is_wide, rounded_copy
from ..passes.opsets import with_opset
from .constants import dequantized_constant
from .finishing import ENDS_ROUNDED_KEY, hand_over
from .gates import scale_around, spell_gate
from .partition import Partition
from .placement import reads_codes, shift_of
from .plan import Plan
from .rounding import RoundedWeights


def rewrite(model: ir.Model, parts: Partition, plan: Plan) -> ir.Model:
    result = model.clone()
    builder = Builder(result.graph)
    copy_of = dict(zip(model.graph, result.graph, strict=True))
    for clamp in filter(clamp_of, parts.absorbed):
        source = copy_of[clamp].inputs[0]
        assert source is not None
        if plan.encodings[parts.owner_of[clamp.outputs[0]]].range[0] == 0:  # it saturates there
            replace_node(copy_of[clamp], source)
        elif clamp.outputs[0] in plan.factors:  # its top does not scale, and saturation keeps it
            copy_of[clamp].op_type = "Relu"
            copy_of[clamp].resize_inputs(1)
    absorb_factors(builder, parts, plan, copy_of)
    in_float = parts.profile.only_layer_inputs
    for gate in plan.gates if in_float else ():
        before, after = plan.factors.get(gate.source), plan.factors[gate.result]
        scale_around(builder, [copy_of[node] for node in gate.nodes], before, after)
    for node, row in parts.integer.items():
        if (owner := parts.owner_of.get(parts.result_of(node))) and (
            not in_float or row.role is Role.EMBEDDING
        ):
            _round_constants(builder, copy_of[node], row, as_written(plan.encodings[owner], parts))
    values = ir.convenience.create_value_mapping(result.graph)
    roles = {copy_of[node]: row.role for node, row in parts.integer.items()}

    def operands_for(encoding: Encoding, name: str) -> list[ir.Value]:
        return encoding_operands(builder, as_written(encoding, parts), name)

    operands = {name: operands_for(encoding, name) for name, encoding in plan.encodings.items()}
    rounded_form = {}
    for original, owner in parts.owner_of.items():
        value, is_sole_form = values[name_of(original)], parts.exists_only_rounded(original)
        continues = Role.POINTWISE if original in parts.in_chains else None
        uses = [
            use
            for use in value.uses()
            if is_sole_form or (use.node in roles and roles[use.node] is not continues)
        ]
        if in_float:
            by_copy = {copy_of[node]: node for node in original.consumers()}
            uses = [u for u in uses if reads_codes(by_copy.get(u.node), original, parts)]
            if not uses:
                continue
            value = _shifted(builder, value, shift_of(plan.encodings[owner], parts), uses)
        rounded = rounded_form[original] = _rounded_at_once(builder, value, operands[owner])
        hand_over(builder, value, rounded, uses, is_sole_form and not in_float)
    for gate in () if in_float else plan.gates:
        x, product = rounded_form[gate.source], copy_of[gate.nodes[-1]]
        factors, source = plan.factors[gate.source], plan.encodings[parts.owner_of[gate.source]]
        for value, encoding in spell_gate(builder, gate, x, product, factors, source):
            uses, own = tuple(value.uses()), operands_for(encoding, name_of(value))
            hand_over(builder, value, _rounded_at_once(builder, value, own), uses, as_output=False)
    stored: dict[int, ir.Node] = {}  # the first layer to hold each array of codes
    for layer, weights in plan.layers.items():
        assert layer.inputs[0] is not None
        source = plan.encodings[parts.owner_of[layer.inputs[0]]]
        _set_weights(builder, copy_of[layer], weights, stored.get(id(weights.codes)))
        if in_float:
            _set_float_bias(builder, copy_of[layer], weights, shift_of(source, parts))
        else:
            _set_bias(builder, copy_of[layer], weights, source)
        stored.setdefault(id(weights.codes), copy_of[layer])
    for node in parts.integer:
        _drop_unit_scaling(copy_of[node])
    common.RemoveUnusedNodesPass()(result)
    result.graph.meta[ENDS_ROUNDED_KEY] = parts.profile.integer_ends
    return with_opset(result, WIDE_OPSET) if plan.wide else result


def absorb_factors(
    builder: Builder, parts: Partition, plan: Plan, copy_of: Mapping[ir.Node, ir.Node]
) -> None:
    """Puts its result's factors into the constants of each norm and Mul that takes them."""
    for original, row in parts.integer.items():
        factors, node = plan.factors.get(parts.result_of(original)), copy_of[original]
        if factors is None or row.factor is not Factor.ABSORBED:
            continue
        if norm := Norm.of(node):
            norm.followed_by(1 / factors).store(node, builder)
        for position, own in enumerate(() if norm else map(constant_of, node.inputs)):
            if own is not None:
                name, own = f"{name_of(node)}.factors", own / factors.reshape(own.shape)
                node.replace_input_with(position, builder.constant(own, name, np.float32))


def _round_constants(builder: Builder, node: ir.Node, row: OperatorRow, result: Encoding) -> None:
    """An embedding's table, and what is added or joined to the stream."""
    is_table = row.role is Role.EMBEDDING
    if not (is_table or (row.role is Role.RESCALE and row.operands is None)):
        return
    builder.before = node
    for position, array in enumerate(map(constant_of, node.inputs)):
        if array is not None:
            own = Encoding.spanning(array.min(), array.max(), result.dtype)
            encoding, name = result if is_table or is_op(node, "Concat") else own, name_of(node)
            codes = builder.constant(encoding.quantize(array), f"{name}.codes")
            operands = encoding_operands(builder, encoding, f"{name}.constant")
            node.replace_input_with(
                position, builder.op(DQ, codes, *operands, name=f"{name}.rounded")
            )


def _drop_unit_scaling(node: ir.Node) -> None:
    factors = constant_of(node.inputs[1]) if is_op(node, "Mul") else None
    if factors is not None and factors.size > 1 and (factors == 1).all() and (x := node.inputs[0]):
        node.outputs[0].replace_all_uses_with(x)


def as_written(encoding: Encoding, parts: Partition) -> Encoding:
    if (zero_code := parts.profile.zero_code) is not None:
        encoding = replace(encoding, zero_point=zero_code)
    return encoding if is_wide(encoding) else encoding.as_type(parts.profile.activation_type)


def _shifted(
    builder: Builder, value: ir.Value, shift: float, uses: Sequence[tuple[ir.Node, int]]
) -> ir.Value:
    """What `uses` now read."""
    if not shift:
        return value
    builder.before, name = min((node for node, _ in uses), key=builder.graph.index), name_of(value)
    constant = builder.constant(shift, f"{name}.shift", np.float32)
    shifted = builder.op("Add", value, constant, name=f"{name}.shifted")
    shifted.shape, shifted.type = value.shape, value.type
    for reader, index in uses:
        reader.replace_input_with(index, shifted)
    return shifted


def _rounded_at_once(builder: Builder, value: ir.Value, operands: list[ir.Value]) -> ir.Value:
    """The Q and the DQ come straight after the node that computes `value`."""
    maker = value.producer()
    builder.before = builder.graph[0] if maker is None else maker
    rounded = rounded_copy(builder, value, operands)
    if maker is not None and (dequantize := rounded.producer()):
        builder.graph.insert_after(maker, [*dequantize.predecessors(), dequantize])
    return rounded


def _set_weights(
    builder: Builder, layer: ir.Node, weights: RoundedWeights, twin: ir.Node | None
) -> None:
    """`twin` is an earlier layer with the same codes, which are then stored once."""
    name, builder.before, axis = f"{name_of(layer)}.weight", layer, int(stores_inputs_first(layer))
    if twin and (earlier := made_by(twin.inputs[1], DQ)):  # runtimes fuse only a DQ of its own
        weight = builder.op(DQ, *earlier.inputs, name=f"{name}.rounded", axis=axis)
    elif twin:
        weight = twin.inputs[1]
    elif is_op(layer, "ConvTranspose") and len(weights.codes) > 1:
        weight = _grouped_transposed(builder, layer, weights)
    else:
        weight = dequantized_constant(
            builder, name, as_stored(layer, weights.codes), weights.scales, axis
        )
    layer.replace_input_with(1, weight)


def _set_float_bias(
    builder: Builder, layer: ir.Node, weights: RoundedWeights, shift: float
) -> None:
    """For an input that has had `shift` added."""
    if not is_op(layer, "MatMul") or matmul_bias_add(layer):
        rows = weights.dequantized()
        bias = weights.bias - shift * rows.sum(axis=2, dtype=np.float64).ravel()
        Weights(rows, bias.astype(np.float32)).store_bias(layer, builder)


def _set_bias(builder: Builder, layer: ir.Node, weights: RoundedWeights, source: Encoding) -> None:
    """In the steps of a layer that reads `source`."""
    codes, scales = weights.integer_bias(source), weights.bias_scales(source)
    if not is_op(layer, "MatMul"):
        layer.resize_inputs(3)
        layer.replace_input_with(
            2, dequantized_constant(builder, f"{name_of(layer)}.bias", codes, scales, 0)
        )
    elif matmul_bias_add(layer):  # onnxruntime fuses only a float one
        store_matmul_bias(layer, codes * scales.astype(np.float64), builder)


def _grouped_transposed(builder: Builder, layer: ir.Node, weights: RoundedWeights) -> ir.Value:
    """No axis of [input, output in group, ...] counts the outputs, so they are scaled as
    [output, input in group, ...] and then rearranged."""
    name, codes = f"{name_of(layer)}.weight", weights.codes

    def reshaped(value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
        return builder.op("Reshape", value, builder.constant(shape, f"{name}.shape", np.int64))

    by_output = dequantized_constant(
        builder, name, codes.reshape(-1, *codes.shape[2:]), weights.scales, 0
    )
    order = [0, 2, 1, *range(3, codes.ndim)]
    swapped = builder.op("Transpose", reshaped(by_output, codes.shape), perm=order)
    return reshaped(swapped, as_stored(layer, codes).shape)
