"""Pairs an INT8 file's layers with the float model's. Converters rename and reorder them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
import scipy

from ....runtime.graph.layers import Weights
from ....runtime.graph.nodes import name_of
from ....runtime.graph.operators import Trait, has_trait, is_layer
from ...scheme.channel_maps import ChannelMap, read_maps
from .gates import is_gate
from .stored import StoredLayer, stored_layers

_SIGNS_COMPARED = 1024
# Added to a likeness of up to 1, so they decide only when damaged weights resemble no layer's.
_SAME_NAME, _SAME_PLACE = 0.2, 0.1


@dataclass(frozen=True)
class Match:
    node: ir.Node  # of the float graph
    weights: Weights
    stored: StoredLayer
    channels: ChannelMap

    @property
    def weights_as_stored(self) -> Weights:
        """What the stored layer's weights would be if they were not rounded."""
        reads, offset, writes = self.channels.reads, self.channels.offset, self.channels.writes
        weights = self.weights
        if offset is not None:
            weights = weights.with_input_offset(offset)
        return weights.scaled(reads, None if writes is None else 1 / writes)

    @property
    def weight_error(self) -> Weights:
        """The layer that gives the error which rounding adds to the float layer's output."""
        reads, offset, writes = self.channels.reads, self.channels.offset, self.channels.writes
        real = self.stored.weights.scaled(None if reads is None else 1 / reads, writes)
        if offset is not None:
            real = real.with_input_offset(-offset)
        return Weights(real.filters - self.weights.filters, real.bias - self.weights.bias)


def match_layers(simplified: ir.Model, int8_model: ir.Model) -> tuple[list[Match], list[str]]:
    """In the float graph's order, and the names of the integer layers that have no partner.

    Layers of one shape are paired by the signs of their weights, which survive any rescaling.
    A gate is no layer, unless the float model has one of its own with that shape.
    """
    floats = {n: w for n in simplified.graph if is_layer(n) and (w := Weights.of(n))}
    stored, maps = stored_layers(int8_model), read_maps(int8_model.metadata_props)
    groups: dict[tuple[int, ...], tuple[list[ir.Node], list[StoredLayer]]]
    groups = defaultdict(lambda: ([], []))
    for node, weights in floats.items():
        groups[weights.rows.shape][0].append(node)
    own_gates = {weights.rows.shape for node, weights in floats.items() if is_gate(node)}
    for layer in stored:
        if not layer.is_gate or layer.weights.rows.shape in own_gates:
            groups[layer.weights.rows.shape][1].append(layer)

    found: dict[ir.Node, Match] = {}
    for nodes, layers in filter(all, groups.values()):
        score = _likeness([floats[node] for node in nodes], [layer.weights for layer in layers])
        names = list(map(name_of, nodes)), [layer.name for layer in layers]
        score += _SAME_NAME * np.equal.outer(*(np.array(side, object) for side in names))
        places = (np.linspace(0, 1, len(side)) for side in names)
        score -= _SAME_PLACE * np.abs(np.subtract.outer(*places))
        rows, columns = scipy.optimize.linear_sum_assignment(score, maximize=True)
        for row, column in zip(rows, columns, strict=True):
            node, layer = nodes[row], layers[column]
            layer = replace(layer, weights=_arranged_like(node, floats[node], layer.weights))
            channels = _fitting(maps.get(layer.name, ChannelMap()), floats[node])
            found[node] = Match(node, floats[node], layer, channels)
    paired = {match.stored.name for match in found.values()}
    unpaired = [layer.name for layer in stored if not (layer.name in paired or layer.is_gate)]
    return [found[node] for node in floats if node in found], unpaired


def _likeness(ours: Sequence[Weights], theirs: Sequence[Weights]) -> np.ndarray:
    """From -1 to 1, for each pair."""
    size = ours[0].filters.size
    places = np.linspace(0, size - 1, min(size, _SIGNS_COMPARED)).astype(np.intp)
    left, right = (np.sign([w.filters.flat[places] for w in side]) for side in (ours, theirs))
    return np.nan_to_num(left @ right.T) / np.maximum(np.count_nonzero(right, axis=1), 1)


def _arranged_like(node: ir.Node, ours: Weights, theirs: Weights) -> Weights:
    """`theirs` in the order of `ours`. A format may flatten a map channels first or last."""
    filters, source = theirs.filters.reshape(ours.filters.shape), node.inputs[0]
    choices = [filters]
    while source is not None and (maker := source.producer()) and has_trait(maker, Trait.RESHAPING):
        source = maker.inputs[0]
    sizes = list(source.shape or ())[1:] if source is not None else []
    length = math.prod(filters.shape[2:])
    if filters.ndim == 3 and len(sizes) == 3:
        for lead in (sizes[0], sizes[-1]):
            if isinstance(lead, int) and lead > 1 and length % lead == 0:
                for split in ((lead, -1), (-1, lead)):
                    swapped = filters.reshape(*filters.shape[:2], *split).swapaxes(2, 3)
                    choices.append(swapped.reshape(filters.shape))
    options = [replace(theirs, filters=choice) for choice in choices]
    return options[int(_likeness([ours], options).argmax())]


def _fitting(channels: ChannelMap, weights: Weights) -> ChannelMap:
    """The map, unless the file was edited after it was made."""
    groups, outputs, inputs = weights.filters.shape[:3]
    ends = [(end, groups * inputs) for end in (channels.reads, channels.offset)]
    ends.append((channels.writes, groups * outputs))
    return channels if all(end is None or len(end) == n for end, n in ends) else ChannelMap()
