"""What a budget counts, for each kind of model."""

from dataclasses import dataclass

from ..report.comparison import Comparison
from ..report.scores import Fidelity


@dataclass(frozen=True)
class Drop:
    """`measure` names the unit of `points`. `step` is the least by which they can change."""

    points: float
    measure: str
    step: float = 0


def drop_of(comparison: Comparison) -> Drop:
    """The user's metric, else top-1, else the loss of the worst output or branch."""
    if comparison.metric and (metric := comparison.metric.result):
        return Drop(metric.drop, f"loss of {metric.name}")
    if accuracy := comparison.accuracy.result():
        return Drop(accuracy.drop, "points of top-1", 100 / accuracy.labelled)
    outputs, each = comparison.fidelity(), 100 / max(comparison.samples, 1)
    drops = [_of_output(output, each) for output in outputs[: 1 if comparison.classes else None]]
    if comparison.unlike_shapes:
        drops.append(Drop(each * comparison.unlike_shapes, "percent of outputs resized", each))
    return max(drops, key=lambda drop: drop.points, default=Drop(0, "nothing"))


def _of_output(output: Fidelity, each: float) -> Drop:
    if output.iou is not None:
        return Drop(100 - output.iou, "points of IoU with the float model")
    if output.agreement is not None:
        return Drop(100 - output.agreement, "percent of answers changed", each)
    error = 0 if output.sqnr_db is None else 10 ** (-output.sqnr_db / 20)
    return Drop(100 * error, "percent of relative RMS error")
