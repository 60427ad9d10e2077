"""Operators that only their own format has: carried through, never run."""

import onnx_ir as ir
from onnx_ir.passes import common

from ..errors import ModelError
from .nodes import name_of

OPENVINO_DOMAIN = "org.openvino"
TFLITE_DOMAIN = "org.tflite"
_ADVICE = {
    OPENVINO_DOMAIN: "only OpenVINO has in this form. Write .xml instead",
    TFLITE_DOMAIN: "only TFLite has. Write .onnx instead, or .tflite: both keep it",
}


def foreign_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.domain in _ADVICE]


def refuse_foreign(model: ir.Model, kept_domain: str) -> None:
    """For a writer, which can carry the opaque operators of one domain alone."""
    for node in foreign_nodes(model):
        if node.domain != kept_domain:
            raise ModelError(
                f"node '{name_of(node)}' has the operator '{node.op_type}', "
                f"which {_ADVICE[node.domain]}."
            )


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
        if node.domain in _ADVICE or any(value.producer() in lost for value in inputs):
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
            f"'{foreign[0].op_type}' we cannot run. Export the model without it."
        )
    graph.outputs.clear()
    graph.outputs.extend(dict.fromkeys(kept + cut))
    graph.remove(list(lost), safe=True)
    for domain in _ADVICE:
        graph.opset_imports.pop(domain, None)
    common.RemoveUnusedNodesPass()(model)
    return model
