"""Which readers get a tensor rounded, for a target that rounds only what its layers read.

Its compiler fuses a layer with the arithmetic after it, and keeps that in float until the next Q.
"""

import math

import onnx_ir as ir

from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import matmul_bias_add, pads_input
from ...runtime.graph.nodes import is_op, sole_consumer
from ...runtime.graph.operators import Role
from .partition import Partition


def reads_codes(reader: ir.Node | None, value: ir.Value, parts: Partition) -> bool:
    is_capped = parts.activations[parts.owner_of[value]].ceiling < math.inf
    if is_capped and parts.absorbed_clamp(value):  # saturation does the work of its Clip
        return True
    return _is_layer(reader, parts) or _is_shortcut(value, reader, parts)


def unrounded_activations(parts: Partition) -> frozenset[str]:
    if not parts.profile.only_layer_inputs:
        return frozenset()
    return frozenset(parts.activations) - {
        owner
        for value, owner in parts.owner_of.items()
        if any(reads_codes(reader, value, parts) for reader in value.consumers())
    }


def zero_code_of(name: str, parts: Partition) -> int | None:
    """The uint8 code that must stand for zero in this activation's plan, if any must.

    A symmetric encoding wastes half its codes on a tensor that is mostly positive. Where float
    arithmetic makes it, one more Add can centre it, and the layers' biases take that back.
    """
    value = parts.activations[name].value
    if not parts.profile.only_layer_inputs or parts.sharing(name) != [value]:
        return parts.profile.zero_code
    maker = value.producer()
    is_arithmetic = (
        maker in parts.integer and not is_op(maker, "Add") and not _is_layer(maker, parts)
    )
    readers = [reader for reader in value.consumers() if reads_codes(reader, value, parts)]
    is_free = is_arithmetic and readers and all(_takes_offset(node, parts) for node in readers)
    return None if is_free else parts.profile.zero_code


def shift_of(encoding: Encoding, parts: Partition) -> float:
    """What is added to a tensor with this planned encoding, so that it rounds symmetrically."""
    zero_code = parts.profile.zero_code
    return 0 if zero_code is None else float((encoding.zero_point - zero_code) * encoding.scale)


def _takes_offset(node: ir.Node, parts: Partition) -> bool:
    has_bias = not is_op(node, "MatMul") or matmul_bias_add(node) is not None
    return _is_layer(node, parts) and has_bias and not pads_input(node)


def _is_layer(node: ir.Node | None, parts: Partition) -> bool:
    return node in parts.integer and parts.integer[node].role is Role.LAYER


def _is_shortcut(value: ir.Value, add: ir.Node | None, parts: Partition) -> bool:
    """What a layer reads too, or else what is added to a layer's own result."""
    if add is None or not is_op(add, "Add") or add not in parts.integer or value in parts.stream:
        return False
    if any(_is_layer(reader, parts) for reader in value.consumers()):
        return True
    results = [v for v in add.inputs if v and sole_consumer(v) and not parts.absorbed_clamp(v)]
    fused = next((v for v in results if _is_layer(parts.maker_of(v), parts)), None)
    return fused not in (None, value)
