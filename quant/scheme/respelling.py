"""Respells what a runtime's integer kernels refuse or get wrong. The function stays the same."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of
from ...runtime.graph.qdq import DQ, encoding_in
from ...runtime.graph.windows import Window
from ..passes.pools import may_count_overhang


def with_odd_pools_in_float(model: ir.Model) -> ir.Model:
    """The few that no other spelling helps are negated before and after, which hides the DQ."""
    if not any(map(_is_odd, model.graph)):
        return model
    model = model.clone()
    builder = Builder(model.graph)
    for pool in list(filter(_is_odd, model.graph)):
        builder.before, name = pool, f"{name_of(pool)}.negated"
        pool.replace_input_with(0, builder.op("Neg", pool.inputs[0], name=name))
        builder.follow(pool.outputs[0], "Neg", name=name)
    return model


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
