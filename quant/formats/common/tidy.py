"""Brings a freshly read graph to the form that the rest of the toolkit counts on."""

import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import is_op, name_of
from ....runtime.graph.operators import is_layer
from ....runtime.graph.qdq import WIDE_IR_VERSION, WIDE_OPSET
from .precision import drop_idle_casts, widen
from .validity import check_graph

_CONSTANT_KINDS = ("tensor", "float", "floats", "int", "ints", "string", "strings")


def tidy(model: ir.Model) -> None:
    if model.opset_imports.get("", 0) >= WIDE_OPSET:
        model.ir_version = max(model.ir_version, WIDE_IR_VERSION)
    put_in_order(model)
    was_narrow = widen(model)
    check_graph(model)
    if was_narrow:
        drop_idle_casts(model)


def put_in_order(model: ir.Model) -> None:
    """Sorted nodes, unique names, and weights that are initializers and not inputs."""
    for node in model.graph.all_nodes():
        if not node.outputs:
            raise ModelError(f"a {node.op_type} node has no outputs. Export the model again.")
        node.name = name_of(node)
        if node.op_type == "Constant" and not _is_whole_constant(node):
            raise ModelError(f"node '{node.name}' is not a valid Constant. Export the model again.")
        for value in node.inputs:
            if value is not None and not _is_defined(value):
                raise ModelError(
                    f"node '{name_of(node)}' reads '{value.name}', which nothing produces. "
                    "Export the model again."
                )
    if not model.graph.outputs:
        raise ModelError("the graph has no outputs. Export the model again.")
    for graph in model.graphs():
        for value in graph.outputs:
            if not _is_defined(value):
                raise ModelError(f"nothing produces the output '{value.name}'. Export it again.")
    try:
        model.graph.sort()
    except ValueError as error:
        raise ModelError("the graph has a cycle. Export the model again.") from error
    common.RemoveInitializersFromInputsPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    layers = {node.name for node in model.graph if is_layer(node)}
    for node in model.graph:  # reports find a layer by its name, so any other node gives way
        if node.name in layers and not is_layer(node):
            node.name = f"{node.name}/{node.op_type}"
    _state_loop_conditions(model)
    common.NameFixPass()(model)


def _state_loop_conditions(model: ir.Model) -> None:
    """Passes drop a last input that is left out, and a Loop with one input is not valid."""
    for graph in model.graphs():
        loops = [node for node in graph if is_op(node, "Loop") and node.inputs[1:] == (None,)]
        if loops:
            always = Builder(graph).constant(True, "always")
            for loop in loops:
                loop.replace_input_with(1, always)


def _is_whole_constant(node: ir.Node) -> bool:
    forms = [(name, found.type.name.lower()) for name, found in node.attributes.items()]
    fits = [name == ("value" if kind == "tensor" else f"value_{kind}") for name, kind in forms]
    return fits == [True] and forms[0][1] in _CONSTANT_KINDS and len(node.outputs) == 1


def _is_defined(value: ir.Value) -> bool:
    return value.producer() is not None or value.is_graph_input() or value.is_initializer()
