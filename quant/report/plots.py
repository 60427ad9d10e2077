"""Where the marks of the page's plots go. Places are percent of a plot's width or height."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .layers import ActivationRow, LayerRow
from .tasks.classification import Accuracy


class Interval(NamedTuple):
    zero: float
    low: float
    drop: float
    high: float


class Bar(NamedTuple):
    left: float
    width: float
    weights: float
    activations: float
    layer: LayerRow


def interval(accuracy: Accuracy) -> Interval:
    low, high = accuracy.drop_ci95
    start, span = min(low, 0), max(high, 0) - min(low, 0)
    return Interval(*(5 + 90 * (x - start) / span for x in (0, low, accuracy.drop, high)))


def share_bars(layers: Sequence[LayerRow]) -> list[Bar]:
    """In the model's order, the largest share being the full height."""
    top, step = max(layer.error_share or 0 for layer in layers) or 1, 100 / len(layers)
    return [
        Bar(
            left=step * (layer.position + 0.1),
            width=step * 0.8,
            weights=100 * (layer.weight_share or 0) / top,
            activations=100 * (layer.activation_share or 0) / top,
            layer=layer,
        )
        for layer in layers
    ]


def histogram_outline(activation: ActivationRow) -> str:
    """An SVG path. Heights are logarithmic, since the rare values are the ones that clip."""
    counts = activation.histogram
    top, step = math.log1p(max(counts)) or 1, 100 / len(counts)
    steps = (f"V{100 - 95 * math.log1p(count) / top:.0f}h{step:g}" for count in counts)
    return f"M0 100{''.join(steps)}V100Z"


def range_span(activation: ActivationRow) -> tuple[float, float]:
    """The left edge and the width of the encoding's range on its histogram."""
    (start, end), (low, high) = activation.histogram_range, activation.range
    return 100 * (low - start) / (end - start), 100 * (high - low) / (end - start)
