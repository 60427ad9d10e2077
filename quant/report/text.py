"""The report as a few lines for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ...datasets.preprocessing import OPEN_SIZE_STEP
from ..feeding import Choice
from ..scheme import FloatOp
from .scores import Accuracy, Fidelity

if TYPE_CHECKING:
    from .record import ModelFile, Report, Scoring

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
    latency = report.latency
    speed = (
        f"FP32 {latency.float_ms:.2f} ms, INT8 {latency.int8_ms:.2f} ms, "
        f"{latency.float_ms / latency.int8_ms:.2f} times as fast, "
        f"on {counted(latency.threads, 'thread')}"
    )
    return table(
        [
            ("Float model", [_file(report.float_model)]),
            ("INT8 model", _int8_files(report)),
            ("Preprocessing", preprocessing_lines(report.preprocessing)),
            ("Calibration", _calibration(report)),
            ("Left in float", float_op_lines(report.float_ops)),
            ("Latency", [speed]),
            ("Scored on", _scoring(report.scoring)),
            ("Fidelity", map(fidelity_line, report.outputs)),
            ("Top-1", _accuracy(report.accuracy)),
        ]
    )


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
        f"mean {_numbers(chosen.mean)}, std {_numbers(chosen.std)} ({why['normalisation']})",
        f"{chosen.resize} ({why['resize']}) to {size}",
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def printable(line: str) -> str:
    """Names come from files, and must not move the cursor or start a line of their own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _numbers(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in (values if len(set(values)) > 1 else values[:1]))


def _file(file: "ModelFile") -> str:
    return f"{file.path or 'in memory'}, {byte_size(file.bytes)}"


def _int8_files(report: "Report") -> Iterator[str]:
    for index, file in enumerate(report.int8_models):
        scored = ", scored below" if index == 0 and len(report.int8_models) > 1 else ""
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
    for title, kept in (("steps kept", True), ("tried, not kept", False)):
        if names := [step.name for step in report.steps if step.kept == kept]:
            yield f"{title}: {', '.join(names)}"


def _scoring(scoring: "Scoring") -> Iterator[str]:
    samples = f"{counted(scoring.samples, 'sample')} of {scoring.source}"
    reused = scoring.also_calibrated_on
    yield {
        "eval": samples + (f", {reused:,} of them also calibrated on" if reused else ""),
        "beyond limit": f"{samples} that were beyond the limit, so not calibrated on",
        "held back": f"the {samples} that were held back from the fit",
        "nothing": "nothing: every sample went into the fit. Pass --eval, or more samples",
    }[scoring.on]
    if scoring.labels and scoring.samples:
        yield f"labels: {scoring.labels}"


def fidelity_line(output: Fidelity) -> str:
    figures = [
        form.format(value)
        for form, value in (
            ("agreement {:.2f}%", output.agreement),
            ("KL {:.3g}", output.kl),
            ("SQNR {:.1f} dB", output.sqnr_db),
        )
        if value is not None
    ]
    return f"{output.name}: {', '.join(figures) or 'nothing to compare'}"


def _accuracy(accuracy: Accuracy | None) -> Iterator[str]:
    if accuracy is not None:
        low, high = accuracy.drop_ci95
        yield f"FP32 {accuracy.float_top1:.2f}%, INT8 {accuracy.int8_top1:.2f}%"
        yield f"drop {accuracy.drop:.2f} points (paired 95% interval {low:.2f} to {high:.2f})"
