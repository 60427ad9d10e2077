"""A model's outputs as text."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from ...datasets import Sample
from ...datasets.classes import Classes
from ...datasets.inputs import show_shape
from ..boundary import final_operator, real_outputs
from .scores import are_probabilities, log_softmax
from .text import printable

_BEST_CLASSES = 5
_VALUES_SHOWN = 32


def prediction_lines(
    model: ir.Model, sample: Sample, outputs: Mapping[str, np.ndarray], classes: Classes | None
) -> Iterator[str]:
    """A block for each member of the sample: its best classes, and a line per other output."""
    blocks: dict[str, list[str]] = {}
    # Rounded to 8 bits, a Softmax's many small shares no longer sum to 1.
    is_softmax = final_operator(model.graph.outputs[0]) == "Softmax"
    for index, (name, output) in enumerate(real_outputs(model, outputs).items()):
        for member, row in sample.rows_of(output):
            lines = blocks.setdefault(member.name, [])
            if classes and index == 0 and row.size == classes.count and np.isfinite(row).all():
                lines += _best(row, classes, is_softmax)
            else:
                lines.append(f"{name}: {_values(row)}")
    for name, lines in blocks.items():
        yield printable(name)
        yield from (f"  {printable(line)}" for line in lines)


def _best(row: np.ndarray, classes: Classes, is_softmax: bool) -> Iterator[str]:
    scores = row.astype(np.float64).ravel()
    as_they_are = is_softmax or are_probabilities(scores, 0)
    shares = scores if as_they_are else np.exp(log_softmax(scores, 0))
    for index in np.argsort(-scores, kind="stable")[:_BEST_CLASSES]:
        name = f"  {classes.names[index]}" if classes.names else ""
        yield f"{shares[index]:7.2%}  class {index}{name}"


def _values(array: np.ndarray) -> str:
    shape = show_shape(array.shape)
    if array.size <= _VALUES_SHOWN:
        return f"{shape}, [{', '.join(f'{value:.6g}' for value in array.ravel().tolist())}]"
    mean = array.mean(dtype=np.float64)
    return f"{shape}, min {array.min():.6g}, mean {mean:.6g}, max {array.max():.6g}"
