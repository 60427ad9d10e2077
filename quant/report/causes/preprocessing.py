"""Looks for a mean or scale other than the one that the model was trained with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ....datasets import DataError, Sample
from ....datasets.inputs import InputSpec
from ....runtime import ModelError
from ...inputs.preprocessing import Choice, DataOptions, choose_preprocessing
from .batch_norm import judge_by_batch_norm
from .check import Check
from .diagnosis import Diagnosis
from .layers import opening_of
from .responses import judge_by_responses
from .sampling import channel_rows
from .scalings import Scaling, apparent_scaling, conventions
from .subject import Subject

_NAME = "preprocessing"
_LEAST_CONTRAST = 2  # in pixel values
_SAMPLES = 8


def check_preprocessing(
    float_model: ir.Model, samples: Sequence[Sample], choice: Choice | None, threads: int
) -> Check:
    """`float_model` is as it was loaded. `choice` is None for arrays that came preprocessed."""
    subject = _subject(float_model, samples, choice, threads) if samples else None
    if subject is None:
        return Check(_NAME, "not checked", "There is no floating-point input data to examine.")
    try:
        with np.errstate(all="ignore"):
            verdict = _judge(subject)
    except (ModelError, np.linalg.LinAlgError) as error:  # the second for values not finite
        reason = str(error).splitlines()[0]
        return Check(_NAME, "not checked", f"The model could not be examined: {reason}")
    finding = verdict.finding
    if subject.scaling and choice is None:
        finding = f"The arrays look like {subject.scaling.words}. {finding}"
    if subject.scaling and verdict.status != "warning":
        colour = len(subject.scaling.mean) == 3
        finding += f" {'Channel order and resizing are' if colour else 'Resizing is'} not checked."
    return Check(_NAME, verdict.status, finding, _next_step(verdict, by_flags=choice is not None))


def _subject(
    model: ir.Model, samples: Sequence[Sample], choice: Choice | None, threads: int
) -> Subject | None:
    """Examines the first input that can hold images, or failing that the first of floats."""
    specs = [InputSpec(name, x.shape, x.dtype) for name, x in samples[0].inputs.items()]
    specs = [choice.preprocessing.input] if choice else sorted(specs, key=lambda s: not s.layout)
    spec = next((spec for spec in specs if spec.dtype.kind == "f"), None)
    if spec is None:
        return None
    # A grey input with no channel axis has a batch axis of 1 to stand in for it.
    axis = max((spec.layout or "").find("C"), 0)
    arrays = [sample.inputs[spec.name] for sample in samples]
    scaling, alternatives = None, []
    if choice:
        used = choice.preprocessing
        scaling = Scaling("as given", used.mean, used.std, used.bgr)
        alternatives = [*_stated(model, spec, scaling), *conventions(len(used.mean), used.bgr)]
    elif spec.layout:
        scaling = apparent_scaling(arrays, arrays[0].shape[axis])
        alternatives = conventions(arrays[0].shape[axis])
    distinct = {}
    for other in alternatives:
        distinct.setdefault(replace(other, bgr=False).flags, other)
    return Subject(model, spec.name, axis, samples, scaling, list(distinct.values()), threads)


def _stated(model: ir.Model, spec: InputSpec, used: Scaling) -> list[Scaling]:
    """The flags times 255 if they look meant for 0 to 1, and the scaling that the model states."""
    stated = []
    if max(map(abs, used.mean)) <= 1 and max(used.std) < 1:
        mean, std = (tuple(255 * value for value in values) for values in (used.mean, used.std))
        stated.append(Scaling("the given mean and std times 255", mean, std, used.bgr, True))
    try:
        own = choose_preprocessing(model, [spec], DataOptions(), classifier=False)
    except DataError:  # metadata that cannot be used, which is what the flags were for
        return stated
    if own and "assumed" not in own.why["normalisation"]:
        mean, std = own.preprocessing.mean, own.preprocessing.std
        stated.append(Scaling("what its own file indicates", mean, std, used.bgr, True))
    return stated


def _judge(subject: Subject) -> Diagnosis:
    if subject.scaling:
        rows = (channel_rows(x, subject.channel_axis) for _, x in subject.feeds(_SAMPLES))
        if max(row.std(axis=1).max() for row in rows) * subject.scaling.step < _LEAST_CONTRAST:
            return Diagnosis("not checked", "The samples are blank, so they show nothing.")
    start = next(value for value in subject.model.graph.inputs if value.name == subject.input)
    opening = opening_of(subject.model, start)
    verdict = opening.norm and judge_by_batch_norm(subject, opening.norm, opening.norm_is_linear)
    if verdict is None and subject.scaling:
        verdict = judge_by_responses(subject, subject.scaling, opening)
    lacking = "no activation" if subject.scaling else "the arrays' range is not that of images"
    return verdict or Diagnosis(
        "not checked", f"The first layers hold no usable BatchNorm statistics, and {lacking}."
    )


def _next_step(verdict: Diagnosis, by_flags: bool) -> str | None:
    def offer(scaling: Scaling) -> str:
        return f"{scaling.flags} ({scaling.words})"

    action = "pass" if by_flags else "make the arrays again, or give images, with"
    others = " or ".join(map(offer, verdict.possible))
    if verdict.likely:
        step = f"The likely fix: {action} {offer(verdict.likely)}."
        return step + f" If the model was trained otherwise, {others}." * bool(others)
    if verdict.status != "warning":
        return f"If the model was trained otherwise, {action} {others}." if others else None
    if others:
        return f"The likely fix: {action} {others}. The model's training code says which."
    return "Scale the arrays as they were scaled in training."
