"""onnxruntime's fused and channels-last operators, spelled out in standard ones."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute, name_of
from ....runtime.graph.operators import Trait, operators_with
from ....runtime.graph.shapes import rank_of
from .rewriting import Rule, restate

MICROSOFT = "com.microsoft"
CHANNELS_LAST = "com.ms.internal.nhwc"

_ACTIVATION_KEYS = tuple(f"activation{end}" for end in ("", "_params", "_alpha", "_beta"))
_PARAMETERS = {
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}
# onnxruntime has a channels-last form of each of these, but for LpPool.
_CHANNELS_LAST_OPERATORS = [op for op in operators_with(Trait.CHANNELS_FIRST) if op != "LpPool"]


def _number(builder: Builder, node: ir.Node, number: float) -> ir.Value:
    """A scalar of the type that `node` computes in."""
    dtype = next((x.dtype for x in node.inputs if x and x.dtype), ir.DataType.FLOAT)
    return builder.constant(number, f"{name_of(node)}/scalar", dtype.numpy())


def _activate(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    kind, given = attribute(node, "activation"), attribute(node, "activation_params", ())
    if not kind:
        return x
    if kind not in _PARAMETERS:
        raise ValueError(f"its activation '{kind}' is none of {', '.join(_PARAMETERS)}")
    keys, name = _PARAMETERS[kind], f"{name_of(node)}/{kind}"
    if node.op_type == "FusedGemm":
        given = [attribute(node, f"activation_{key}") for key in keys]
    if keys and (len(given) != len(keys) or None in given):
        raise ValueError(f"its {kind} takes {len(keys)} parameters, not {list(given)}")
    if kind == "Clip":
        return builder.op("Clip", x, *(_number(builder, node, end) for end in given), name=name)
    if kind == "HardSwish" and builder.graph.opset_imports[""] < 14:
        return builder.op("Mul", x, builder.op("HardSigmoid", x, alpha=1 / 6, beta=0.5), name=name)
    return builder.op(kind, x, name=name, **dict(zip(keys, given, strict=False)))


def _fused(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value:
    op_type = node.op_type.removeprefix("Fused")
    result = restate(builder, node, op_type, *inputs[:3], drop=_ACTIVATION_KEYS)
    for residual in filter(None, inputs[3:]):
        result = builder.op("Add", result, residual, name=f"{name_of(node)}/Add")
    return _activate(builder, node, result)


def _quick_gelu(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    alpha = attribute(node, "alpha", 1.702)
    scaled = x if alpha == 1 else builder.op("Mul", x, _number(builder, node, alpha))
    return builder.op("Mul", x, builder.op("Sigmoid", scaled))


def _gelu(builder: Builder, node: ir.Node, x: ir.Value, bias: ir.Value | None = None) -> ir.Value:
    x = x if bias is None else builder.op("Add", x, bias)
    half, one, root = (_number(builder, node, number) for number in (0.5, 1, np.sqrt(2)))
    gate = builder.op("Add", builder.op("Erf", builder.op("Div", x, root)), one)
    return builder.op("Mul", builder.op("Mul", x, gate), half)


def channels_first(builder: Builder, x: ir.Value, rank: int) -> ir.Value:
    return x if rank < 3 else builder.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])


def channels_last(builder: Builder, x: ir.Value, rank: int) -> ir.Value:
    return x if rank < 3 else builder.op("Transpose", x, perm=[0, *range(2, rank), 1])


def image_rank(node: ir.Node) -> int:
    kernel = attribute(node, "kernel_shape")
    telling = node.inputs[: 2 if node.op_type.startswith("Conv") else 1]
    return len(kernel) + 2 if kernel else next(filter(None, map(rank_of, telling)), 4)


def _transposed(builder: Builder, node: ir.Node, x: ir.Value, *rest: ir.Value | None) -> ir.Value:
    """Only the data is channels-last: weights keep ONNX's order."""
    rank = image_rank(node)
    x = channels_first(builder, x, rank)
    result = restate(builder, node, node.op_type, x, *rest, drop=_ACTIVATION_KEYS)
    return channels_last(builder, _activate(builder, node, result), rank)


RULES: dict[tuple[str, str], Rule] = {
    (MICROSOFT, "BiasGelu"): _gelu,
    (MICROSOFT, "FusedConv"): _fused,
    (MICROSOFT, "FusedGemm"): _fused,
    (MICROSOFT, "Gelu"): _gelu,
    (MICROSOFT, "QuickGelu"): _quick_gelu,
    **{(CHANNELS_LAST, op_type): _transposed for op_type in _CHANNELS_LAST_OPERATORS},
}
