"""A model's outputs as text."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from ...datasets import Sample
from ...datasets.classes import Classes
from ...datasets.inputs import show_shape
from ...runtime.graph.walks import final_operator
from ..inputs.boundary import real_outputs
from .scores import class_shares
from .words import printable

_BEST_CLASSES = 5
_VALUES_SHOWN = 32


def prediction_lines(
    model: ir.Model, sample: Sample, outputs: Mapping[str, np.ndarray], classes: Classes | None
) -> Iterator[str]:
    """A block for each member of the sample: its best classes, and a line per other output."""
    blocks: dict[str, list[str]] = {}
    last = final_operator(model.graph.outputs[0])
    for index, (name, output) in enumerate(real_outputs(model, outputs).items()):
        for member, row in sample.rows_of(output):
            lines = blocks.setdefault(member.name, [])
            if classes and index == 0 and row.size == classes.count and np.isfinite(row).all():
                lines += _best(class_shares(row, last), classes)
            else:
                lines.append(f"{name}: {_values(row)}")
    for name, lines in blocks.items():
        yield printable(name)
        yield from (f"  {printable(line)}" for line in lines)


def _best(shares: np.ndarray, classes: Classes) -> Iterator[str]:
    for index in np.argsort(-shares, kind="stable")[:_BEST_CLASSES]:
        name = f"  {classes.names[index]}" if classes.names else ""
        yield f"{shares[index]:7.2%}  class {index}{name}"


def _values(array: np.ndarray) -> str:
    shape = show_shape(array.shape)
    if array.size <= _VALUES_SHOWN:
        return f"{shape}, [{', '.join(f'{value:.6g}' for value in array.ravel().tolist())}]"
    mean = array.mean(dtype=np.float64)
    return f"{shape}, min {array.min():.6g}, mean {mean:.6g}, max {array.max():.6g}"
