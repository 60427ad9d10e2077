"""Judges the preprocessing of a model without BatchNorm statistics, by the size of its responses.

Training leaves a layer's response to images about as large as its biases. That tells pixel-sized
input from unit-sized, and nothing finer.
"""

import numpy as np

from .diagnosis import Diagnosis, figure
from .ending import Ending
from .layers import Opening
from .sampling import channel_rows, rms
from .scalings import OTHER_MAGNITUDE, PHOTO_CONTRAST, Scaling
from .subject import Subject

_SAMPLES = 8
_SATURATED = 24  # four times the whole range of a Relu6
_LOUD, _FAINT = 4, 1 / 4


def judge_by_responses(subject: Subject, scaling: Scaling, opening: Opening) -> Diagnosis | None:
    source = opening.activation and opening.activation.inputs[0]
    if source is None:
        return None
    run, feeds = subject.probe([source]), subject.feeds(_SAMPLES)
    bias = rms(run(*subject.plain(feeds[0], np.zeros(1)))[0])
    responses, contrasts = [], []
    for feed in feeds:
        plain = subject.plain(feed, channel_rows(feed[1], subject.channel_axis).mean(axis=1))
        responses.append(rms(run(*feed)[0] - run(*plain)[0]))
        contrasts.append(rms(feed[1] - plain[1]) * scaling.step)
    response = rms(responses)
    figures = (
        f"The first layer's response to the samples is {figure(response)}, "
        f"beside biases of {figure(bias)}."
    )
    smaller = [s for s in subject.alternatives if s.step > OTHER_MAGNITUDE * scaling.step]
    larger = [s for s in subject.alternatives if s.step * OTHER_MAGNITUDE < scaling.step]

    to_photos = response * PHOTO_CONTRAST / rms(contrasts)  # as if at a photo's contrast
    if larger and to_photos < min(bias / OTHER_MAGNITUDE, _FAINT):
        finding = f"The input is too small. {figures} The model hardly sees the images."
        return Ending(subject).warning(finding, larger)
    if smaller and opening.activation_is_curved and response > _SATURATED:
        finding = f"The input is too large. {figures} That saturates its activation."
        return Ending(subject).warning(finding, smaller)
    if smaller and response > _LOUD * max(bias, 1):
        # Networks that were trained on pixels without BatchNorm also open like this.
        ending = Ending(subject)
        if proof := ending.sign_of_excess():
            return ending.warning(f"The input is too large. {figures} {proof}", smaller)
        unsure = "That is right only if the model was trained on values of this size."
        return Diagnosis("not checked", f"{figures} {unsure}", possible=smaller)
    return Diagnosis(
        "not checked",
        f"{figures} That shows no gross error of scale. But without BatchNorm statistics from "
        "training, a wrong mean cannot be seen, nor a mix-up of 0 to 1, -1 to 1 and ImageNet's.",
    )
