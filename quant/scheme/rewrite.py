"""Writes a plan into a copy of the float graph, as QuantizeLinear and DequantizeLinear nodes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ..graph import Builder, is_op, name_of
from ..passes.editing import replace
from ..weights import as_stored, stores_inputs_first
from .grid import Grid
from .operators import Role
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
        replace(copy_of[clamp], source)
    values = ir.convenience.create_value_mapping(result.graph)
    roles = {copy_of[node]: spec.role for node, spec in parts.integer.items()}

    constants = {name: _grid_constants(builder, name, grid) for name, grid in plan.grids.items()}
    for value, site in parts.site_of.items():
        rounded = values[name_of(value)]
        _round(builder, rounded, constants[site], roles, value in parts.unrounded)
    for layer, weights in plan.layers.items():
        assert layer.inputs[0] is not None
        _set_weights(builder, copy_of[layer], weights, plan.grids[parts.site_of[layer.inputs[0]]])
    common.RemoveUnusedNodesPass()(result)
    return result


def _grid_constants(builder: Builder, name: str, grid: Grid) -> tuple[ir.Value, ir.Value]:
    scale = builder.constant(grid.scale, f"{name}.scale", np.float32)
    return scale, builder.constant(grid.zero_point, f"{name}.zero_point", np.uint8)


def _round(
    builder: Builder,
    value: ir.Value,
    grid: tuple[ir.Value, ir.Value],
    roles: dict[ir.Node, Role],
    in_a_chain: bool,
) -> None:
    """Passes `value` through a Q and a DQ, for those readers that must see it rounded."""
    name, uses = name_of(value), tuple(value.uses())
    only_exists_rounded = value.producer() in roles and not in_a_chain
    maker = value.producer()
    builder.before = builder.graph[0] if maker is None else maker
    codes = builder.op("QuantizeLinear", value, *grid, name=f"{name}.codes")
    rounded = builder.op("DequantizeLinear", codes, *grid, name=f"{name}.rounded")
    if maker is not None:
        builder.graph.insert_after(
            maker, [node for v in (codes, rounded) if (node := v.producer())]
        )
    codes.shape, codes.dtype = value.shape, ir.DataType.UINT8
    rounded.shape, rounded.dtype = value.shape, ir.DataType.FLOAT
    for reader, index in uses:
        continues_chain = in_a_chain and roles.get(reader) is Role.POINTWISE
        if only_exists_rounded or (reader in roles and not continues_chain):
            reader.replace_input_with(index, rounded)
    if only_exists_rounded and value.is_graph_output():
        outputs = builder.graph.outputs
        outputs[:] = [rounded if output is value else output for output in outputs]
        value.name, rounded.name = builder.unique(f"{name}.unrounded"), name
        rounded.metadata_props.update(value.metadata_props)


def _set_weights(builder: Builder, layer: ir.Node, weights: RoundedWeights, source: Grid) -> None:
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
