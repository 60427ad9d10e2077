"""Operators and attributes that ONNX has withdrawn, and that its own converter refuses."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute
from .rewriting import Rule, restate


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


def _resize(builder: Builder, node: ir.Node, *inputs: ir.Value | None) -> ir.Value | None:
    """floor((i + 0.5) / scale) is (i + 0.5) / scale - 0.5, rounded with ties upwards."""
    keys = ("coordinate_transformation_mode", "mode", "nearest_mode")
    found = tuple(attribute(node, key, "nearest") for key in keys)
    if found != ("tf_half_pixel_for_nn", "nearest", "floor"):
        return None
    node.attributes.add(ir.AttrString("nearest_mode", "round_prefer_ceil"))
    return restate(builder, node, "Resize", *inputs, drop=("coordinate_transformation_mode",))


RULES: dict[tuple[str, str], Rule] = {
    ("", "Affine"): _affine,
    ("", "BatchNormalization"): _batch_norm,
    ("", "ImageScaler"): _image_scaler,
    ("", "Resize"): _resize,
}
