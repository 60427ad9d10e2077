"""A model's outputs as text, and drawn on the pictures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from PIL import Image

from ...calib.tasks import find_head, find_objective
from ...datasets import Sample
from ...datasets.inputs import show_shape
from ...datasets.sources import Feeder
from ...runtime.graph.foreign import runnable
from ...runtime.graph.walks import final_operator
from ..inputs.boundary import real_outputs
from .pictures import Camera
from .scores import class_shares
from .sides import Arrays
from .tasks.choice import class_output
from .tasks.decoding import find_decoder
from .tasks.drawing import with_boxes, with_mask
from .tasks.segmentation import class_map
from .words import printable

_BEST_CLASSES = 5
_VALUES_SHOWN = 32


@dataclass
class Prediction:
    """For one member of a sample. `picture` has its boxes or its mask, if that was asked for."""

    name: str
    lines: list[str] = field(default_factory=list)
    picture: Image.Image | None = None

    def __str__(self) -> str:
        return "\n".join([printable(self.name), *(f"  {printable(line)}" for line in self.lines)])


class Predictor:
    """Finds how to read a model's outputs from the `first` sample and its outputs."""

    def __init__(
        self, model: ir.Model, feeder: Feeder, first: tuple[Sample, Arrays], boxes: str | None
    ) -> None:
        self._model = runnable(model)
        self._names, self._camera = dict(enumerate(feeder.names)), Camera(feeder.preprocessing)
        seen = [real_outputs(self._model, first[1])]
        task = feeder.task or ("detect" if find_head(self._model, seen) else None)
        objective = find_objective(self._model, seen, task)
        task, is_named = objective.task, bool(feeder.names)
        is_embedding = task == "embed" and objective.is_sure and not is_named
        self._classes = None if is_embedding else feeder.classes
        found = find_decoder(model, first[0], seen, boxes) if task == "detect" else None
        self._decoder = None if isinstance(found, str) else found
        self.warnings = [found] if isinstance(found, str) else []
        self._map = class_output(model, seen) if task == "segment" else None

    @property
    def can_draw(self) -> bool:
        return bool(self._decoder or self._map)

    def predictions(
        self, sample: Sample, outputs: Arrays, least_score: float, draws: bool
    ) -> list[Prediction]:
        """Boxes, the shares of a map's classes or the best classes; then each other output."""
        outputs, members = real_outputs(self._model, outputs), sample.members or [sample]
        found = {member.name: Prediction(member.name) for member in members}
        for index, member in enumerate(members if self.can_draw else ()):
            frame, own = self._camera.frame(member), found[member.name]
            if self._decoder:
                rows = self._decoder.detect(outputs, index, frame)
                rows = rows[rows[:, 4] >= least_score]
                if frame.picture:
                    rows[:, :4] = rows[:, :4].clip(0, np.tile(frame.size, 2))
                    own.picture = with_boxes(frame.picture, rows, self._names) if draws else None
                own.lines += [self._of_box(row) for row in rows.tolist()] or ["no objects"]
            elif self._map:
                name, are_shares = self._map
                classes = class_map(outputs[name][index : index + 1], frame, are_shares)
                if classes is not None:
                    own.lines += self._of_map(classes)
                    if frame.picture and draws:
                        own.picture = with_mask(frame.picture, classes)
        for member, line in self._of_outputs(sample, outputs):
            found.setdefault(member.name, Prediction(member.name)).lines.append(line)
        return [prediction for prediction in found.values() if prediction.lines]

    def _of_outputs(
        self, sample: Sample, outputs: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[Sample, str]]:
        classes, last = self._classes, final_operator(self._model.graph.outputs[0])
        for index, (name, output) in enumerate(outputs.items()):
            is_decoded = self._decoder and name in self._decoder.names
            for member, row in () if is_decoded else sample.rows_of(output):
                if classes and index == 0 and row.size == classes.count and np.isfinite(row).all():
                    shares = class_shares(row, last)
                    best = np.argsort(-shares, kind="stable")[:_BEST_CLASSES]
                    yield from ((member, self._of_class(float(shares[n]), int(n))) for n in best)
                else:
                    yield member, f"{name}: {_values(row)}"

    def _of_box(self, row: list[float]) -> str:
        corners = ", ".join(f"{value:.1f}" for value in row[:4])
        return f"{self._of_class(row[4], int(row[5]))}  [{corners}]"

    def _of_map(self, classes: np.ndarray) -> list[str]:
        kinds, pixels = np.unique(classes[classes >= 0], return_counts=True)
        largest = np.argsort(-pixels, kind="stable")[:_BEST_CLASSES]
        return [self._of_class(float(pixels[n] / pixels.sum()), int(kinds[n])) for n in largest]

    def _of_class(self, share: float, index: int) -> str:
        name = f"  {self._names[index]}" if index in self._names else ""
        return f"{share:7.2%}  class {index}{name}"


def _values(array: np.ndarray) -> str:
    shape = show_shape(array.shape)
    if array.size <= _VALUES_SHOWN:
        return f"{shape}, [{', '.join(f'{value:.6g}' for value in array.ravel().tolist())}]"
    mean = array.mean(dtype=np.float64)
    return f"{shape}, min {array.min():.6g}, mean {mean:.6g}, max {array.max():.6g}"
