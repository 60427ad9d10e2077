"""Respells what a runtime's integer kernels lack or get wrong. The function stays the same."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder
from ...runtime.graph.clamps import clamp_of
from ...runtime.graph.encoding import UINT16, Encoding
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    is_op,
    made_by,
    name_of,
    operand,
    sole_consumer,
)
from ...runtime.graph.operators import Role, is_layer, row_of
from ...runtime.graph.qdq import (
    DQ,
    Q,
    activation_encoding_in,
    as_wide,
    encoding_in,
    encoding_of,
    encoding_operands,
    is_wide,
    rounded_copy,
)
from ...runtime.graph.windows import Window
from ..passes.pools import may_count_overhang
from .finishing import hand_over


def with_fusions_blocked(model: ir.Model) -> ir.Model:
    """Between a DQ and a Q, onnxruntime makes an odd pool integer and gets it wrong, and quantizes
    a layer that was kept in float. Each reads its input negated instead, which hides the DQ."""
    if not any(map(_is_fused_wrongly, model.graph)):
        return model
    model = model.clone()
    builder = Builder(model.graph)
    for node in list(filter(_is_fused_wrongly, model.graph)):
        builder.before, name = node, f"{name_of(node)}.negated"
        node.replace_input_with(0, builder.op("Neg", node.inputs[0], name=name))
        if (weights := constant_of(operand(node, 1))) is None:
            builder.follow(node.outputs[0], "Neg", name=name)
        else:
            node.replace_input_with(1, builder.constant(-weights, f"{name}.weight"))
    common.RemoveUnusedNodesPass()(model)
    return model


def _is_fused_wrongly(node: ir.Node) -> bool:
    return _is_odd(node) or _is_float_layer_among_codes(node)


def _is_float_layer_among_codes(node: ir.Node) -> bool:
    """onnxruntime carries a Q or a DQ across moves to reach it."""
    weights = constant_of(operand(node, 1)) if is_layer(node) else None
    if weights is None or weights.dtype != np.float32:
        return False
    before, after = next(iter(node.predecessors()), None), matmul_bias_add(node) or node
    while before is not None and row_of(before).role is Role.MOVE:
        before = next(iter(before.predecessors()), None)
    while (after := sole_consumer(after.outputs[0])) and (
        clamp_of(after) or row_of(after).role is Role.MOVE
    ):
        pass
    return is_op(before, DQ) and is_op(after, Q)


def _is_odd(node: ir.Node) -> bool:
    if not (is_op(node, "AveragePool") and made_by(node.inputs[0], DQ)):
        return False
    return "dilations" in node.attributes or may_count_overhang(node)


def with_dense_transposes(model: ir.Model) -> ir.Model:
    """Zeros fill out each ConvTranspose's kernel, until a tap reaches every output."""
    if not any(map(_sparse_window, model.graph)):
        return model
    model = model.clone()
    builder = Builder(model.graph)
    for layer in list(model.graph):
        if (window := _sparse_window(layer)) and (source := made_by(layer.inputs[1], DQ)):
            codes, builder.before = np.asarray(constant_of(source.inputs[0])), layer
            kernel = np.maximum(window.reaches, window.strides)
            dense = np.zeros((*codes.shape[:2], *kernel), codes.dtype)
            taps = (slice(0, *own) for own in zip(window.reaches, window.dilations, strict=True))
            dense[:, :, *taps] = codes
            name, axis = f"{name_of(layer)}.dense", attribute(source, "axis", 1)
            operands = builder.constant(dense, f"{name}.codes"), *source.inputs[1:]
            layer.replace_input_with(1, builder.op(DQ, *operands, name=name, axis=axis))
            excess = kernel - window.reaches + window.after - attribute(layer, "output_padding", 0)
            changed = {
                "kernel_shape": kernel,
                "dilations": np.ones_like(kernel),
                "pads": np.concatenate([window.before, excess.clip(0)]),
                "output_padding": (-excess).clip(0),
            }
            layer.attributes.update({k: ir.AttrInt64s(k, v.tolist()) for k, v in changed.items()})
            layer.attributes.pop("auto_pad", None)
    common.RemoveUnusedNodesPass()(model)
    return model


def _sparse_window(node: ir.Node) -> Window | None:
    source = made_by(node.inputs[1], DQ) if is_op(node, "ConvTranspose") else None
    if source is None:
        return None
    codes, encoding = constant_of(source.inputs[0]), encoding_in(source)
    if codes is None or encoding is None or np.any(encoding.zero_point):
        return None
    window = Window.of(node, codes.shape[2:])
    if window.auto_pad.startswith("SAME") or "output_shape" in node.attributes:
        return None
    axes = zip(window.kernel, window.dilations, window.strides, strict=True)
    is_sparse = any(len({tap * d % s for tap in range(k)}) < s for k, d, s in axes)
    return window if is_sparse else None


def with_even_widths(model: ir.Model) -> ir.Model:
    """An operator with 16 bits on one side gets uint16 on all, and the width changes beside it."""
    model = model.clone()
    builder = Builder(model.graph)

    def widen(value: ir.Value, narrow: Encoding, uses: Iterable[tuple[ir.Node, int]]) -> None:
        operands = encoding_operands(builder, as_wide(narrow).as_type(UINT16), name_of(value))
        hand_over(builder, value, rounded_copy(builder, value, operands), uses, as_output=False)

    for node in [node for node in model.graph if not is_op(node, Q, DQ)]:
        result, builder.before = (matmul_bias_add(node) or node).outputs[0], node
        rounding = sole_consumer(result)
        written = activation_encoding_in(rounding) if is_op(rounding, Q) else None
        read = {
            position: (value, encoding)
            for position, value in enumerate(node.inputs[: 1 if is_layer(node) else None])
            if value is not None and (encoding := encoding_of(value))
        }
        if written and read and any(map(is_wide, (written, *(e for _, e in read.values())))):
            for position, (value, encoding) in read.items():
                if encoding.dtype != UINT16:
                    widen(value, encoding, [(node, position)])
            if written.dtype != UINT16:
                builder.before = rounding
                widen(result, written, tuple(result.uses()))
    return model
