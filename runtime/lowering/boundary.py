"""Rules for the QuantizeLinear and DequantizeLinear nodes that no other rule absorbed."""

import dataclasses

import numpy as np
import onnx_ir as ir

from ..nodes import attribute, name_of, operand
from ..ops.boundary import Prologue, Quantize
from ..ops.elementwise import Lookup
from .constants import constant, grid_of, integers, producer
from .state import IDENTITY, Codes, Lowering, Stored


def quantize(node: ir.Node, lowering: Lowering) -> None:
    source, found = operand(node, 0), grid_of(node)
    if source is None or found is None or constant(source) is not None:
        return
    grid, signed = found
    if isinstance(held := lowering.held.get(source), Codes):
        tensor = lowering.lookup(node, held.tensor, grid.quantize(held.grid.levels()))
    elif table := lowering.table(source):
        tensor = lowering.lookup(
            source.producer() or node, table.tensor, grid.quantize(table.values)
        )
    elif source.dtype in (None, ir.DataType.FLOAT):
        source, prologue = _find_prologue(source, lowering)
        output = lowering.fresh(node.outputs[0])
        tensor = lowering.emit(Quantize(name_of(node), (name_of(source),), output, grid, prologue))
    else:
        return
    lowering.held[node.outputs[0]] = Stored(tensor, signed)


def dequantize(node: ir.Node, lowering: Lowering) -> None:
    source = operand(node, 0)
    if source is None or constant(source) is not None or not (found := grid_of(node)):
        return
    grid, signed = found
    held = lowering.held.get(source)
    if not isinstance(held, Stored):
        table = IDENTITY ^ np.uint8(128 * signed)
        op = Lookup(name_of(node), (name_of(source),), lowering.fresh(source), table)
        held = Stored(lowering.emit(op), signed)
    if held.signed != signed:
        raise ValueError("its input and its zero point differ in type")
    lowering.held[node.outputs[0]] = Codes(held.tensor, grid)


def _find_prologue(value: ir.Value, lowering: Lowering) -> tuple[ir.Value, Prologue | None]:
    """Walks back over as much of Transpose, Pad, Mul and Add as leads to the value."""
    found, start = {}, value
    for op_type, key in (("Add", "addend"), ("Mul", "multiplier")):
        if (node := producer(value, op_type)) and (split := _per_channel(node, lowering)):
            value, found[key] = split
    if (node := producer(value, "Pad")) and (pads := _spatial_zero_pads(node)):
        value, found["pads"] = operand(node, 0) or value, pads
    if (node := producer(value, "Transpose")) and list(attribute(node, "perm", ())) == [0, 3, 1, 2]:
        value, found["channels_last"] = operand(node, 0) or value, True
    if not found or constant(value) is not None:
        return start, None
    return value, dataclasses.replace(Prologue(), **found)


def _per_channel(node: ir.Node, lowering: Lowering) -> tuple[ir.Value, np.ndarray] | None:
    for image, other in (node.inputs, node.inputs[::-1]):
        array = constant(other)
        if image is None or array is None or array.ndim > 4 or array.dtype != np.float32:
            continue
        shape = lowering.shape(image)
        aligned = (1,) * (4 - array.ndim) + array.shape
        if shape and len(shape) == 4 and aligned in ((1, 1, 1, 1), (1, shape[1], 1, 1)):
            return image, array.ravel()
    return None


def _spatial_zero_pads(node: ir.Node) -> tuple[int, ...] | None:
    pads = integers(operand(node, 1))
    fill = constant(operand(node, 2)) if operand(node, 2) else np.zeros(1)
    if attribute(node, "mode", "constant") != "constant" or fill is None or fill.any():
        return None
    if not pads or len(pads) != 8 or operand(node, 3) or min(pads) < 0:
        return None
    return None if any(pads[:2] + pads[4:6]) else pads[2:4] + pads[6:]
