"""What a model's final scores say about its input, once its first layer has raised a doubt."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir
from scipy.special import entr, softmax

from ....datasets.inputs import InputSpec
from ....runtime.graph.foreign import runnable
from ....runtime.graph.shapes import shape_of
from ....runtime.graph.walks import final_operator
from ...inputs.boundary import class_count
from .diagnosis import Diagnosis, figure
from .layers import evens_out_scale, last_layers, logits_of
from .sampling import rms
from .scalings import Scaling
from .subject import Run, Subject

_SAMPLES_TO_CONFIRM, _SAMPLES_TO_RANK = 2, 8
_OVERBLOWN = 24  # as a difference of logits, odds of 10^10
_SLIGHT = 1 / 4
_TO_UNIT_SIZE = 64
_DISCERNING = 1 / 3  # of the most information that the answers could carry about the samples


class Ending:
    def __init__(self, subject: Subject) -> None:
        model = runnable(subject.model)
        self._subject = replace(subject, model=model)
        self._classes = class_count(model)
        self._scores = [logits_of(model.graph.outputs[0])] if self._classes else last_layers(model)

    @cached_property
    def _run(self) -> Run:
        return self._subject.probe(self._scores)

    def sign_of_excess(self) -> str | None:
        """A sentence of evidence that the input is too large, if there is any."""
        feeds = self._subject.feeds(_SAMPLES_TO_CONFIRM)
        at_rest = [y for sample, x in feeds for y in self._run(sample, np.zeros_like(x))]

        def movement(divisor: int) -> float:
            scores = [y for sample, x in feeds for y in self._run(sample, x / divisor)]
            return rms([rms(y - rest) for y, rest in zip(scores, at_rest, strict=True)])

        moved = movement(1)
        said = f"The samples move the final scores by {figure(moved)}"
        # Scores that are rightly large, such as coordinates, are large for an input of 0 too.
        if moved > max(_OVERBLOWN, 4 * max(map(rms, at_rest))) and not self._may_make_images():
            return f"{said}, where a few units are usual."
        # A network that was trained on raw pixels hardly responds to input of about 1.
        if not evens_out_scale(self._scores) and (
            (lessened := movement(_TO_UNIT_SIZE)) > max(moved / 4, _SLIGHT)
        ):
            return f"{said}, and still by {figure(lessened)} when divided by {_TO_UNIT_SIZE}."
        return None

    def warning(self, finding: str, candidates: Sequence[Scaling]) -> Diagnosis:
        """Recommends a stated scaling, or else the one that gives the most confident answers."""
        best = next((scaling for scaling in candidates if scaling.stated), None)
        if best is None and self._classes:
            doubts = {scaling: self._doubt(scaling) for scaling in candidates}
            if min(doubts.values()) < math.inf:
                best = min(doubts, key=doubts.__getitem__)
        return Diagnosis("warning", finding, best, [other for other in candidates if other != best])

    def _may_make_images(self) -> bool:
        """An output that is an image can rightly have values as large as pixels."""
        return not self._classes and any(map(_may_be_image, self._subject.model.graph.outputs))

    def _doubt(self, scaling: Scaling) -> float:
        """The mean entropy of a classifier's answers, or infinity if they are all much the same."""
        runs = [self._run(*feed)[0] for feed in self._subject.feeds(_SAMPLES_TO_RANK, scaling)]
        logits = np.concatenate([y.reshape(-1, self._classes or 1) for y in runs], dtype=np.float64)
        shares = softmax(logits, axis=1)
        doubt = float(entr(shares).sum(axis=1).mean())
        information = entr(shares.mean(axis=0)).sum() - doubt
        most = math.log(max(min(shares.shape), 2))
        return doubt if information > _DISCERNING * most else math.inf


def _may_be_image(output: ir.Value) -> bool:
    spec = InputSpec("", shape_of(output), np.dtype(np.float32))
    bounded = final_operator(output) in ("Sigmoid", "Softmax")
    return not bounded and (spec.shape is None or len(spec.layout or "") == 4)
