"""Infers the range of input that a graph expects from its first arithmetic operators."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.nodes import attribute, constant_of, is_op, sole_consumer
from ...runtime.graph.operators import Trait, has_trait
from ..formats.common.hints import Hints

# Normalised inputs are near 1 and raw pixels near 128, so a shift or divisor of 16 is for pixels.
_PIXEL_SIZED = 16
_WHY = "the graph opens with its own normalisation, of "


def graph_hints(value: ir.Value) -> Hints:
    """Empty if the operators prove nothing, as when they turn one normalisation into another."""
    gain, offset = _opening_affine(value)
    with np.errstate(all="ignore"):
        mean, std = -offset / gain, 1 / np.abs(gain)  # it computes (x - mean) / std
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        return Hints("")
    if (std >= _PIXEL_SIZED).all() or (mean >= _PIXEL_SIZED).all():
        return Hints(_WHY + "raw pixels", (0,), (1,))
    centres_unit_range = ((mean >= 0.1) & (mean <= 0.7) & (std <= 1)).all()
    if centres_unit_range or (np.allclose(mean, 0) and np.allclose(std * 255, 1, rtol=0.01)):
        return Hints(_WHY + "values from 0 to 1", (0,), (255,))
    if np.allclose(mean, -1, atol=0.01):
        return Hints(_WHY + "values from -1 to 1", (127.5,), (127.5,))
    return Hints("")


def _opening_affine(value: ir.Value) -> tuple[np.ndarray, np.ndarray]:
    """Gain and offset, per channel, of the chain of constant arithmetic that reads `value`."""
    gain, offset = np.ones(1), np.zeros(1)
    while (node := sole_consumer(value)) is not None:
        step = _affine_step(node, value)
        if step is None or len({gain.size, offset.size, step[0].size, step[1].size} - {1}) > 1:
            break
        gain, offset = gain * step[0], offset * step[0] + step[1]
        value = node.outputs[0]
    return gain, offset


def _affine_step(node: ir.Node, value: ir.Value) -> tuple[np.ndarray, np.ndarray] | None:
    """Unlike `affine_of`, this takes any layout, and constants that are cast or reshaped."""
    one, zero = np.ones(1), np.zeros(1)
    first = node.inputs[0] is value
    if has_trait(node, Trait.KEEPING_VALUES) or is_op(node, "Pad", "Gather", "Resize"):
        return (one, zero) if first else None
    others = [_constant(other) for other in node.inputs if other is not value]
    constants = [other for other in others if other is not None]
    if not constants or len(constants) < len(others):
        return None
    with np.errstate(all="ignore"):
        if is_op(node, "BatchNormalization") and len({c.size for c in constants}) == 1:
            gamma, beta, mean, variance = constants
            gain = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
            return gain, beta - mean * gain
        if is_op(node, "Div") and first:
            return 1 / constants[0], zero
    if is_op(node, "Sub"):
        return (one, -constants[0]) if first else (-one, constants[0])
    if is_op(node, "Add"):
        return one, constants[0]
    return (constants[0], zero) if is_op(node, "Mul") else None


def _constant(value: ir.Value | None) -> np.ndarray | None:
    """A constant's values, flat, also where it is cast or reshaped on the way."""
    node = None if value is None else value.producer()
    if node is not None and has_trait(node, Trait.CASTING | Trait.RESHAPING):
        return _constant(node.inputs[0])
    array = constant_of(value)
    return None if array is None else array.astype(np.float64).ravel()
