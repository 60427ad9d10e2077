"""Float operators that only move elements. Most are views, which the next step reads through."""

import math
from typing import Any

import numpy as np

from ..ops.cut import DepthToSpace, Slice, SpaceToDepth, SplitPart
from ..ops.move import Flatten, Move, Reshape, Squeeze, Transpose, Unsqueeze
from .operands import FloatCall, FloatRule
from .strided import BOOL, Strided, choose, join, take


def padded(x: Strided, axis: int, before: int, after: int, fill: Strided | float) -> Strided:
    """Negative widths crop, into the other side's padding too."""
    size = x.shape[axis]
    x = x.cut(axis, max(-before, 0), max(size + min(after, 0), 0))
    before, after = before + min(size + after, 0), after + min(size + before, 0)
    if max(before, after) <= 0:
        return x
    value = fill.reshape(()) if isinstance(fill, Strided) else x.constant(fill)
    shapes = ((*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]) for width in (before, after))
    first, last = map(value.broadcast_to, shapes)
    return join([first, x, last], axis)


def _view(call: FloatCall, kind: type[Move], *fields: Any) -> Strided:
    return call[0].viewed(kind("", (), "", *fields).arrange)


def _blocks(call: FloatCall, kind: Any) -> Strided:
    """These reshape a transposed view, so they are handed the tensor itself."""
    return kind("", (), "", call.get("blocksize"), call.get("mode") == "CRD").arrange(call[0])


def _split(call: FloatCall) -> list[Strided]:
    axis, count, sizes = call.get("axis", 0), len(call.node.outputs), call.numbers(1, "split")
    return [_view(call, SplitPart, axis, index, count, sizes) for index in range(count)]


def _tile(call: FloatCall) -> Strided:
    pairs = np.column_stack([call.numbers(1), call[0].shape]).astype(int)
    spread = call[0].reshape([n for size in call[0].shape for n in (1, size)])
    return spread.broadcast_to(tuple(pairs.ravel().tolist())).reshape(pairs.prod(1).tolist())


def _pad(call: FloatCall) -> Strided:
    x, mode = call[0], call.get("mode", "constant")
    axes, widths = call.numbers(3) or range(x.ndim), np.reshape(call.numbers(1), (2, -1)).T.tolist()
    for axis, (before, after) in zip((range(x.ndim)[a] for a in axes), widths, strict=True):
        if mode == "constant":
            x = padded(x, axis, before, after, call.optional(2) or 0)
            continue
        x = padded(x, axis, min(before, 0), min(after, 0), 0)
        if max(before, after) > 0:
            x = take(
                x, np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode), axis
            )
    return x


def _gather(call: FloatCall) -> Strided:
    x, indices, axis = call[0], call[1], call.get("axis", 0)
    if indices.slot is not None:
        return take(x, indices, axis)
    places = np.arange(x.shape[axis])[indices.array]
    if places.ndim:
        return take(x, places, axis)
    return x.cut(axis, int(places), int(places) + 1).viewed(lambda a: a.squeeze(axis))


def _gather_elements(call: FloatCall) -> Strided:
    x, indices, axis = call[0], call[1], range(call[0].ndim)[call.get("axis", 0)]
    for other, (size, own) in enumerate(zip(indices.shape, x.shape, strict=True)):
        call.require(other == axis or size <= own, "more indices than elements")
        x = x if other == axis else x.cut(other, size)
    return take(x, indices, axis, by_element=True)


def _known_places(call: FloatCall) -> tuple[np.ndarray, ...]:
    """The indices of a GatherND or a ScatterND, as numpy takes them."""
    call.require(not call.get("batch_dims"), "batch_dims")
    return tuple(np.moveaxis(np.reshape(call.numbers(1), call[1].shape), -1, 0))


def _gather_nd(call: FloatCall) -> Strided:
    x = call[0]
    return take(x.reshape(-1), np.arange(x.size).reshape(x.shape)[_known_places(call)], 0)


def _scatter_nd(call: FloatCall) -> Strided:
    """What PyTorch makes of an assignment to a slice."""
    call.require(call.get("reduction", "none") == "none", "a reduction")
    x, updates = call[0], call[2]
    sources = np.arange(x.size).reshape(x.shape)
    sources[_known_places(call)] = x.size + np.arange(updates.size).reshape(updates.shape)
    return take(join([x.reshape(-1), updates.reshape(-1)], 0), sources, 0)


def _trilu(call: FloatCall) -> Strided:
    x, (diagonal,) = call[0], call.numbers(1) or (0,)
    kept = (np.triu if call.get("upper", 1) else np.tril)(np.ones(x.shape[-2:]), diagonal)
    return choose(x.constant(kept, BOOL), x, 0)


def _reshape(call: FloatCall) -> Strided:
    call.require(not call.get("allowzero") or math.prod(call.numbers(1)), "an empty output")
    return _view(call, Reshape, call.numbers(1))


def _dropout(call: FloatCall) -> Strided:
    call.require(not any(call.numbers(2)), "training_mode")
    return call[0]


RULES: dict[str, FloatRule] = {
    "Identity": lambda c: c[0],
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": lambda c: _view(c, Flatten, c.get("axis", 1)),
    "Squeeze": lambda c: _view(c, Squeeze, c.numbers(1, "axes") or None),
    "Unsqueeze": lambda c: _view(c, Unsqueeze, c.numbers(1, "axes")),
    "Transpose": lambda c: _view(c, Transpose, c.get("perm")),
    "Slice": lambda c: _view(c, Slice, *map(c.numbers, (1, 2, 3, 4))),
    "Split": _split,
    "DepthToSpace": lambda c: _blocks(c, DepthToSpace),
    "SpaceToDepth": lambda c: _blocks(c, SpaceToDepth),
    "Expand": lambda c: c[0].broadcast_to(np.broadcast_shapes(c[0].shape, c.numbers(1))),
    "Tile": _tile,
    "Concat": lambda c: join(c.all, c.get("axis")),
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "Trilu": _trilu,
}
