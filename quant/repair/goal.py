"""What a budget counts, for each kind of model."""

from collections.abc import Iterator

from ..report.comparison import Comparison
from ..report.scores import Fidelity
from ..report.tasks.score import Drop

_ONE_ANSWER = 0.9  # with this share of samples in one class, the output may not be class scores


def drop_of(comparison: Comparison) -> Drop:
    """The user's metric, else top-1 or the task's points, else the worst output's loss."""
    if comparison.metric and (metric := comparison.metric.result):
        return Drop(metric.drop, f"loss of {metric.name}")
    if accuracy := comparison.accuracy.result():
        return Drop(accuracy.drop, "points of top-1", 100 / accuracy.labelled)
    if drop := comparison.task_drop():
        return drop
    outputs, each = comparison.judged(), 100 / max(comparison.samples, 1)
    if comparison.classes:
        drops = [_of_output(output, each) for output in outputs[:1]]
    else:  # values that sum to 1 are not answers: much can change while the largest stays
        drops = [_error(y) if _is_shares(y) else _of_output(y, each) for y in outputs]
    if comparison.unlike_shapes:
        drops.append(Drop(each * comparison.unlike_shapes, "percent of outputs resized", each))
    return max(drops, key=lambda drop: drop.points, default=Drop(0, "nothing"))


def blind_spots(comparison: Comparison, max_drop: float) -> Iterator[str]:
    """Warnings of what a budget on a classifier's answers, or in a task's points, does not see."""
    if comparison.metric:
        return
    samples, step = comparison.samples, drop_of(comparison).step
    if comparison.task_tally and (drop := comparison.task_drop()):
        others = comparison.judged(comparison.task_tally.covers)
        yield from _unbounded(others, drop.measure, max_drop, step)
    elif comparison.task_tally and not comparison.task_tally.keeps_order:
        remedy = "--task detect" if comparison.task_tally.drop() else "samples that show objects"
        yield (
            "--max-drop compared the detections row by row, so a change in their order counted "
            f"as a loss. To bound mAP, pass {remedy}."
        )
    if not comparison.classes:
        return
    yield from _unbounded(comparison.fidelity()[1:], "the class scores", max_drop, step)
    is_constant = comparison.answers.commonest_share > _ONE_ANSWER
    if not comparison.accuracy.result() and (is_constant or not comparison.objective.is_sure):
        why = "nearly every sample gets the same" if is_constant else "the task is only a guess"
        yield (
            f"--max-drop counted changed answers, but {why}. If the output is not class scores, "
            "its loss is not bounded: pass --task regress."
        )
    if step > max_drop > 0:
        yield (
            f"one answer in {samples} is {step:.3g} points, more than --max-drop allows, so the "
            "budget was checked only roughly. Pass more samples with --eval."
        )


def _unbounded(
    outputs: list[Fidelity], counted: str, max_drop: float, step: float
) -> Iterator[str]:
    for output in outputs:
        if (drop := _of_output(output, step)).points > max_drop:
            yield (
                f"--max-drop counts only {counted}, and '{output.name}' is off by "
                f"{drop.points:.3g} ({drop.measure}). Bound it with `quantize(metric=...)`, or use "
                "--keep-float."
            )


def _of_output(output: Fidelity, each: float) -> Drop:
    if output.iou is not None:
        return Drop(100 - output.iou, "points of IoU with the float model")
    if output.agreement is not None:
        return Drop(100 - output.agreement, "percent of answers changed", each)
    return _error(output)


def _is_shares(output: Fidelity) -> bool:
    return output.kind == "probabilities" and output.iou is None


def _error(output: Fidelity) -> Drop:
    error = 0 if output.sqnr_db is None else 10 ** (-output.sqnr_db / 20)
    return Drop(100 * error, "percent of relative RMS error")
