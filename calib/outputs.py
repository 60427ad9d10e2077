"""The floating-point outputs of a model, the branches of a Concat, and the layout of a map."""

import numpy as np
import onnx_ir as ir

from ..runtime.graph.nodes import made_by

_SMALLEST_MAP = 4  # pixels a side


def joined_tensors(output: ir.Value) -> list[ir.Value]:
    """The branches of an output that is a Concat of computed tensors."""
    node = made_by(output, "Concat")
    joined = list(node.inputs) if node else []
    parts = [part for part in joined if part is not None and part.producer() is not None]
    return parts if len(parts) == len(joined) > 1 else []


def float_outputs(model: ir.Model) -> list[ir.Value]:
    return [v for v in model.graph.outputs if v.dtype is None or v.dtype.is_floating_point()]


def first_planes(output: np.ndarray) -> np.ndarray | None:
    """Those of the first sample of a batch."""
    return as_planes(output[:1]) if output.ndim else None


def as_planes(output: np.ndarray) -> np.ndarray | None:
    """One sample's output as [channel, height, width], if it is a map. Its layout is a guess."""
    if output.ndim not in (3, 4) or len(output) != 1:
        return None
    planes = output if output.ndim == 3 else output[0]
    first, middle, last = planes.shape
    is_square = first == middle != last
    if output.ndim == 4 and (last < min(first, middle) or (is_square and first >= _SMALLEST_MAP)):
        planes = np.moveaxis(planes, 2, 0)
    shorter, longer = sorted(planes.shape[1:])
    # A detector's [1, boxes, figures] is a list, and much longer than it is wide.
    is_map = shorter >= _SMALLEST_MAP and (output.ndim == 4 or longer <= 4 * shorter)
    return planes if is_map and planes.size else None
