"""Builds the operators that stay in float from a few native steps, for known sizes."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ..errors import MALFORMED, ModelError
from ..graph.nodes import attribute, is_op, name_of, operand
from ..graph.operators import Trait, has_trait
from ..graph.qdq import folded_constant
from ..lowering.sizes import evaluate_nodes
from ..native_graph import NativeBuilder
from . import elementwise, moves, products, reductions, sampling, spatial
from .operands import FloatCall, FloatRule
from .strided import Strided

RULES: dict[str, FloatRule] = {
    name: rule
    for module in (elementwise, moves, products, reductions, sampling, spatial)
    for name, rule in module.RULES.items()
}
_OLDEST_OPSET = 11
_SIZES = ("Shape", "Size")


def require_rules(nodes: Iterable[ir.Node], varying: set[str], opset: int) -> None:
    """Raises ModelError for a node that reads the data and has no rule. `varying` names the
    tensors that depend on the data, and gains more."""
    for node in nodes:
        has_body = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if node.domain or has_body or has_trait(node, Trait.RANDOM):
            raise _unsupported(node, "")
        if opset < _OLDEST_OPSET:
            raise _unsupported(node, f" from before opset {_OLDEST_OPSET}")
        if node.op_type not in _SIZES and not varying.isdisjoint(map(name_of, node.inputs)):
            if node.op_type not in RULES:
                raise _unsupported(node, "")
            varying.update(filter(None, map(name_of, node.outputs)))


def add_node(
    builder: NativeBuilder, node: ir.Node, tensors: dict[str, Strided], opset: int
) -> None:
    """Adds its results to `tensors`. What depends on sizes and constants alone is computed now."""
    builder.name = name_of(node)
    try:
        values = (operand(node, index) for index in range(len(node.inputs)))
        operands = [value and tensor_of(builder, value, tensors) for value in values]
        if any(x and x.slot for x in operands) and node.op_type not in _SIZES:
            made = RULES[node.op_type](FloatCall(node, operands, opset))
            results = made if isinstance(made, list) else [made]
        else:
            results = [Strided(builder, a, a.dtype) for a in _computed(node, operands, opset)]
        if any(value.name for value in node.outputs[len(results) :]):
            raise ValueError("it has further outputs")
    except MALFORMED as error:
        raise _unsupported(node, f" in this form ({error})") from error
    tensors.update(zip(map(name_of, node.outputs), results, strict=False))


def tensor_of(builder: NativeBuilder, value: ir.Value, tensors: dict[str, Strided]) -> Strided:
    if value.const_value is None:
        return tensors[name_of(value)]
    array = value.const_value.numpy()
    return Strided(builder, array, array.dtype)


def _computed(node: ir.Node, operands: list[Strided | None], opset: int) -> list[np.ndarray]:
    if is_op(node, *_SIZES) and (x := operands[0]):
        sizes = x.shape[attribute(node, "start", 0) : attribute(node, "end")]
        return [np.array(sizes if node.op_type == "Shape" else x.size, np.int64)]
    if (folded := folded_constant(node.outputs[0])) is not None:
        return [np.asarray(folded)]
    arrays = {name_of(v): x.array for v, x in zip(node.inputs, operands, strict=True) if x}
    return list(evaluate_nodes([ir.serde.serialize_node(node)], arrays, opset).values())


def _unsupported(node: ir.Node, form: str) -> ModelError:
    return ModelError(
        f"node '{name_of(node)}' is a {node.op_type}, which the library cannot run{form}. "
        "Cut the model before it (onnx.utils.extract_model) and do the rest in your program, "
        "or write .onnx."
    )
