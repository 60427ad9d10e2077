"""Operators and attributes that ONNX has withdrawn, and that its own converter refuses."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute
from .rewriting import Rule, restate

_HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
_GAINS_PER_GROUP = range(18, 21)  # the opsets of the first GroupNormalization


def _scale_and_shift(builder: Builder, x: ir.Value, scale: float, shift: np.ndarray) -> ir.Value:
    dtype = (x.dtype or ir.DataType.FLOAT).numpy()
    scaled = builder.op("Mul", x, builder.constant(scale, "scale", dtype))
    return builder.op("Add", scaled, builder.constant(shift, "shift", dtype))


def _image_scaler(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    bias = np.reshape(attribute(node, "bias", [0]), (-1, 1, 1))
    return _scale_and_shift(builder, x, attribute(node, "scale", 1), bias)


def _affine(builder: Builder, node: ir.Node, x: ir.Value) -> ir.Value:
    return _scale_and_shift(builder, x, attribute(node, "alpha", 1), attribute(node, "beta", 0))


def _batch_norm(
    builder: Builder, node: ir.Node, x: ir.Value, *operands: ir.Value
) -> ir.Value | None:
    """With `spatial` 0, the statistics are per element and not per channel."""
    scale, bias, mean, variance = operands
    if attribute(node, "spatial", 1) or (scale.shape is not None and len(scale.shape) == 1):
        node.attributes.pop("spatial", None)
        return None
    dtype = (x.dtype or ir.DataType.FLOAT).numpy()
    epsilon = builder.constant(attribute(node, "epsilon", 1e-5), "epsilon", dtype)
    factor = builder.op("Div", scale, builder.op("Sqrt", builder.op("Add", variance, epsilon)))
    return builder.op("Add", builder.op("Mul", builder.op("Sub", x, mean), factor), bias)


def _group_norm(
    builder: Builder, node: ir.Node, x: ir.Value, gain: ir.Value, shift: ir.Value
) -> ir.Value | None:
    """Its first version has one gain for each group, as an instance norm of the groups does."""
    groups = attribute(node, "num_groups")
    if builder.graph.opset_imports.get("") not in _GAINS_PER_GROUP or not groups:
        return None
    grouped = builder.op("Reshape", x, builder.constant([0, groups, -1], "groups", np.int64))
    y = restate(builder, node, "InstanceNormalization", grouped, gain, shift, drop=("num_groups",))
    return builder.op("Reshape", y, builder.op("Shape", x))


def _resize(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    """`tf_half_pixel_for_nn` lies half a pixel past `half_pixel`, which a rounding makes up for."""
    found = tuple(
        attribute(node, key, "nearest") for key in ("coordinate_transformation_mode", "mode")
    )
    rounding = _HALF_A_PIXEL_ON.get(attribute(node, "nearest_mode", "round_prefer_floor"))
    if found != ("tf_half_pixel_for_nn", "nearest") or rounding is None:
        return None
    node.attributes.add(ir.AttrString("nearest_mode", rounding))
    return restate(builder, node, "Resize", *inputs, drop=("coordinate_transformation_mode",))


RULES: dict[tuple[str, str], Rule] = {
    ("", "Affine"): _affine,
    ("", "BatchNormalization"): _batch_norm,
    ("", "GroupNormalization"): _group_norm,
    ("", "ImageScaler"): _image_scaler,
    ("", "Resize"): _resize,
}
