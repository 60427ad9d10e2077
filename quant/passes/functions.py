"""Small functions of one tensor, as numpy. Exporters spell a norm or a GELU in many ways, so each
is recognised by what it computes."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ...runtime.graph.nodes import attribute, constant_of, is_op
from ...runtime.graph.norms import NORM_OPSETS, Norm
from ...runtime.graph.operators import Formula, row_of

_MOST_NODES = 24


def reduced_axes(node: ir.Node, rank: int) -> tuple[int, ...]:
    if node.op_type == "GlobalAveragePool":
        return tuple(range(2, rank))
    axes = constant_of(node.inputs[1]) if node.inputs[1:] else attribute(node, "axes")
    return tuple(range(rank) if axes is None else sorted({int(a) % rank for a in np.ravel(axes)}))


def _reduction(reduce: Callable[..., np.ndarray]) -> Formula:
    return lambda node, x, *_: reduce(
        x, reduced_axes(node, x.ndim), keepdims=bool(attribute(node, "keepdims", 1))
    )


def standard_scores(
    x: np.ndarray, axes: tuple[int, ...], epsilon: float, centres: bool
) -> np.ndarray:
    x = x - x.mean(axes, keepdims=True) * centres
    return x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon)


def _normalised(node: ir.Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    if (norm := Norm.of(node)) is None:
        raise ValueError("its constants are unknown")
    gain, shift = norm.affine(x.ndim)
    return (
        standard_scores(norm.lines(x), (1,), norm.epsilon, norm.centres).reshape(x.shape) * gain
        + shift
    )


REDUCTIONS: dict[str, Formula] = {
    "GlobalAveragePool": _reduction(np.mean),
    "ReduceMean": _reduction(np.mean),
    "ReduceSum": _reduction(np.sum),
}
# These are no function of each element, or have no table, so their rows have no formula.
_FORMULAS: dict[str, Formula] = REDUCTIONS | {
    **dict.fromkeys(NORM_OPSETS, _normalised),
    "Max": lambda _, a, b: np.maximum(a, b),
    "Pow": lambda _, x, power: x**power,
    "Reciprocal": lambda _, x: 1 / x,
    "Reshape": lambda _, x, sizes: x.reshape([n or x.shape[at] for at, n in enumerate(sizes)]),
    "Shape": lambda n, x: np.array(x.shape[attribute(n, "start") : attribute(n, "end")]),
    "Sqrt": lambda _, x: np.sqrt(x),
    "Transpose": lambda n, x: x.transpose(attribute(n, "perm")),
    "Unsqueeze": lambda _, x, axes: np.expand_dims(x, tuple(axes)),
}
ARITHMETIC = ("Add", "Div", "Mul", "Neg", "Pow", "Sub")


def computed_from(source: ir.Value, op_types: Sequence[str]) -> list[ir.Node]:
    """The first nodes of these types that read only `source`, each other and constants."""
    values, nodes = [source], []
    for value in values:  # grows as it goes
        for node in value.consumers():
            is_known = all(v in values or constant_of(v) is not None for v in node.inputs)
            is_new = node not in nodes and len(nodes) < _MOST_NODES
            if is_new and is_known and is_op(node, *op_types) and node.graph is source.graph:
                nodes.append(node)
                values.append(node.outputs[0])
    return nodes


def results_at(
    source: ir.Value, nodes: Sequence[ir.Node], x: np.ndarray
) -> dict[ir.Node, np.ndarray]:
    """What each node gives if `source` is `x`, as far as their shapes allow."""
    arrays: dict[ir.Value | None, np.ndarray] = {source: x}
    for node in nodes:
        formula = _FORMULAS.get(node.op_type) or row_of(node).formula
        assert formula is not None
        operands = (arrays.get(value, constant_of(value)) for value in node.inputs)
        try:
            with np.errstate(all="ignore"):
                arrays[node.outputs[0]] = formula(node, *operands)
        except (ValueError, TypeError, IndexError):
            break
    return {node: arrays[node.outputs[0]] for node in nodes if node.outputs[0] in arrays}


def constants_of(nodes: Sequence[ir.Node]) -> list[np.ndarray]:
    return [c for node in nodes for c in map(constant_of, node.inputs) if c is not None]
