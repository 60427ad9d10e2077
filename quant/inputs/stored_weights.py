"""Takes a model that stores integer weights, and computes in float, as the float model it is."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime import ModelError
from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import is_op, name_of
from ...runtime.graph.qdq import DQ, Q, folded_constant, is_quantized
from ..passes.constants import evaluate
from .models import OpenModel


def with_float_weights(source: OpenModel) -> OpenModel:
    """A copy with its weights dequantized, if nothing else is quantized. Otherwise `source`."""
    if not is_quantized(source.model):
        return source
    model = source.model.clone()
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    nodes = _on_constants(model)
    if not nodes or any(is_op(node, Q, DQ) and node not in nodes for node in model.graph):
        return source
    builder = Builder(model.graph)
    for value in (node.outputs[0] for node in nodes if is_op(node, DQ)):
        constant = builder.constant(_dequantized(model, value), name_of(value))
        for node, index in tuple(value.uses()):
            node.replace_input_with(index, constant)
    common.RemoveUnusedNodesPass()(model)
    if is_quantized(model):
        return source
    warning = (
        f"{source.name} stores its weights as integers and computes in float. It is taken as the "
        "float model, so the figures leave out what its weights had lost already. If you have the "
        "model that it was made from, pass that."
    )
    return replace(source, model=model, warnings=[*source.warnings, warning])


def _dequantized(model: ir.Model, value: ir.Value) -> np.ndarray:
    try:
        array = folded_constant(value)
    except ValueError as error:
        raise ModelError(f"weight '{name_of(value)}': {error}. Export the model again.") from error
    if array is not None:
        return array
    node = value.producer()  # with a scale for each block, or another form that Encoding lacks
    assert node is not None
    return evaluate(model, [*node.predecessors(), node], [value])[0]


def _on_constants(model: ir.Model) -> dict[ir.Node, None]:
    """The Q and DQ nodes that read only constants, in order."""
    found: dict[ir.Node, None] = {}
    for node in model.graph:
        given = filter(None, node.inputs)
        if is_op(node, Q, DQ) and all(v.is_initializer() or v.producer() in found for v in given):
            found[node] = None
    return found
