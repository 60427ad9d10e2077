"""Follows functions of one quantized tensor as tables, until a QuantizeLinear rounds one."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ..nodes import attribute, operand
from .constants import constant
from .state import Lowering, Tabled, clip_bounds

_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _leaky(x: np.ndarray, slope: np.ndarray | float) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


def _clip(node: ir.Node, x: np.ndarray) -> np.ndarray:
    low, high = clip_bounds(node) or (-np.inf, np.inf)
    return x.clip(low, high)


def _gelu(node: ir.Node, x: np.ndarray) -> np.ndarray:
    if attribute(node, "approximate") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


# Each takes the node, then its operands in float64.
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "Abs": lambda _, x: np.abs(x),
    "Add": lambda _, a, b: a + b,
    "Clip": _clip,
    "Div": lambda _, a, b: a / b,
    "Elu": lambda n, x: np.where(x < 0, attribute(n, "alpha", 1.0) * np.expm1(x), x),
    "Erf": lambda _, x: _erf(x),
    "Gelu": _gelu,
    "HardSigmoid": lambda n, x: np.clip(
        attribute(n, "alpha", 0.2) * x + attribute(n, "beta", 0.5), 0, 1
    ),
    "HardSwish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda n, x: _leaky(x, attribute(n, "alpha", 0.01)),
    "Mish": lambda _, x: x * np.tanh(np.logaddexp(0, x)),
    "Mul": lambda _, a, b: a * b,
    "Neg": lambda _, x: -x,
    "PRelu": lambda _, x, slope: _leaky(x, slope),
    "Relu": lambda _, x: np.maximum(x, 0),
    "Sigmoid": lambda _, x: _sigmoid(x),
    "Softplus": lambda _, x: np.logaddexp(0, x),
    "Sub": lambda _, a, b: a - b,
    "Swish": lambda n, x: x * _sigmoid(attribute(n, "alpha", 1.0) * x),
    "Tanh": lambda _, x: np.tanh(x),
}


def tabulate(node: ir.Node, lowering: Lowering) -> bool:
    """Notes the node's table, if its operands are numbers and functions of one tensor."""
    if node.op_type not in FUNCTIONS or (node.op_type == "Clip" and not clip_bounds(node)):
        return False
    tensors, operands = set(), []
    for index in range(1 if node.op_type == "Clip" else len(node.inputs)):
        if table := lowering.table(operand(node, index)):
            tensors.add(table.tensor)
            operands.append(table.values)
        elif (number := _number(node, index, lowering)) is not None:
            operands.append(number)
        else:
            return False
    if len(tensors) != 1:
        return False
    with np.errstate(all="ignore"):
        values = FUNCTIONS[node.op_type](node, *operands)
    lowering.tabled[node.outputs[0]] = Tabled(tensors.pop(), values)
    return True


def _number(node: ir.Node, index: int, lowering: Lowering) -> np.float64 | None:
    """A constant of one element that adds no axis to the other operand."""
    array = constant(operand(node, index))
    if array is None or array.size != 1 or len(node.inputs) != 2:
        return None
    if array.ndim and array.ndim > len(lowering.shape(operand(node, 1 - index)) or ()):
        return None
    return np.float64(array.item())
