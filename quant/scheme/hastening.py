"""Spells a plan so that onnxruntime runs it sooner. The function stays the same."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.chains import Chain, chain_from
from ...runtime.graph.clamps import clamps_after
from ...runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of
from ...runtime.graph.qdq import DQ, Q, encoding_of, is_wide, rounded_copy
from ...runtime.graph.shapes import shape_of
from ..passes.rules import respell

_PROBE = np.linspace(-12, 12, 97)


def hastened(model: ir.Model) -> ir.Model:
    if not any(_is_float_dense_conv(node) or _long_hard_swish(node) for node in model.graph):
        return model
    model = model.clone()
    builder = Builder(model.graph)
    for node in list(model.graph):
        if _is_float_dense_conv(node):
            _make_gemm(builder, node)
        elif chain := _long_hard_swish(node):
            builder.before = last = chain.nodes[-1]
            name = f"{name_of(last)}.hard_sigmoid"
            gate = builder.op("HardSigmoid", chain.source, name=name, alpha=1 / 6, beta=0.5)
            respell(last, builder, "Mul", [chain.source, gate])
    common.RemoveUnusedNodesPass()(model)
    return model


def _is_float_dense_conv(node: ir.Node) -> bool:
    """A Conv of one pixel, whose result is not rounded. onnxruntime dequantizes its weights on
    every run, but has an integer Gemm that gives floats."""
    if not is_op(node, "Conv") or attribute(node, "group", 1) != 1:
        return False
    weights, encoding = made_by(node.inputs[1], DQ), encoding_of(node.inputs[0])
    if weights is None or constant_of(weights.inputs[0]) is None or not encoding:
        return False
    values = node.inputs[0], weights.inputs[0], node.outputs[0]
    shapes = (None if value is None else shape_of(value) for value in values)
    is_one_pixel = all(shape is not None and shape[2:] == (1, 1) for shape in shapes)
    is_rounded = any(is_op(reader, Q) for reader in clamps_after(node.outputs[0])[1].consumers())
    is_padded = any(attribute(node, "pads", ()))
    return is_one_pixel and not (is_rounded or is_padded or is_wide(encoding))


def _make_gemm(builder: Builder, conv: ir.Node) -> None:
    source, weights = made_by(conv.inputs[0], DQ), made_by(conv.inputs[1], DQ)
    assert source is not None and weights is not None
    builder.before, name, codes = conv, name_of(conv), np.asarray(constant_of(weights.inputs[0]))

    def reshaped(value: ir.Value | None, *sizes: int) -> ir.Value:
        shape = builder.constant([-1, *sizes], f"{name}.shape", np.int64)
        return builder.op("Reshape", value, shape, name=f"{name}.reshaped")

    row = reshaped(conv.inputs[0], codes.shape[1])
    row = rounded_copy(builder, row, list(filter(None, source.inputs[1:])))
    matrix = builder.constant(codes[:, :, 0, 0], f"{name}.matrix")
    axis = attribute(weights, "axis", 1) % codes.ndim
    matrix = builder.op(DQ, matrix, *weights.inputs[1:], name=f"{name}.rounded", axis=axis)
    gemm = builder.node("Gemm", [row, matrix, *conv.inputs[2:]], f"{name}.dense", transB=1)
    replace_node(conv, reshaped(gemm.outputs[0], len(codes), 1, 1))
    gemm.name = name


def _long_hard_swish(node: ir.Node) -> Chain | None:
    """The nodes after a DQ that make a hard-swish, if more than two do. Each is a pass in float."""
    is_source = is_op(node, DQ) and encoding_of(node.outputs[0])
    chain = chain_from(node.outputs[0]) if is_source else None
    for length in range(3, len(chain.nodes) + 1) if chain else ():
        assert chain is not None
        start = Chain(chain.source, chain.nodes[:length])
        if np.allclose(start.at(_PROBE), _PROBE * (_PROBE / 6 + 0.5).clip(0, 1), 1e-6, 1e-6):
            return start
    return None
