"""One row for each integer layer, the worst first."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....runtime.graph.nodes import name_of
from ....runtime.native_runner import LayerTime
from .attribution import Attribution
from .matching import Match
from .rounded import RoundedTensor, RoundingTally

# Weights count as rescaled if their SQNR is under 22 dB, and over 26 with a factor per channel.
_FAR_DB, _NEAR_DB = 22, 26


@dataclass(frozen=True)
class ActivationRow:
    """A rounded tensor, with each channel divided by its factor as the file stores it."""

    tensor: str
    sqnr_db: float | None
    clipped: float  # percent of its values
    range: tuple[float, float]  # from its lowest code to its highest
    observed: tuple[float, float]
    channel_spread: float | None  # the widest channel's magnitude over the median channel's
    histogram_range: tuple[float, float]
    histogram: Sequence[int]  # without exact zeros; the outer bins hold all that lies beyond


@dataclass(frozen=True)
class LayerRow:
    """Shares are percent of the error at the model's outputs. None was not measured."""

    name: str
    op_type: str
    position: int
    weight_sqnr_db: float | None
    channels: int
    dead_channels: int
    error_share: float | None
    weight_share: float | None
    activation_share: float | None
    activation: ActivationRow | None  # of the tensors that count towards it, the costliest
    macs: int | None
    time_ms: float | None


def layer_table(
    found: Attribution, times: Sequence[LayerTime], dead_channels: Mapping[str, tuple[int, int]]
) -> list[LayerRow]:
    """`dead_channels` are those that calibration counted, for the layers that it names."""
    costs, seconds, owned = found.costs, defaultdict(float), defaultdict(list)
    for step in times:
        seconds[step.name] += step.seconds
    for tensor in found.rounded:
        if tensor.name in costs.roundings:
            owned[tensor.owner].append(tensor)
    comparable, total = not rescaled_layers(found.matches), costs.total

    def share(cost: float) -> float | None:
        return 100 * cost / total if comparable and total else None

    def row(position: int, match: Match) -> LayerRow:
        name, rounded, filters = name_of(match.node), owned[match.node], match.stored.weights.rows
        of_tensors = sum(costs.tensors[tensor.name].value for tensor in rounded)
        worst = max(rounded, key=lambda tensor: costs.tensors[tensor.name].value, default=None)
        shown = worst if comparable else None
        time = seconds.get(match.stored.name)
        return LayerRow(
            name=name,
            op_type=match.node.op_type,
            position=position,
            weight_sqnr_db=_sqnr(match.weights_as_stored.filters, match.stored.weights.filters),
            channels=len(match.weights.bias),
            dead_channels=dead_channels.get(name, [int((~filters.any(axis=2)).sum())])[0],
            error_share=share(costs.weights[name].value + of_tensors),
            weight_share=share(costs.weights[name].value),
            activation_share=share(of_tensors),
            activation=shown and _activation(shown, costs.roundings[shown.name]),
            macs=costs.macs.get(name),
            time_ms=None if time is None else 1000 * time,
        )

    rows = [row(position, match) for position, match in enumerate(found.matches)]
    return sorted(rows, key=lambda layer: -(layer.error_share or 0))


def rescaled_layers(matches: Sequence[Match]) -> int:
    """How many layers another tool has equalised, or 0 if too few to spoil the error shares."""
    pairs = ((match.weights_as_stored.filters, match.stored.weights.filters) for match in matches)
    count = sum(
        exact.size > 2 * len(exact) * sum(exact.shape[1:3])  # else factors would fit anything
        and (_sqnr(exact, stored) or math.inf) < _FAR_DB
        and (_sqnr(_rescaled(exact, stored), stored) or math.inf) > _NEAR_DB
        for exact, stored in pairs
    )
    return count if count >= max(2, len(matches) / 4) else 0


def _rescaled(exact: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """`exact`, with the factor on each output and on each input that brings it nearest."""
    taps = tuple(range(3, exact.ndim))
    for across in (1, 2) * 4:
        parts = (exact * stored, exact * exact)
        shared, own = (part.sum((across, *taps), keepdims=True) for part in parts)
        exact = exact * (shared / (own + 1e-30))
    return exact


def _sqnr(exact: np.ndarray, stored: np.ndarray) -> float | None:
    parts = (exact, exact - stored)
    return _decibels(*(float(np.square(part).sum(dtype=np.float64)) for part in parts))


def _activation(tensor: RoundedTensor, rounding: RoundingTally) -> ActivationRow:
    reaches = np.maximum(-rounding.low, rounding.high)
    reaches = reaches[reaches > 0]
    return ActivationRow(
        tensor=tensor.name,
        sqnr_db=_decibels(rounding.signal, rounding.noise),
        clipped=100 * rounding.clipped / rounding.values,
        range=tensor.encoding.range,
        observed=(float(rounding.low.min()), float(rounding.high.max())),
        channel_spread=float(reaches.max() / np.median(reaches)) if len(reaches) > 1 else None,
        histogram_range=tensor.bin_edges,
        histogram=rounding.counts.tolist(),
    )


def _decibels(signal: float, noise: float) -> float | None:
    """None where nothing was lost, or nothing was there to lose."""
    return 10 * math.log10(signal / noise) if 0 < signal < math.inf > noise > 0 else None
