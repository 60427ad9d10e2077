"""Operators that only their own format has: carried through, never run."""

import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime import ModelError
from ..graph import name_of

FOREIGN_DOMAIN = "org.openvino"


def foreign_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.domain == FOREIGN_DOMAIN]


def runnable(model: ir.Model) -> ir.Model:
    """A copy that ends just before any foreign operator. It shares its weights with `model`.

    The float tensors that the removed part reads become outputs, after those that remain.
    """
    model = model.clone()
    foreign = foreign_nodes(model)
    if not foreign:
        return model
    graph = model.graph
    lost: dict[ir.Node, None] = {}
    varying = set(graph.inputs)
    for node in graph:
        inputs = [value for value in node.inputs if value is not None]
        if node.domain == FOREIGN_DOMAIN or any(value.producer() in lost for value in inputs):
            lost[node] = None
        elif node.op_type != "Shape" and not varying.isdisjoint(inputs):
            varying.update(node.outputs)
    cut = [
        value
        for node in lost
        for value in node.inputs
        if value is not None and value in varying and value.producer() is not None
        if value.dtype is None or value.dtype.is_floating_point()
    ]
    kept = [value for value in graph.outputs if value.producer() not in lost]
    if not kept and not cut:
        raise ModelError(
            f"nothing is computed before node '{name_of(foreign[0])}', whose operator "
            f"'{foreign[0].op_type}' only OpenVINO runs. Export the model without it."
        )
    graph.outputs.clear()
    graph.outputs.extend(dict.fromkeys(kept + cut))
    graph.remove(list(lost), safe=True)
    del graph.opset_imports[FOREIGN_DOMAIN]
    common.RemoveUnusedNodesPass()(model)
    return model
