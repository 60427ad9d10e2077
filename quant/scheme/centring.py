"""Centres each channel that goes from a norm into layers, whose biases give the mean back.

A channel that stays far from zero would spend most of its range on getting there.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...datasets import Sample
from ...runtime import FloatExecutor
from ...runtime.graph.building import Builder
from ...runtime.graph.channels import mark_channel_axes
from ...runtime.graph.foreign import runnable
from ...runtime.graph.layers import Weights, pads_input
from ...runtime.graph.nodes import is_op, name_of
from ...runtime.graph.norms import Norm
from .partition import Partition, partition
from .sharing import sharing_weights
from .ties import find_ties

CENTRES_KEY = "centres"  # in the `meta` of a layer whose input has lost them


def centred(model: ir.Model, samples: Sequence[Sample]) -> ir.Model:
    """A copy that computes the same, whatever the few `samples` show."""
    if not (samples and any(map(Norm.of, model.graph))):
        return model
    model = model.clone()
    parts, builder = partition(model), Builder(model.graph)
    found = _readers_of_norms(parts)
    names = [name_of(node.outputs[0]) for node in found]
    executor = FloatExecutor(runnable(model), outputs=names) if names else None
    means = [
        {
            name: y.reshape(-1, y.shape[-1]).mean(axis=0)
            for name, y in executor.run(sample.inputs).items()
        }
        for sample in samples
        if executor
    ]
    for name, (node, layers) in zip(names, found.items(), strict=True):
        norm, centres = Norm.of(node), np.nan_to_num(np.mean([own[name] for own in means], axis=0))
        assert norm is not None
        norm.followed_by(1, -centres).store(node, builder)
        for value in parts.sharing(name):  # saved statistics go by name
            value.name = builder.unique(f"{value.name}.centred")
        for layer in layers:
            weights = Weights.of(layer)
            assert weights is not None
            weights.with_input_offset(centres).store_bias(layer, builder)
            layer.meta[CENTRES_KEY] = centres
    common.RemoveUnusedNodesPass()(model)
    mark_channel_axes(model.graph)
    return model


def _readers_of_norms(parts: Partition) -> dict[ir.Node, list[ir.Node]]:
    """The layer norms whose channels reach only layers that see no padding, with those layers."""
    ids, found = find_ties(parts).factor_of, {}
    plain = {layer for layer in parts.layers if not pads_input(layer)}
    plain.difference_update(*sharing_weights(parts.layers))
    for node in parts.integer:
        norm, result = Norm.of(node), node.outputs[0]
        if not (norm and norm.centres and not norm.groups and result in ids):
            continue
        values = parts.sharing(name_of(result))
        readers = {reader: None for value in values for reader in value.consumers()}
        moves = {value.producer() for value in values if not is_op(value.producer(), "Pad")}
        layers = [
            reader for reader in readers if reader not in moves and not is_op(reader, "Shape")
        ]
        is_free = ids[result].all() and all(np.array_equal(ids[v], ids[result]) for v in values)
        if is_free and layers and plain.issuperset(layers):
            found[node] = layers
    return found
