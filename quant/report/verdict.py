"""The report's first sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .accuracy import Accuracy
from .scores import Fidelity
from .words import counted, listed

if TYPE_CHECKING:
    from .record import Budget, Report

_CLOSE_PERCENT, _CLOSE_DB = 95, 20


def verdict(report: "Report") -> Iterator[str]:
    if report.budget:
        yield _of_budget(report.budget)
    if metric := report.metric:
        scores = f"{metric.float_score:.4g} in float and {metric.int8_score:.4g} in INT8"
        yield f"The metric {metric.name} is {scores}."
    if report.accuracy:
        yield _of_accuracy(report.accuracy)
    elif report.changed is not None:
        samples = report.scoring.samples
        yield f"INT8 changes {report.changed:,} of {counted(samples, 'answer')}."
    elif report.scoring.samples:
        yield _of_outputs(min(report.outputs, key=_closeness), len(report.outputs) > 1)
    else:
        yield "The loss was not measured."


def next_step(report: "Report") -> str | None:
    """Advice for a missed budget or, if there is no budget, for a large loss."""
    if report.budget and not report.budget.met:
        return "Allow more, or calibrate on more images like those in use."
    if report.budget or not _is_large_loss(report):
        return None
    if any(check.status == "warning" and check.name != "saturation" for check in report.checks):
        return "Start with the warnings."
    if report.calibration is None:
        return "Quantize the float model with `eightfold quantize`, adding --max-drop if needed."
    if report.calibration.effort == "fast":
        return "Use the default effort, which comes closer to float."
    return "--max-drop returns the worst layers to float."


def _is_large_loss(report: "Report") -> bool:
    if report.accuracy:
        return report.accuracy.distinguishable and report.accuracy.drop > 0
    return any(
        share < _CLOSE_PERCENT
        if (share := output.agreement if output.iou is None else output.iou) is not None
        else _closeness(output) < _CLOSE_DB
        for output in report.outputs
    )


def _of_budget(budget: "Budget") -> str:
    kept = f", with {listed(budget.float_nodes)} in float" if budget.float_nodes else ""
    if budget.met:
        return f"The budget of {budget.max_drop:g} is met{kept}."
    return (
        f"The budget of {budget.max_drop:g} is missed by {budget.drop - budget.max_drop:.3g} "
        f"({budget.measure}). This is the best model found{kept}."
    )


def _of_accuracy(accuracy: Accuracy) -> str:
    change = f"{'gains' if accuracy.drop < 0 else 'loses'} {abs(accuracy.drop):.2f} points of top-1"
    if accuracy.distinguishable:
        return f"INT8 {change}, which is distinguishable from zero."
    if not accuracy.drop:
        return f"INT8 loses no top-1; a drop of up to {accuracy.drop_ci95[1]:.2f} is not ruled out."
    return f"INT8 {change}, which is not distinguishable from zero."


def _closeness(output: Fidelity) -> float:
    """The SQNR. Integer outputs have none and get infinity, so any other output ranks as worse."""
    return float("inf") if output.sqnr_db is None else output.sqnr_db


def _of_outputs(worst: Fidelity, has_others: bool) -> str:
    name = f"The worst output, '{worst.name}'," if has_others else f"Output '{worst.name}'"
    if worst.iou is not None:
        return f"{name} has an IoU of {worst.iou:.2f}% with the float model's."
    if worst.agreement is not None:
        return f"{name} agrees with the float model's on {worst.agreement:.2f}% of answers."
    if worst.sqnr_db is None:
        return f"{name} had nothing to compare."
    return f"{name} is off by {10 ** (-worst.sqnr_db / 20):.2%} of its size (RMS)."
