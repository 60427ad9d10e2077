"""Which readers get a tensor rounded, for a target that rounds only what its layers read.

Its compiler fuses a layer with the arithmetic after it, and keeps that in float until the next Q.
"""

import math

import onnx_ir as ir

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
