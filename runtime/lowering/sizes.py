"""Operands that a model with symbolic sizes computes from the shapes of its tensors."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.nodes import name_of, operand
from ..graph.operators import Trait, has_trait
from ..graph.qdq import folded_constant
from ..native_graph import Shape
from ..ops.deferred import Deferred
from ..ops.move import Move
from ..program import Op
from .state import Lowering

_ARITHMETIC = Trait.UNARY | Trait.BROADCASTING | Trait.REDUCING | Trait.COPYING


def with_operands(
    node: ir.Node, lowering: Lowering, indices: Sequence[int], make: Callable[..., Op]
) -> Op | None:
    """make(...) of those operands as tuples, empty if absent. None if one depends on any data."""
    operands = [operand(node, index) for index in indices]
    known: dict[str, np.ndarray] = {"": np.zeros(0)}
    measured: dict[str, str] = {}  # for each value whose shape is read, a tensor of that shape
    nodes: dict[ir.Node, None] = {}

    def trace(value: ir.Value | None) -> bool:
        if value is None or not value.name or value.producer() in nodes:
            return True
        if (array := folded_constant(value)) is not None:
            known[value.name] = array
            return True
        maker = value.producer()
        if maker is None or maker.domain:
            return False
        if maker.op_type == "Shape" and (tensor := _same_shaped(maker.inputs[0], lowering)):
            measured[name_of(maker.inputs[0])] = tensor
        elif not has_trait(maker, _ARITHMETIC) or not all(map(trace, maker.inputs)):
            return False
        nodes[maker] = None
        return True

    if not all(map(trace, operands)):
        return None
    names = [name_of(value) if value else "" for value in operands]
    protos = [ir.serde.serialize_node(maker) for maker in nodes]
    opset = lowering.opset

    @functools.lru_cache(maxsize=1)
    def for_shapes(*shapes: Shape) -> Op:
        stand_ins = (np.broadcast_to(np.float32(0), shape) for shape in shapes)
        arrays = known | dict(zip(measured, stand_ins, strict=True))
        arrays |= evaluate_nodes(protos, arrays, opset)
        return make(*(tuple(arrays[name].ravel().tolist()) for name in names))

    if not measured:
        return for_shapes()
    model = make(*[()] * len(names))
    return Deferred(
        model.name,
        (*model.inputs, *measured.values()),
        model.output,
        for_shapes,
        isinstance(model, Move),
    )


def _same_shaped(value: ir.Value | None, lowering: Lowering) -> str | None:
    if value is None:
        return None
    if found := lowering.held.get(value) or lowering.tabled.get(value):
        return found.tensor
    return name_of(value) if lowering.dtype(value) == ir.DataType.FLOAT else None


def evaluate_nodes(
    nodes: list[onnx.NodeProto], arrays: dict[str, np.ndarray], opset: int
) -> dict[str, np.ndarray]:
    if not nodes:
        return {}
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    names = [name for node in nodes for name in node.output]
    evaluator = ReferenceEvaluator(onnx.GraphProto(node=nodes), opsets={"": opset})
    try:
        results = evaluator.run(names, {name: a for name, a in arrays.items() if name})
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"its sizes cannot be computed: {error}") from error
    return dict(zip(names, map(np.asarray, results), strict=True))
