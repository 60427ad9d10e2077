"""Turns a TFLite network into an ONNX model with the same inputs and outputs."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.building import empty_model
from ....runtime.graph.foreign import TFLITE_DOMAIN
from ....runtime.graph.qdq import Q
from ...passes.layout import cancel_transposes
from ..common.shaped_builder import ShapedBuilder, blaming
from .network import Network, Operator, Tensor
from .operators import CUSTOM_OPERATORS, OPERATORS, WEIGHTED
from .reading import TfliteReading, Values


def translate(network: Network) -> ir.Model:
    refuse_unsupported(o.kind for o in network.operators if o.custom_options is None)
    _refuse_custom_before_layers(network.operators)
    model = empty_model(network.name)
    model.metadata_props.update(network.metadata)
    names = {tensor.name for tensor in (*network.inputs, *network.outputs)}
    used = {tensor for operator in network.operators for tensor in operator.inputs if tensor}
    stored = sum(t.data.nbytes for t in {*used, *network.outputs} if t.data is not None)
    values = Values(ShapedBuilder(model.graph, names, stored))

    def claim(tensor: Tensor) -> str:
        """TFLite finds tensors by number, so names may repeat; ONNX's must not."""
        name = tensor.name if tensor.name in names else values.builder.unique(tensor.name)
        names.discard(name)
        return name

    for tensor in network.inputs:
        with blaming(f"input '{tensor.name}'"):
            value = ir.val(name := claim(tensor), tensor.onnx_type, _symbolic(name, tensor.shape))
            values.define(tensor, value)
        model.graph.inputs.append(value)
    for number, operator in enumerate(network.operators):
        label = f", '{operator.outputs[0].name}'" if operator.outputs else ""
        with blaming(f"operator {number} ({operator.kind}{label})"):
            _translate_operator(TfliteReading(values, operator))
    for tensor in network.outputs:
        with blaming(f"output '{tensor.name}'"):
            value = values.stored(tensor)
            if tensor not in network.inputs:
                if value.producer() is None or value.is_graph_output():
                    value = values.builder.op("Identity", value)
                value.name = claim(tensor)
        model.graph.outputs.append(value)
    common.RemoveUnusedNodesPass()(model)
    cancel_transposes(model)
    return model


def refuse_unsupported(kinds: Iterable[str]) -> None:
    if missing := sorted(set(kinds) - set(OPERATORS)):
        raise ModelError(
            f"it uses TFLite operators that are not supported: {', '.join(missing)}. "
            "Export the model without them; docs/formats.md lists those that are."
        )


def _is_opaque(operator: Operator) -> bool:
    return operator.custom_options is not None and operator.kind not in CUSTOM_OPERATORS


def _refuse_custom_before_layers(operators: Sequence[Operator]) -> None:
    """Calibration stops at a custom operator, so the layers behind one would get no data."""
    behind: dict[Tensor | None, str] = {}
    for operator in operators:
        custom = next((behind[tensor] for tensor in operator.inputs if tensor in behind), None)
        if custom is not None and operator.kind in WEIGHTED:
            raise ModelError(
                f"its custom operator {custom} feeds a {operator.kind}. Custom operators are "
                "supported only after the last layer: export the model with builtin ones."
            )
        if custom is not None or _is_opaque(operator):
            behind.update(dict.fromkeys(operator.outputs, custom or operator.kind))


def _symbolic(name: str, shape: Sequence[int]) -> ir.Shape:
    free = ("batch" if axis == 0 else f"{name}_{axis}" for axis in range(len(shape)))
    return ir.Shape([symbol if dim < 0 else dim for dim, symbol in zip(shape, free, strict=True)])


def _translate_operator(step: TfliteReading) -> None:
    operator = step.operator
    if _is_opaque(operator):
        results = _opaque(step)
    else:
        table = OPERATORS if operator.custom_options is None else CUSTOM_OPERATORS
        results = table[operator.kind](step)
    if step.result in step.values.aliases:
        return
    results = [results] if isinstance(results, ir.Value) else results
    for tensor, value in zip(operator.outputs, results, strict=True):
        _fill_in_shape(value, tensor)
        if tensor.encoding is not None and value.dtype != tensor.onnx_type:
            value = step.values.convert(Q, value, tensor.encoding, f"{tensor.name}_q")
        if value.dtype != tensor.onnx_type:
            raise ValueError(f"it gives {value.dtype}, but '{tensor.name}' is {tensor.dtype}")
        step.values.define(tensor, value)


def _fill_in_shape(value: ir.Value, tensor: Tensor) -> None:
    """TFLite infers shapes again when it loads, so a declared size only fills a gap in ours."""
    if value.producer() is None:
        return
    declared = [None if dim < 0 else dim for dim in tensor.shape]
    if value.shape is None:
        value.shape = ir.Shape(declared) if declared else None  # empty may mean "not stated"
    elif len(value.shape) == len(declared):
        pairs = zip(value.shape, declared, strict=True)
        value.shape = ir.Shape([given if _is_unknown(dim) else dim for dim, given in pairs])


def _is_unknown(dim: int | ir.SymbolicDim) -> bool:
    return isinstance(dim, ir.SymbolicDim) and dim.value is None


def _opaque(step: TfliteReading) -> Sequence[ir.Value]:
    operator = step.operator
    if not operator.kind:
        raise ValueError("it is a custom operator without a name")
    node = step.builder.node(
        operator.kind,
        [step[index] if step.has(index) else None for index in range(len(operator.inputs))],
        step.result.name,
        len(operator.outputs),
        TFLITE_DOMAIN,
        custom_options=ir.tensor(np.frombuffer(operator.custom_options or b"", np.uint8)),
    )
    step.builder.graph.opset_imports[TFLITE_DOMAIN] = 1
    for tensor, value in zip(operator.outputs, node.outputs, strict=True):
        value.dtype = tensor.onnx_type
    return node.outputs
