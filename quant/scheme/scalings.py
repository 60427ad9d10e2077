"""Keeps the stream in 16 bits, and gives each layer that reads it an 8-bit copy.

A copy is made by a Mul with a factor for each channel. That starts as 1, and equalisation sets it.
A GELU and an embedding table get such a Mul too, since no factor can pass through them.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder
from ...runtime.graph.channels import axis_demanded, channel_axis, mark_channel_axes
from ...runtime.graph.nodes import constant_of, is_op, name_of, sole_consumer
from ...runtime.graph.operators import Role, Trait, has_trait, is_layer
from ...runtime.graph.shapes import rank_of, size_of
from .partition import Partition, partition
from .widening import takes_any_width, widenable


def wide_stream(parts: Partition) -> frozenset[str]:
    """The activations that have 16 bits whatever they cost: the stream, and what leaves a norm for
    no layer. A table's result has 8 bits, and so have the ends where the target's are integer."""
    names = set()
    for name, activation in parts.activations.items():
        maker, values = (
            parts.maker_of(activation.value),
            parts.sharing(name) if parts.stream else (),
        )
        readers = [n for v in values for n in v.consumers() if not has_trait(n, Trait.SIZING)]
        is_read_as_codes = all(n in parts.integer for n in readers)
        is_last = not is_read_as_codes or any(value.is_graph_output() for value in values)
        if parts.profile.integer_ends and (is_last or maker not in parts.integer):
            continue
        is_final = (
            has_trait(maker, Trait.NORMALISING) and is_last and not any(map(is_layer, readers))
        )
        if is_final or (
            activation.value in parts.stream
            and (maker not in parts.integer or takes_any_width(maker, parts))
        ):
            names.add(name)
    return frozenset(names & widenable(parts))


def _reads_wide(node: ir.Node, parts: Partition) -> bool:
    """A layer would take twice as long."""
    return takes_any_width(node, parts) and parts.integer[node].role is not Role.LAYER


def with_scalings(simplified: ir.Model) -> ir.Model:
    """A copy that computes the same, or the model itself if it has no stream."""
    if not partition(simplified).stream:
        return simplified
    model = simplified.clone()
    builder, parts = Builder(model.graph), partition(model)
    for gather in parts.with_role(Role.EMBEDDING):
        _even_out_columns(gather, builder)
    for gelu in (sole_consumer(parts.result_of(layer)) for layer in parts.layers):
        if gelu is not None and is_op(gelu, "Gelu") and gelu in parts.integer:
            readers = list(gelu.successors())
            if set(readers) <= set(parts.layers) and not gelu.outputs[0].is_graph_output():
                _copy_for(readers, gelu.outputs[0], builder)
    wide = wide_stream(parts)
    for value in (value for value, owner in parts.owner_of.items() if owner in wide):
        readers = [n for n in value.consumers() if n in parts.integer and not _reads_wide(n, parts)]
        _copy_for(readers, value, builder)
    common.RemoveUnusedNodesPass()(model)
    mark_channel_axes(model.graph)
    return model


def _copy_for(readers: list[ir.Node], value: ir.Value, builder: Builder) -> None:
    rank = rank_of(value) or 0
    axis = (axis_demanded(readers[0], rank) if readers else None) or channel_axis(value)
    if not readers or (channels := size_of(value, axis) or 0) < 2 or axis not in (1, rank - 1):
        return
    builder.before = next(node for node in builder.graph if node in readers)
    name = f"{name_of(value)}.scaled"
    ones = np.ones((channels, *[1] * (rank - 1 - axis)), np.float32)
    copy = builder.op("Mul", value, builder.constant(ones, f"{name}.factors"), name=name)
    copy.shape, copy.type = value.shape, value.type
    for reader, index in tuple(value.uses()):
        if reader in readers:
            reader.replace_input_with(index, copy)


def _even_out_columns(gather: ir.Node, builder: Builder) -> None:
    table, name = constant_of(gather.inputs[0]), name_of(gather)
    assert table is not None
    if table.shape[1] > 1 and gather.outputs[0].shape is not None:
        reach = np.abs(table).max(axis=0)
        reach = np.maximum(reach, reach.max() / 64) + np.float32(1e-30)
        gather.replace_input_with(0, builder.constant(table / reach, f"{name}.table"))
        factors = builder.constant(reach, f"{name}.factors")
        builder.follow(gather.outputs[0], "Mul", factors, name=f"{name}.scaled")
