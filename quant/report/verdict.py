"""The report's first sentences."""

import glob
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .scores import LIMIT_DB, Fidelity
from .tasks.classification import Accuracy, paired_interval
from .tasks.score import RUINED_PERCENT, RUINED_POINTS
from .words import counted, listed

if TYPE_CHECKING:
    from .record import Budget, Report

_CLOSE_PERCENT, _CLOSE_DB = 95, 20
# Beyond any of these a model is ruined. A MobileNetV3-Small at a KL of 0.61 loses 14 points.
_RUINED_KL, _RUINED_CHANGES, _RUINED_DB = 0.3, 15, 10
_FEW_SAMPLES = 20
_SWAMPED_DB = -20
_CAUSES_IN_THE_DATA = ("preprocessing", "calibration")


def verdict(report: "Report") -> Iterator[str]:
    if evidence := ruin(report):
        yield f"The INT8 model is ruined: {evidence}. {next_step(report)}"
    if report.budget:
        if (ratio := report.latency.int8_ms / report.latency.float_ms) > 1:
            yield f"This model is slower than float here: it takes {ratio:.2f} times as long."
        yield _of_budget(report.budget)
    if metric := report.metric:
        scores = f"{metric.float_score:.4g} in float and {metric.int8_score:.4g} in INT8"
        yield f"The metric {metric.name} is {scores}."
    if report.accuracy:
        yield _of_accuracy(report.accuracy)
    elif report.changed is not None:
        samples = report.scoring.samples
        yield f"INT8 changes {report.changed:,} of {counted(samples, 'answer')}."
        if not report.task_is_sure:
            scores = report.outputs[0]
            ratio = f", an SQNR of {scores.sqnr_db:.1f} dB" if scores.sqnr_db is not None else ""
            yield f"'{scores.name}' may not be class scores. It {_off_by(scores)}{ratio}."
    elif report.scoring.samples:
        yield from _of_task(report)
    else:
        yield "The loss was not measured."
    if 0 < report.scoring.samples < _FEW_SAMPLES:
        yield _of_few_samples(report)


def _of_task(report: "Report") -> Iterator[str]:
    """The task's own score, and the worst output that it does not stand for."""
    for score in report.task_scores:
        yield from score.verdict()
    if worst := min(report.judged, key=_closeness, default=None):
        if report.regression and worst.name == report.regression.output and worst.iou is None:
            yield f"It {_off_by(worst)}." if worst.sqnr_db is not None else "It is zero throughout."
        elif not any(score.covers for score in report.task_scores) or not _is_close(worst):
            yield _of_outputs(worst, len(report.judged) > 1)


def _of_few_samples(report: "Report") -> str:
    samples = report.scoring.samples
    doubt = next(filter(None, (score.doubt() for score in report.task_scores)), None)
    if report.accuracy:
        doubt = "the drop may be anywhere from {:.0f} to {:.0f} points"
        doubt = doubt.format(*report.accuracy.drop_ci95)
    elif report.changed is not None:
        doubt = f"up to {paired_interval(report.changed, 0, samples)[1]:.0f}% of answers may change"
    flag = "--eval" if report.calibration else "--data"
    return (
        f"From only {counted(samples, 'sample')} this says little: "
        f"{doubt or 'others may fare worse'}. Pass a few hundred with {flag}."
    )


def ruin(report: "Report") -> str | None:
    """The figure that shows the model to be of no use, if there is one."""
    if report.metric and report.budget and report.budget.met:
        return None  # the user's own measure has the last word
    outputs = report.judged
    if report.changed is not None:
        if evidence := _ruined_answers(report, report.changed):
            return evidence
        outputs = outputs[1:] if report.task_is_sure else outputs
    if evidence := next(filter(None, (score.ruin() for score in report.task_scores)), None):
        return evidence
    for output in sorted(outputs, key=_closeness):
        # An error is large beside an output of zeros, or an empty mask, however small it is.
        if -LIMIT_DB < _closeness(output) < _RUINED_DB and output.kind != "mask":
            return f"'{output.name}' {_off_by(output)}"
        if (share := _share(output)) is not None and share < RUINED_PERCENT:
            figure = "agreement" if output.iou is None else "IoU"
            return f"'{output.name}' has an {figure} of {share:.0f}% with the float model's"
    return None


def _ruined_answers(report: "Report", changed: int) -> str | None:
    """Labels decide where there are enough of them. KL varies least on a few samples."""
    if accuracy := report.accuracy:
        if accuracy.distinguishable and accuracy.drop > RUINED_POINTS:
            return f"it loses {accuracy.drop:.1f} points of top-1"
        if accuracy.drop_ci95[1] < RUINED_POINTS:
            return None
    if (kl := report.outputs[0].kl or 0) > _RUINED_KL:
        return f"its class scores are far from the float model's (KL {kl:.2f})"
    samples = report.scoring.samples
    if not accuracy and paired_interval(changed, 0, samples)[0] > _RUINED_CHANGES:
        return f"it changes {changed / samples:.0%} of the answers"
    return None


def _remedy(report: "Report") -> str:
    if report.calibration is None:
        return "Quantize the float model with `eightfold quantize`, adding --max-drop 1 if needed."
    options = ["the default effort"] if report.calibration.effort == "fast" else []
    options += [flag for flag in report.remedies if flag != "--keep-float"]
    if "--keep-float" in report.remedies and report.layers and report.layers[0].error_share:
        options.append(f"--keep-float {shlex.quote(glob.escape(report.layers[0].name))}")
    warned = (check.name for check in report.checks if check.status == "warning")
    cause = next((name for name in warned if name.startswith(_CAUSES_IN_THE_DATA)), None)
    lead = f"See the warning on the {cause}, and then try" if cause else "Try"
    return f"{lead} {', or '.join(options[:2]) or 'more images like those in use'}."


def next_step(report: "Report") -> str | None:
    """Advice for a ruined model, a missed budget or, if there is no budget, a large loss."""
    if report.ruined:
        return _remedy(report)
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
    return "--max-drop gives the worst parts 16 bits, or returns them to float."


def _is_large_loss(report: "Report") -> bool:
    if report.accuracy:
        return report.accuracy.distinguishable and report.accuracy.drop > 0
    is_in_doubt = report.changed is not None and not report.task_is_sure
    if is_in_doubt and _closeness(report.outputs[0]) < _CLOSE_DB:
        return True
    is_task_s_large = any(score.is_large_loss for score in report.task_scores)
    return is_task_s_large or not all(map(_is_close, report.judged))


def _is_close(output: Fidelity) -> bool:
    share = _share(output)
    return _closeness(output) >= _CLOSE_DB if share is None else share >= _CLOSE_PERCENT


def _share(output: Fidelity) -> float | None:
    return output.agreement if output.iou is None else output.iou


def _of_budget(budget: "Budget") -> str:
    kinds = (budget.wide_tensors, "at 16 bits"), (budget.float_nodes, "in float")
    kept = ", and ".join(f"{listed(names)} {how}" for names, how in kinds if names)
    kept = kept and f", with {kept}"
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
        values = "" if worst.sqnr_db is None else f" It {_off_by(worst)}."
        return f"{name} agrees with the float model's on {worst.agreement:.2f}% of answers.{values}"
    if worst.sqnr_db is None:
        return f"{name} had nothing to compare."
    return f"{name} {_off_by(worst)}."


def _off_by(output: Fidelity) -> str:
    if _closeness(output) <= -LIMIT_DB:
        return "is zero in float on these samples, and not in INT8"
    if _closeness(output) < _SWAMPED_DB:
        return "is off by over 10 times its size (RMS)"
    return f"is off by {10 ** (-_closeness(output) / 20):.2%} of its size (RMS)"
