"""A model's outputs as text."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...datasets import Sample
from ...datasets.classes import Classes
from ...datasets.inputs import show_shape
from .comparison import rows_of
from .scores import are_probabilities, log_softmax
from .text import printable

_BEST_CLASSES = 5
_VALUES_SHOWN = 32


def prediction_lines(
    sample: Sample, outputs: Mapping[str, np.ndarray], classes: Classes | None
) -> Iterator[str]:
    """A block for each member of the sample: its best classes, and a line per other output."""
    blocks: dict[str, list[str]] = {}
    for index, (name, output) in enumerate(outputs.items()):
        for member, row in rows_of(output, sample):
            ranked = classes and index == 0 and np.isfinite(row).all()
            lines = _best(row, classes) if classes and ranked else [f"{name}: {_values(row)}"]
            blocks.setdefault(member.name, []).extend(lines)
    for name, lines in blocks.items():
        yield printable(name)
        yield from (f"  {printable(line)}" for line in lines)


def _best(row: np.ndarray, classes: Classes) -> Iterator[str]:
    scores = row.astype(np.float64).ravel()
    shares = scores if are_probabilities(scores, 0) else np.exp(log_softmax(scores, 0))
    for index in np.argsort(-scores, kind="stable")[:_BEST_CLASSES]:
        name = f"  {classes.names[index]}" if classes.names else ""
        yield f"{shares[index]:7.2%}  class {index}{name}"


def _values(array: np.ndarray) -> str:
    shape = show_shape(array.shape)
    if array.size <= _VALUES_SHOWN:
        return f"{shape}, [{', '.join(f'{value:.6g}' for value in array.ravel().tolist())}]"
    mean = array.mean(dtype=np.float64)
    return f"{shape}, min {array.min():.6g}, mean {mean:.6g}, max {array.max():.6g}"
