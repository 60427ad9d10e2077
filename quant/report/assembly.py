"""Puts together the part of a report that `quantize` and `eval` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ...datasets import Sample
from ...runtime.timing import time_layers
from ..inputs.models import ModelFile
from ..inputs.preprocessing import Choice
from ..passes import simplify
from ..scheme.partition import FloatOp
from . import checks
from .causes import Check, check_preprocessing, check_saturation
from .comparison import Comparison
from .layers import attribute_error, layer_table
from .record import Report, Scoring
from .sides import FloatSide, Int8Side
from .timing import measure_latency
from .widths import wide_activations

_PROFILE_SECONDS = 0.1


@dataclass(frozen=True)
class Compared:
    """The two models, and what is known of them before they are compared."""

    floats: FloatSide
    int8: Int8Side
    float_file: ModelFile
    int8_files: Sequence[ModelFile]
    float_ops: Sequence[FloatOp]
    preprocessing: Choice | None
    class_names: Mapping[int, str]
    simplified: ir.Model | None = None  # the float model, if that was done already
    dead_channels: Mapping[str, tuple[int, int]] = field(default_factory=dict)


def assemble(
    subject: Compared,
    scoring: Scoring,
    comparison: Comparison,
    *,
    fed: tuple[Sequence[Sample], Choice | None],
    calibration_checks: Sequence[Check],
    explain: bool,
) -> Report:
    """`fed` are the samples whose preprocessing is to be checked, and how they were made.

    Without `explain`, the layers are not examined.
    """
    floats, int8, outputs = subject.floats, subject.int8, comparison.fidelity()
    probes, threads = comparison.probes.samples or fed[0], floats.threads
    latency = measure_latency(floats, int8, probes[0].inputs)
    floats.make_room(probes[0])
    task, is_sure = comparison.objective.task, comparison.objective.is_sure
    found, times, layers = None, [], []
    if explain:
        feed = int8.feed(probes[0].inputs)
        times = time_layers(int8.native_session, feed, _PROFILE_SECONDS).layers
        simplified = subject.simplified or simplify(floats.model)
        found = attribute_error(simplified, int8.model, probes, threads, task if is_sure else None)
        layers = layer_table(found, times, subject.dead_channels)
    judged = comparison.judged()
    sqnr_db = min((o.sqnr_db for o in judged if o.sqnr_db is not None), default=None)
    made = [
        check_preprocessing(floats.model, *fed, threads),
        *([checks.check_labels(comparison)] if comparison.classes else []),
        *calibration_checks,
        *checks.check_layers(found, layers, sqnr_db),
        checks.check_dead_channels(subject.dead_channels, layers),
        checks.check_float_ops(subject.float_ops, times),
        checks.check_speed(latency),
        check_saturation(int8.model),
    ]
    scores = comparison.task_tally.results(subject.class_names) if comparison.task_tally else []
    covered = [name for score in scores for name in score.covers]
    raised = [f"{check.finding} {check.next_step}" for check in made if check.status == "warning"]
    guessed = subject.preprocessing.warnings if subject.preprocessing else ()
    return Report(
        float_model=subject.float_file,
        int8_models=subject.int8_files,
        preprocessing=subject.preprocessing,
        scoring=scoring,
        accuracy=comparison.accuracy.result(),
        outputs=outputs,
        latency=latency,
        float_ops=subject.float_ops,
        warnings=[*guessed, *raised, *comparison.warnings()],
        layers=layers,
        checks=made,
        metric=comparison.metric and comparison.metric.result,
        class_names=subject.class_names,
        classes=comparison.answers.worst_classes(subject.class_names),
        changed=comparison.answers.changed if comparison.classes and comparison.samples else None,
        changes=comparison.answers.changes,
        dense=comparison.dense.views,
        task=task,
        task_is_sure=is_sure,
        task_scores=scores,
        judged=comparison.judged(covered if is_sure else ()),
        wide_activations=wide_activations(int8.model),
    )
