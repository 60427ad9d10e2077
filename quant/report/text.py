"""The report as a few lines for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ...datasets.preprocessing import OPEN_SIZE_STEP
from ..inputs.models import ModelFile
from ..inputs.preprocessing import Choice
from ..scheme.partition import FloatOp
from .runtimes import runtime_lines, trade_lines
from .scores import Fidelity
from .tasks.classification import Accuracy
from .timing import Latency
from .verdict import next_step, verdict
from .words import byte_size, counted, listed, per_channel, printable

if TYPE_CHECKING:
    from .record import Budget, Report, Scoring

_NAMES_SHOWN = 3
_WARNINGS_SHOWN = 30


def table(rows: Iterable[tuple[str, Iterable[str]]]) -> str:
    """Each title beside its first line. A title with no lines is left out."""
    return "\n".join(
        f"{'' if index else title:<15}{printable(line)}"
        for title, lines in rows
        for index, line in enumerate(lines)
    )


def summary(report: "Report") -> str:
    rows = [
        ("Verdict", verdict(report)),
        ("Next step", [] if report.ruined else filter(None, [next_step(report)])),
        *_accuracy_rows(report.accuracy),
        *_task_rows(report),
        ("Fidelity", map(fidelity_line, report.outputs)),
        ("Scored on", scoring_lines(report.scoring)),
        ("Budget", budget_lines(report.budget)),
        ("Latency", [_latency(report.latency)]),
        ("Own runtime", [line for result in report.runtimes for line in runtime_lines(result)]),
        ("Trade-offs", trade_lines(report.runtimes, report.steps)),
        *set_up_rows(report),
        ("Worst layers", _worst_layers(report)),
        ("Not checked", _not_checked(report)),
    ]
    return table(rows)


def set_up_rows(report: "Report") -> list[tuple[str, list[str]]]:
    return [
        ("Float model", [_file(report.float_model)]),
        ("INT8 model", list(_int8_files(report))),
        ("Task", _task(report)),
        ("Preprocessing", preprocessing_lines(report.preprocessing)),
        ("Calibration", list(_calibration(report))),
        ("Left in float", float_op_lines(report.float_ops)),
        ("16 bits", wide_lines(report.wide_activations)),
    ]


def _task_rows(report: "Report") -> Iterator[tuple[str, list[str]]]:
    for score in report.task_scores:
        for figure in score.figures():
            yield figure.title, [f"{figure.value} ({figure.note})"]


def _task(report: "Report") -> list[str]:
    doubt = "" if report.task_is_sure else " (a guess; --task sets it)"
    return [report.task + doubt] if report.task else []


def wide_lines(names: Sequence[str]) -> list[str]:
    return [f"{counted(len(names), 'activation')}: {listed(names)}"] if names else []


def _latency(latency: Latency) -> str:
    return (
        f"FP32 {latency.float_ms:.2f} ms, INT8 {latency.int8_ms:.2f} ms on eightfold's kernels, "
        f"{latency.float_ms / latency.int8_ms:.2f} times as fast, "
        f"on {counted(latency.threads, 'thread')}"
    )


def budget_lines(budget: "Budget | None") -> Iterator[str]:
    if budget is None:
        return
    unseen = f"{budget.unseen_drop:.3g} on {counted(budget.unseen_samples, 'sample')}"
    yield f"at most {budget.max_drop:g} ({budget.measure})"
    if budget.searched_drop is None:
        yield f"{unseen}, with no need to search"
        return
    searched, trials = counted(budget.searched_samples, "sample"), counted(budget.trials, "model")
    yield f"{budget.searched_drop:.3g} on {searched} searched, trying {trials}"
    yield f"{unseen} that the search did not see, trying {budget.confirmations}"


def _worst_layers(report: "Report") -> Iterator[str]:
    for layer in report.layers[:_NAMES_SHOWN]:
        if layer.error_share:
            part = "weights" if 2 * (layer.weight_share or 0) > layer.error_share else "activations"
            yield f"{layer.error_share:4.1f}% of the error: {layer.name}, mostly its {part}"


def _not_checked(report: "Report") -> Iterator[str]:
    if names := [check.name for check in report.checks if check.status == "not checked"]:
        yield f"{', '.join(names)} (the file of --report says why)"


def preprocessing_lines(choice: Choice | None) -> list[str]:
    if choice is None:
        return ["none: arrays are used as they are"]
    chosen, why = choice.preprocessing, choice.why
    height, width = chosen.input.size_of("H"), chosen.input.size_of("W")
    size = f"{height or '?'}x{width or '?'}" if height or width else "each image's own size"
    size += "" if height and width else f", to a multiple of {OPEN_SIZE_STEP}"
    size += "" if why["size"] == "the model's" else f" ({why['size']})"
    order = "grey" if len(chosen.mean) == 1 else "BGR" if chosen.bgr else "RGB"
    return [
        f"mean {per_channel(chosen.mean)}, std {per_channel(chosen.std)} ({why['normalisation']})",
        ", ".join([f"{chosen.resize} ({why['resize']}) to {size}", *chosen.unusual_resizing]),
        f"{order} ({why['channels']})",
    ]


def float_op_lines(float_ops: Sequence[FloatOp]) -> list[str]:
    """A line per reason. A few operators are named, and more are counted by type."""
    lines = []
    for reason in dict.fromkeys(op.reason for op in float_ops):
        ops = [op for op in float_ops if op.reason == reason]
        parts = [f"{op.op_type} '{op.name}'" for op in ops]
        if len(ops) > _NAMES_SHOWN:
            parts = [f"{n} {kind}" for kind, n in Counter(op.op_type for op in ops).most_common()]
        lines.append(f"{', '.join(parts)} ({reason})")
    return lines or ["nothing"]


def warning_lines(warnings: Sequence[str]) -> Iterator[str]:
    yield from (f"warning: {printable(text)}" for text in warnings[:_WARNINGS_SHOWN])
    if len(warnings) > _WARNINGS_SHOWN:
        yield f"warning: and {len(warnings) - _WARNINGS_SHOWN:,} more"


def _file(file: ModelFile) -> str:
    return f"{file.path or 'in memory'}, {byte_size(file.bytes)}"


def _int8_files(report: "Report") -> Iterator[str]:
    for index, file in enumerate(report.int8_models):
        scored = ", the one scored" if index == 0 and len(report.int8_models) > 1 else ""
        share = file.bytes / max(report.float_model.bytes, 1)
        is_source_code = (file.path or "").lower().endswith(".c")
        size = " of source" if is_source_code else f", {share:.2f} of the float size"
        yield f"{_file(file)}{size}{scored}"
        yield from (f"  {note}" for note in file.notes)


def _calibration(report: "Report") -> Iterator[str]:
    calibration = report.calibration
    if calibration is None:
        return
    yield (
        f"{counted(calibration.samples, 'sample')} of {calibration.source}, "
        f"{calibration.held_back or 'none'} held back, at {calibration.effort} effort"
    )
    if calibration.reused_statistics:
        yield "statistics read from --stats, with no float pass"
    for title, kept in (("steps kept", True), ("tried, not kept", False)):
        if names := [step.name for step in report.steps if step.kept == kept]:
            yield f"{title}: {', '.join(names)}"


def scoring_lines(scoring: "Scoring") -> Iterator[str]:
    samples = f"{counted(scoring.samples, 'sample')} of {scoring.source}"
    reused = scoring.also_calibrated_on
    overlap = f"{reused:,} of them also calibrated on" if reused else "none of them calibrated on"
    overlap = "which may or may not have been calibrated on" if reused is None else overlap
    yield {
        "eval": f"{samples}, {overlap}",
        "beyond limit": f"{samples} beyond the limit, {overlap}",
        "held back": f"the {samples} that were held back from the fit",
        "nothing": "nothing: every sample went into the fit. Pass --eval, or more samples",
    }[scoring.on]
    if scoring.labels and scoring.samples:
        yield f"labels: {scoring.labels}"


def fidelity_line(output: Fidelity) -> str:
    forms = ("agreement {:.2f}%", "IoU {:.2f}%", "KL {:.3g}", "SQNR {:.1f} dB")
    values = (output.agreement, output.iou, output.kl, output.sqnr_db)
    figures = [form.format(x) for form, x in zip(forms, values, strict=True) if x is not None]
    return f"{output.name}: {', '.join(figures) or 'nothing to compare'}"


def _accuracy_rows(accuracy: Accuracy | None) -> Iterator[tuple[str, list[str]]]:
    if accuracy is None:
        return
    low, high = accuracy.drop_ci95
    drop = f"drop {accuracy.drop:.2f} points (paired 95% interval {low:.2f} to {high:.2f})"
    yield "Top-1", [f"FP32 {accuracy.float_top1:.2f}%, INT8 {accuracy.int8_top1:.2f}%", drop]
    if accuracy.float_top5 is not None:
        yield "Top-5", [f"FP32 {accuracy.float_top5:.2f}%, INT8 {accuracy.int8_top5:.2f}%"]
