"""The integer layers of any tool's INT8 model, as real weights and the encodings around them."""

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime.graph.building import Builder
from ....runtime.graph.clamps import clamp_of
from ....runtime.graph.encoding import UINT8, UINT16, Encoding
from ....runtime.graph.foreign import runnable
from ....runtime.graph.layers import Weights
from ....runtime.graph.nodes import is_op, made_by, name_of, operand
from ....runtime.graph.operators import Trait, has_trait, is_layer
from ....runtime.graph.qdq import DQ, Q, activation_encoding_in, folded_constant, is_wide
from ....runtime.graph.walks import has_integer_weights
from ...passes import simplify
from .gates import is_gate


@dataclass(frozen=True)
class StoredLayer:
    name: str
    weights: Weights
    input_encoding: Encoding | None
    output_encoding: Encoding | None
    is_gate: bool


def stored_layers(int8_model: ir.Model) -> list[StoredLayer]:
    """In the arrangement that `simplify` gives a float model's, whatever the file's layout."""
    model = runnable(int8_model)
    encodings = {
        name_of(node): (_encoding_before(node), _encoding_after(node), is_gate(node))
        for node in model.graph
        if is_layer(node) and _is_integer(node)
    }
    _dequantize(model)
    layers = (node for node in simplify(model).graph if is_layer(node))
    return [
        StoredLayer(name_of(node), weights, *encodings[name_of(node)])
        for node in layers
        if name_of(node) in encodings and (weights := Weights.of(node))
    ]


def _is_integer(layer: ir.Node) -> bool:
    """Some tools store float weights, with the rounding left to the graph."""
    weights = operand(layer, 1)
    if has_integer_weights(layer):
        return True
    return made_by(weights, DQ) is not None and folded_constant(weights) is not None


def _encoding_before(layer: ir.Node) -> Encoding | None:
    node: ir.Node | None = layer
    while node is not None and (node is layer or _only_moves(node)):
        source = operand(node, 0)
        node = source and source.producer()
    return _encoding_in(node) if is_op(node, DQ) else None


def _encoding_after(layer: ir.Node) -> Encoding | None:
    """None if a BatchNorm follows the rounding: the float layer's output is then another tensor."""
    node = _next(layer)
    while node is not None and (_only_moves(node) or clamp_of(node) or _adds_a_bias(node)):
        node = _next(node)
    if node is None or not is_op(node, Q):
        return None
    reader = node
    while reader is not None and is_op(reader, Q, DQ):
        reader = _next(reader)
    is_unfolded = reader and (is_op(reader, "BatchNormalization") or _adds_a_bias(reader))
    return None if is_unfolded else _encoding_in(node)


def _next(node: ir.Node) -> ir.Node | None:
    """The one reader. Several QuantizeLinear count as one, as some tools copy it per reader."""
    readers = node.successors()
    is_one = len(readers) == 1 or (readers and all(is_op(r, Q) for r in readers))
    return readers[0] if is_one else None


def _only_moves(node: ir.Node) -> bool:
    return has_trait(node, Trait.REARRANGING) or is_op(node, "Pad")


def _encoding_in(node: ir.Node | None) -> Encoding | None:
    encoding = activation_encoding_in(node)
    unsigned = UINT16 if is_wide(encoding) else UINT8
    return encoding.as_type(unsigned) if encoding and encoding.scale > 0 else None


def _adds_a_bias(node: ir.Node) -> bool:
    return is_op(node, "Add") and any(folded_constant(value) is not None for value in node.inputs)


def _dequantize(model: ir.Model) -> None:
    """Makes quantized constants real, and takes out the rounding of everything else."""
    builder = Builder(model.graph)
    for node in [node for node in model.graph if is_op(node, DQ)]:
        result, codes = node.outputs[0], node.inputs[0]
        if (array := folded_constant(result)) is not None:
            real = builder.constant(array, name_of(result))
        elif maker := made_by(codes, Q):
            real = maker.inputs[0]
        else:
            continue
        for reader, index in tuple(result.uses()):
            reader.replace_input_with(index, real)
    common.RemoveUnusedNodesPass()(model)
