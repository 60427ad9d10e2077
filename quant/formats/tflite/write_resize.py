"""Resize as one of TFLite's two resizes, or as a choice of rows and columns."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import attribute, operand
from ....runtime.graph.qdq import is_wide
from ....runtime.ops.resize import ASPECT_POLICIES
from .writing import NHWC, Placed, TfliteWriting, UnwritableError, dims, in_order, ints

# TFLite's ways to sample, as (align_corners, half_pixel_centers), by their names in ONNX.
_SAMPLINGS = {
    "asymmetric": (False, False),
    "half_pixel": (False, True),
    "align_corners": (True, False),
}
_MOST_DRIFT = 1 / 256  # of a pixel
_NEAREST = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


def resize(w: TfliteWriting, node: ir.Node) -> None:
    """Takes whichever of TFLite's samplings reads the same places as the node. The places are
    compared, not the modes' names, because two modes agree for some sizes and not for others."""
    before, after = dims(node.inputs[0]), dims(node.outputs[0])
    mode = attribute(node, "mode", "nearest")
    if mode == "cubic" or attribute(node, "antialias", 0):
        raise UnwritableError("it is cubic or antialiased")
    w.reserve(64 * sum(before + after))  # several float64 places for each row and column
    ratios, scales = np.divide(after, before), w.array(operand(node, 2))
    chosen = list(attribute(node, "axes", range(len(before))))
    if scales is not None and scales.size:
        ratios[chosen] = scales
    elif choose := ASPECT_POLICIES[attribute(node, "keep_aspect_ratio_policy", "stretch")]:
        if (box := w.array(operand(node, 3))) is None:
            raise UnwritableError("it keeps its aspect ratio within sizes that are not constant")
        ratios[chosen] = choose(box / np.take(before, chosen))
    sampling = attribute(node, "coordinate_transformation_mode", "half_pixel")
    rounding = attribute(node, "nearest_mode", "round_prefer_floor") if mode == "nearest" else None
    axes = zip(before, after, ratios, strict=True)
    wanted = [_places(sampling, rounding, *axis) for axis in axes]
    encoding = w.encoding_after(node)
    placed = w.stored(node.inputs[0]) if rounding else w.source(node, encoding)
    perm = NHWC if before[:2] == after[:2] else in_order(4)
    for name, (corners, centres) in _SAMPLINGS.items() if len(before) == 4 else ():
        offered = [
            _nearest_places(corners, centres, n, m)
            if rounding
            else _places(name, None, n, m, m / n)
            for n, m in zip(before, after, strict=True)
        ]
        keeps_rest = all(before[axis] == after[axis] for axis in perm[::3])
        pairs = zip(wanted, offered, strict=True)
        if keeps_rest and all(np.allclose(a, b, 0, 1e-3) for a, b in pairs):
            kind = "RESIZE_NEAREST_NEIGHBOR" if rounding else "RESIZE_BILINEAR"
            shape = [after[axis] for axis in perm]
            options = {"align_corners": corners, "half_pixel_centers": centres}
            sizes = [(before[axis] - corners, after[axis] - corners) for axis in perm[1:3]]
            if not rounding and is_wide(encoding) and any(_drifts(*pair) for pair in sizes):
                placed = w.real(node.inputs[0])
            y = w.move(kind, w.arranged(placed, perm), shape, ints(shape[1:3]), **options)
            w.placed[node.outputs[0]] = Placed(y, perm)
            return
    if not rounding:
        raise UnwritableError("it interpolates at places that TFLite's resize does not")
    x = placed.tensor
    for at, axis in enumerate(placed.perm):
        if not np.array_equal(wanted[axis], range(before[axis])):
            x = w.gather(x, wanted[axis], at)
    w.placed[node.outputs[0]] = Placed(x, placed.perm)


def _drifts(size: int, count: int) -> bool:
    """Whether the int16 kernel, whose stride has 10 bits of fraction, ends at the wrong place."""
    return count > 0 and abs(round(1024 * size / count) / 1024 * count - size) > _MOST_DRIFT


def _nearest_places(corners: bool, centres: bool, size: int, count: int) -> np.ndarray:
    """In float32, as TFLite computes them: a place that is a whole number may fall just short."""
    spare = int(corners and count > 1)
    step = np.float32(size - spare) / np.float32(count - spare)
    places = (np.arange(count, dtype=np.float32) + np.float32(centres / 2)) * step
    return np.floor(places.astype(np.float64) + corners / 2).clip(0, size - 1)


def _places(sampling: str, rounding: str | None, size: int, count: int, ratio: float) -> np.ndarray:
    """Where on an axis of `size` each of `count` outputs is read."""
    index = np.arange(count)
    centred = (index + 0.5) / ratio - 0.5
    places = {
        "asymmetric": index / ratio,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (count > 1),
        "align_corners": index * (size - 1) / max(count - 1, 1),
    }.get(sampling)
    if places is None:
        raise UnwritableError(f"its coordinate_transformation_mode is {sampling}")
    return (_NEAREST[rounding](places.round(6)) if rounding else places).clip(0, size - 1)
