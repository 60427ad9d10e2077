"""The floating-point outputs of a model, and the branches of those that are a Concat."""

import onnx_ir as ir

from ..runtime.graph.nodes import made_by


def joined_tensors(output: ir.Value) -> list[ir.Value]:
    """The branches of an output that is a Concat of computed tensors."""
    node = made_by(output, "Concat")
    joined = list(node.inputs) if node else []
    parts = [part for part in joined if part is not None and part.producer() is not None]
    return parts if len(parts) == len(joined) > 1 else []


def float_outputs(model: ir.Model) -> list[ir.Value]:
    return [v for v in model.graph.outputs if v.dtype is None or v.dtype.is_floating_point()]
