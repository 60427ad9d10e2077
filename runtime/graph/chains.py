"""A chain of pointwise nodes as one function of one tensor, however an exporter spelled it."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from .nodes import constant_of
from .operators import formula_operands, row_of


class Chain(NamedTuple):
    source: ir.Value
    nodes: tuple[ir.Node, ...]  # in the order in which they run

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def at(self, x: np.ndarray) -> np.ndarray:
        values: dict[ir.Value | None, np.ndarray] = {self.source: x}
        for node in self.nodes:
            operands = (
                values[v] if (number := constant_of(v)) is None else number.ravel()
                for v in formula_operands(node) or ()
            )
            values[node.outputs[0]] = evaluated(node, *operands)
        return values[self.result]


def evaluated(node: ir.Node, *operands: np.ndarray) -> np.ndarray:
    formula = row_of(node).formula
    assert formula is not None
    with np.errstate(all="ignore"):
        return formula(node, *operands)


def chain_from(source: ir.Value) -> Chain | None:
    """All that is computed from `source` and numbers alone, if only its last tensor is read."""
    values, nodes = [source], []

    def is_known(value: ir.Value | None) -> bool:
        return value in values if (number := constant_of(value)) is None else number.size == 1

    for value in values:  # grows as it goes
        for node in value.consumers():
            operands = formula_operands(node)
            if node not in nodes and operands and all(map(is_known, operands)):
                nodes.append(node)
                values.append(node.outputs[0])
    is_closed = all(
        set(inner.consumers()) <= set(nodes) and not inner.is_graph_output()
        for inner in values[1:-1]
    )
    return Chain(source, tuple(nodes)) if nodes and is_closed else None
