"""Which tensors and layers are measured: enough for any format, with any nodes kept in float."""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from ...calib.losses import Objective
from ...calib.statistics import Request, Statistics
from ...runtime.graph.channels import channel_axis
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import name_of, sole_consumer
from ...runtime.graph.operators import Role, is_layer
from .partition import Activation, Partition, data_operands, partition
from .plan import Recipe
from .profiles import Profile

# A covariance of this size takes 170 MB. Layers with longer rows are rounded to nearest.
LONGEST_ROW = 9216
# The effects of a flattened map would take megabytes a sample, and are rarely needed.
_MOST_SPARE_CHANNELS = 4096


def request_for(
    model: ir.Model,
    parts: Partition,
    recipe: Recipe,
    method: str,
    objective: Objective | None = None,
) -> Request:
    """The statistics that `recipe`, or any part of it, needs. `parts` decides only the fallback,
    so the same numbers are measured whatever the formats and whatever is kept in float."""
    widest = partition(model, profile=Profile().with_integer_io())
    priced, tensors = _priced(widest), _tensors(widest)
    layers = {name_of(layer.outputs[0]): layer for layer in widest.layers}
    by_effect = frozenset(map(name_of, priced if recipe.ranges_by_effect else ()))
    request = Request(
        channels={name_of(v): Activation(v).channels if v in priced else 1 for v in tensors},
        layers=tuple(layers),
        covariances=frozenset(n for n in layers if recipe.feedback and _has_patches(layers[n])),
        histograms=method != "minmax",
        effects=by_effect,
        spreads=by_effect,
        axes={name_of(v): channel_axis(v) for v in priced if channel_axis(v) != 1},
        objective=objective,
    )
    measured = (v if name_of(v) in request.channels else _clamped(v) for v in _tensors(parts))
    needed = set(map(name_of, measured))
    fallback = request.narrowed(needed, {name_of(layer.outputs[0]) for layer in parts.layers})
    return request if fallback == request else replace(request, fallback=fallback)


def _tensors(parts: Partition) -> dict[ir.Value, None]:
    """Every tensor that an integer node reads or writes, but for those inside a layer's clamp."""
    found = [activation.value for activation in parts.activations.values()]
    for node, row in parts.integer.items():
        found += [*data_operands(node, row), parts.result_of(node)]
    # A mask can hold minus infinity.
    masked = {node.outputs[0] for attention in parts.attentions for node in attention.nodes[1:-1]}
    return dict.fromkeys(value for value in (*found, *parts.owner_of) if value not in masked)


def _priced(parts: Partition) -> set[ir.Value]:
    """The tensors whose effect is measured: the activations, and those that become one if a layer
    is kept in float. Others are rounded only if a pointwise chain is cut, and get min-max."""
    found = {activation.value for activation in parts.activations.values()}
    found.update(map(parts.result_of, parts.layers))
    for node, row in parts.integer.items():
        if row.role is Role.LAYER or (row.role is Role.RESCALE and not is_layer(node)):
            operands = (v for v in data_operands(node, row) if v not in parts.inner)
            found.update(v for v in operands if Activation(v).channels <= _MOST_SPARE_CHANNELS)
    return found


def _has_patches(layer: ir.Node) -> bool:
    weights = Weights.of(layer)
    assert weights is not None
    return layer.op_type != "ConvTranspose" and weights.filters[0, 0].size <= LONGEST_ROW


def _clamped(value: ir.Value) -> ir.Value:
    clamp = sole_consumer(value)
    assert clamp is not None
    return clamp.outputs[0]


def before_float_clamps(statistics: Statistics, values: Iterable[ir.Value]) -> Statistics:
    """With entries for those of `values` that were measured only after their clamp.

    If that clamp stays in float, its input can use its output's range: the rest is clamped away.
    """
    result = statistics.copy()
    for value in values:
        if name_of(value) not in statistics.extremes:
            result.alias(name_of(value), name_of(_clamped(value)))
    return result
