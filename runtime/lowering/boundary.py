"""Rules for the QuantizeLinear and DequantizeLinear nodes that no other rule absorbed."""

import dataclasses

import numpy as np
import onnx_ir as ir

from ..arithmetic import all_codes, sign_bit
from ..graph.nodes import attribute, made_by, name_of, operand
from ..graph.qdq import folded_constant
from ..graph.windows import spatial_zero_pads
from ..ops.boundary import Prologue, Quantize
from ..ops.elementwise import Lookup
from .state import Codes, Integers, Lowering, held_encoding


def quantize(node: ir.Node, lowering: Lowering) -> None:
    source, found = operand(node, 0), held_encoding(node)
    if source is None or found is None or folded_constant(source) is not None:
        return
    encoding, dtype = found
    if held := lowering.held_codes(source):
        tensor = lowering.rescaled(node, held, encoding)
    elif table := lowering.table(source):
        with np.errstate(over="ignore"):
            codes = encoding.quantize(table.values.astype(np.float32))
        tensor = lowering.lookup(source.producer() or node, table.tensor, codes)
    elif source.dtype in (None, ir.DataType.FLOAT):
        source, prologue = _find_prologue(source, lowering)
        output = lowering.fresh(node.outputs[0])
        op = Quantize(name_of(node), (name_of(source),), output, encoding, prologue)
        tensor = lowering.emit(op)
    else:
        return
    lowering.held[node.outputs[0]] = Integers(tensor, dtype)


def dequantize(node: ir.Node, lowering: Lowering) -> None:
    source = operand(node, 0)
    if source is None or folded_constant(source) is not None or not (found := held_encoding(node)):
        return
    encoding, dtype = found
    held = lowering.held.get(source)
    if not isinstance(held, Integers):
        table = all_codes(dtype) ^ sign_bit(dtype)
        op = Lookup(name_of(node), (name_of(source),), lowering.fresh(source), table)
        held = Integers(lowering.emit(op), dtype)
    if held.dtype != dtype:
        raise ValueError("its input and its zero point differ in type")
    lowering.held[node.outputs[0]] = Codes(held.tensor, encoding)


def _find_prologue(value: ir.Value, lowering: Lowering) -> tuple[ir.Value, Prologue | None]:
    """Walks back over as much of Transpose, Pad, Mul and Add as leads to the value."""
    found, start = {}, value
    for op_type, key in (("Add", "addend"), ("Mul", "multiplier")):
        if (node := made_by(value, op_type)) and (split := _per_channel(node, lowering)):
            value, found[key] = split
    if (node := made_by(value, "Pad")) and len(pads := spatial_zero_pads(node) or ()) == 4:
        value, found["pads"] = operand(node, 0) or value, pads
    if (node := made_by(value, "Transpose")) and list(attribute(node, "perm", ())) == [0, 3, 1, 2]:
        value, found["channels_last"] = operand(node, 0) or value, True
    if not found or folded_constant(value) is not None:
        return start, None
    return value, dataclasses.replace(Prologue(), **found)


def _per_channel(node: ir.Node, lowering: Lowering) -> tuple[ir.Value, np.ndarray] | None:
    for image, other in (node.inputs, node.inputs[::-1]):
        array = folded_constant(other)
        if image is None or array is None or array.ndim > 4 or array.dtype != np.float32:
            continue
        shape = lowering.shape(image)
        aligned = (1,) * (4 - array.ndim) + array.shape
        if shape and len(shape) == 4 and aligned in ((1, 1, 1, 1), (1, shape[1], 1, 1)):
            return image, array.ravel()
    return None
