"""Recognises a node that scales and shifts each channel by constants."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from .nodes import attribute, constant_of, is_op
from .shapes import rank_of


class Affine(NamedTuple):
    """output = scale * source + shift, each a vector along the channels or a single number."""

    source: ir.Value
    scale: np.ndarray
    shift: np.ndarray


def affine_of(node: ir.Node, rank: int | None = None, axis: int = 1) -> Affine | None:
    """`node` as a per-channel affine map of one tensor, if it is one."""
    if is_op(node, "BatchNormalization"):
        return _batch_norm(node) if axis == 1 else None
    if not is_op(node, "Add", "Sub", "Mul", "Div"):
        return None
    left, right = map(constant_of, node.inputs)
    source, constant = (node.inputs[0], right) if left is None else (node.inputs[1], left)
    rank = rank or rank_of(source)
    if source is None or constant is None or rank is None or constant.dtype != np.float32:
        return None
    shape = (1,) * (rank - constant.ndim) + constant.shape
    if len(shape) != rank or rank < 2 or constant.size != shape[axis]:
        return None
    k, one, zero = constant.astype(np.float64).ravel(), np.ones(1), np.zeros(1)
    match node.op_type:
        case "Add":
            return Affine(source, one, k)
        case "Mul":
            return Affine(source, k, zero)
        case "Sub":
            return Affine(source, one, -k) if left is None else Affine(source, -one, k)
    return Affine(source, 1 / k, zero) if left is None and k.all() else None


def _batch_norm(node: ir.Node) -> Affine | None:
    parts = [p.astype(np.float64) for p in map(constant_of, node.inputs[1:]) if p is not None]
    if len(parts) != 4 or attribute(node, "training_mode", 0) or node.inputs[0] is None:
        return None
    gamma, beta, mean, variance = parts
    variance = variance + attribute(node, "epsilon", 1e-5)
    if gamma.ndim != 1 or any(p.shape != gamma.shape for p in parts) or not np.all(variance > 0):
        return None
    scale = gamma / np.sqrt(variance)
    return Affine(node.inputs[0], scale, beta - scale * mean)
