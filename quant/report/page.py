"""The report as one HTML file that needs nothing else."""

from pathlib import PurePath
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import plots, text, words
from .runtimes import runtime_lines
from .tasks.score import PairedScore
from .verdict import next_step, verdict

if TYPE_CHECKING:
    from .record import Report

_STATUS_ORDER = ("warning", "not checked", "passed")
_WARNINGS_SHOWN = 100


def page(report: "Report") -> str:
    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: words.printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        figure=_figure,
        size=words.byte_size,
        counted=words.counted,
        file_name=lambda path: PurePath(path).name if path else "the model",
        class_name=lambda index: report.class_names.get(index, f"class {index}"),
        sentence=lambda line: line[:1].upper() + line[1:],
    )
    checks = sorted(report.checks, key=lambda check: _STATUS_ORDER.index(check.status))
    explained = {f"{check.finding} {check.next_step}" for check in checks}
    others = [warning for warning in report.warnings if warning not in explained]
    return environment.get_template("report.html").render(
        report=report,
        verdict=list(verdict(report)),
        next_step=None if report.ruined else next_step(report),
        tone=_tone(report),
        checks=checks,
        warnings=others[:_WARNINGS_SHOWN],
        more_warnings=max(len(others) - _WARNINGS_SHOWN, 0),
        scoring=list(text.scoring_lines(report.scoring)),
        budget=list(text.budget_lines(report.budget)),
        runtimes=[(result, list(runtime_lines(result))) for result in report.runtimes],
        set_up=text.set_up_rows(report),
        paired=_paired(report),
        plots=plots,
    )


def _paired(report: "Report") -> PairedScore | None:
    return report.detection or report.segmentation


def _tone(report: "Report") -> str:
    """The verdict's colour. Without a budget, only ruin or a significant drop is bad."""
    if report.ruined:
        return "bad"
    if report.budget:
        is_faster = report.latency.int8_ms <= report.latency.float_ms
        return "bad" if not report.budget.met else "good" if is_faster else "plain"
    paired = _paired(report)
    accuracy = paired if paired and paired.labels_fit else report.accuracy
    if accuracy and accuracy.distinguishable and (accuracy.drop or 0) > 0:
        return "bad"
    is_warned = any(check.status == "warning" for check in report.checks)
    return "good" if accuracy and not is_warned else "plain"


def _figure(value: float | None, form: str, unit: str = "") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{form}}{unit}"
