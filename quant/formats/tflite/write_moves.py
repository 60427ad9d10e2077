"""The operators that only select or move elements. They keep their input's encoding."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import attribute, is_op, made_by, operand
from ....runtime.graph.operators import Trait, operators_with
from ....runtime.graph.qdq import DQ, Q, is_wide
from .encodings import kernel_encoding_in
from .network import Tensor
from .write_resize import resize
from .writing import (
    NHWC,
    NodeWriter,
    Perm,
    Placed,
    TfliteWriting,
    UnwritableError,
    constant,
    dims,
    in_order,
    ints,
    rounded_constant,
)

_MOST_SLICED_AXES = 5


def _transpose(w: TfliteWriting, node: ir.Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    order = list(attribute(node, "perm", in_order(len(dims(source)))[::-1]))
    if source is not None and source in w.codes:
        w.codes[result] = w.codes[source].transpose(order)
    else:
        x, perm = w.stored(source)
        w.placed[result] = Placed(x, tuple(map(order.index, perm)))


def _reshape(w: TfliteWriting, node: ir.Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    before, after = dims(source), dims(result)
    if source is not None and source in w.codes:
        w.codes[result] = w.codes[source].reshape(after)
        return
    x, held = w.stored(source)
    perm = _order_after_reshape(before, held, after)
    layers = list(_readers(result))
    flattens = len(after) == 2 and after[:1] == before[:1] and held[0] == 0
    if perm is None and flattens and all(_takes_any_order(w, layer) for layer in layers):
        order = np.arange(after[1]).reshape(1, *before[1:]).transpose(held).ravel()
        w.feature_orders |= dict.fromkeys(filter(None, layers), order)
    elif perm is None:
        x = w.arranged(Placed(x, held), in_order(len(before)))
    perm = perm or in_order(len(after))
    w.placed[result] = Placed(w.reshape(x, [after[axis] for axis in perm]), perm)


def _order_after_reshape(before: Sequence[int], held: Perm, after: Sequence[int]) -> Perm | None:
    """The order in which the same bytes hold the result, if there is one.

    A reshape regroups runs of axes. The axes of each run must be adjacent and in order in `held`.
    """
    long = [axis for axis in held if before[axis] != 1]
    if long == sorted(long):
        return in_order(len(after))
    runs, start = [], 0
    pending: list[int] = []
    for axis in sorted(long):
        pending.append(axis)
        sizes = [math.prod(after[:end]) for end in range(len(after) + 1)]
        if math.prod(before[: axis + 1]) in sizes:
            end = len(after) if axis == max(long) else sizes.index(math.prod(before[: axis + 1]))
            at = long.index(pending[0])
            if long[at : at + len(pending)] != pending:
                return None
            runs.append((at, range(start, end)))
            start, pending = end, []
    order = [axis for _, axes in sorted(runs) for axis in axes]
    return tuple(sorted(order, key=lambda axis: (axis, after[0]) != (0, 1)))  # a batch of 1 leads


def _readers(value: ir.Value) -> Iterator[ir.Node | None]:
    """The nodes that read `value`, past any Q and DQ. None stands for the model's caller."""
    if value.is_graph_output():
        yield None
    for node in value.consumers():
        if is_op(node, Q, DQ):
            yield from _readers(node.outputs[0])
        else:
            yield node


def _takes_any_order(w: TfliteWriting, node: ir.Node | None) -> bool:
    if node is None or not is_op(node, "Gemm", "MatMul") or attribute(node, "transA", 0):
        return False
    maker = made_by(node.inputs[1], DQ)
    stored = w.array(maker.inputs[0] if maker else node.inputs[1])
    return stored is not None and stored.ndim == 2


def _sliced(w: TfliteWriting, placed: Placed, ranges: Sequence[range]) -> Placed:
    kept = [ranges[axis] for axis in placed.perm]
    # A step that is never taken may be as large as int64, and TFLite's are int32.
    kept = [range(r.start, r.start + 1) if len(r) == 1 else r for r in kept]
    x, result = placed.tensor, list(map(len, kept))
    if len(kept) > _MOST_SLICED_AXES:
        sizes, kept = _with_whole_axes_joined(x.shape, kept)
        x = w.reshape(x, sizes)
    shape, starts = list(map(len, kept)), ints([r.start for r in kept])
    if 0 in shape or len(shape) > _MOST_SLICED_AXES:
        raise UnwritableError(f"its result is empty, or has more than {_MOST_SLICED_AXES} axes")
    if all(r.step == 1 for r in kept):
        y = w.move("SLICE", x, shape, starts, ints(shape))
    else:
        operands = (starts, ints([r.stop for r in kept]), ints([r.step for r in kept]))
        to_the_start = sum(1 << axis for axis, r in enumerate(kept) if r.stop < 0)
        y = w.move("STRIDED_SLICE", x, shape, *operands, end_mask=to_the_start)
    return Placed(w.reshape(y, result), placed.perm)


def _with_whole_axes_joined(
    shape: Sequence[int], ranges: Sequence[range]
) -> tuple[list[int], list[range]]:
    """The same cut of the same bytes, with one axis for each run of those that it keeps whole."""
    sizes: list[int] = []
    kept: list[range] = []
    for size, part in zip(shape, ranges, strict=True):
        if kept and part == range(size) and kept[-1] == range(sizes[-1]):
            sizes[-1] *= size
            kept[-1] = range(sizes[-1])
        else:
            sizes.append(size)
            kept.append(part)
    return sizes, kept


def _slice(w: TfliteWriting, node: ir.Node) -> None:
    ranges = list(map(range, dims(node.inputs[0])))
    starts, ends = (w.numbers(node.inputs[index]) for index in (1, 2))
    axes = w.numbers(node.inputs[3]) if operand(node, 3) else range(len(starts))
    steps = w.numbers(node.inputs[4]) if operand(node, 4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = ranges[axis][start:end:step]
    w.placed[node.outputs[0]] = _sliced(w, w.stored(node.inputs[0]), ranges)


def _split(w: TfliteWriting, node: ir.Node) -> None:
    ranges, axis, start = list(map(range, dims(node.inputs[0]))), attribute(node, "axis", 0), 0
    for result in node.outputs:
        ranges[axis] = range(start, start := start + dims(result)[axis])
        w.placed[result] = _sliced(w, w.stored(node.inputs[0]), ranges)


def common_order(operands: Sequence[Placed], rank: int) -> Perm:
    """The order of axes for operands that must share one: NHWC if any has it."""
    full = [x for x in operands if len(x.perm) == rank and x.tensor.data is None]
    best = max(full, key=lambda x: (x.perm == NHWC, math.prod(x.tensor.shape)), default=None)
    return in_order(rank) if best is None else best.perm


def _concat(w: TfliteWriting, node: ir.Node) -> None:
    """On integers the parts must have the result's encoding, so each is requantized to it."""
    shape, encoding = dims(node.outputs[0]), w.encoding_after(node, None)
    parts = [w.stored(value) for value in node.inputs]
    perm, tensors = common_order(parts, len(shape)), []
    for part in parts:
        if part.tensor.data is not None:
            array = part.tensor.data.transpose(perm)
            tensors.append(rounded_constant(array, encoding) if encoding else constant(array))
        else:
            tensors.append(w.converted(w.arranged(part, perm), encoding))
    axis, held = perm.index(attribute(node, "axis") % len(shape)), [shape[a] for a in perm]
    y = w.op("CONCATENATION", tensors, held, encoding, tensors[0].dtype, axis=axis)
    w.placed[node.outputs[0]] = Placed(y, perm)


def _pad(w: TfliteWriting, node: ir.Node) -> None:
    mode, fill = attribute(node, "mode", "constant"), operand(node, 2)
    fill = w.required(fill) if fill and mode == "constant" else np.zeros(())
    x, perm = w.real(node.inputs[0]) if fill.any() else w.stored(node.inputs[0])
    pads = np.zeros((len(perm), 2), int)
    axes = w.numbers(node.inputs[3]) if operand(node, 3) else slice(None)
    pads[axes] = w.required(node.inputs[1]).reshape(2, -1).T
    if not pads.any():
        w.placed[node.outputs[0]] = w.stored(node.inputs[0])
        return
    if pads.min() < 0:
        raise UnwritableError("it has negative pads")
    pads = pads[list(perm)]
    shape = (x.shape + pads.sum(axis=1)).tolist()
    if fill.any():
        x = w.move("PADV2", x, shape, ints(pads), constant(fill.reshape(()).astype(x.dtype)))
    elif mode == "constant":
        x = w.move("PAD", x, shape, ints(pads))
    elif mode == "reflect":
        x = w.move("MIRROR_PAD", x, shape, ints(pads), mode="REFLECT")
    else:
        w.reserve(16 * sum(shape))  # int64 indices, and their copies
        for axis in np.flatnonzero(pads.any(axis=1)).tolist():
            x = w.gather(x, np.pad(np.arange(x.shape[axis]), pads[axis], mode), axis)
    w.placed[node.outputs[0]] = Placed(x, perm)


def _embedding(w: TfliteWriting, node: ir.Node) -> None:
    """LiteRT refuses a negative index, which ONNX would count from the end."""
    source, shape, indices = node.inputs[0], dims(node.outputs[0]), w.stored(node.inputs[1])
    table = w.stored(source)
    if source in w.codes and source and (encoding := kernel_encoding_in(source.producer())):
        table = table._replace(tensor=rounded_constant(w.required(source), encoding))
    x, at = (w.arranged(placed, in_order(len(placed.perm))) for placed in (table, indices))
    y = w.move("GATHER", x, shape, at, axis=attribute(node, "axis", 0) % len(x.shape))
    w.placed[node.outputs[0]] = Placed(y, in_order(len(shape)))


def _gather(w: TfliteWriting, node: ir.Node) -> None:
    if w.array(node.inputs[1]) is None or node.inputs[0] in w.codes:
        return _embedding(w, node)
    placed, indices = w.stored(node.inputs[0]), w.required(node.inputs[1])
    axis = attribute(node, "axis", 0) % len(placed.perm)
    if indices.ndim != 1:
        placed = Placed(w.arranged(placed, in_order(len(placed.perm))), in_order(len(placed.perm)))
    y = w.gather(placed.tensor, indices % dims(node.inputs[0])[axis], placed.perm.index(axis))
    perm = placed.perm if indices.ndim == 1 else in_order(len(y.shape))
    w.placed[node.outputs[0]] = Placed(y, perm)


def _repeat(w: TfliteWriting, node: ir.Node) -> None:
    """Tile, and Expand, which tiles axes of length 1."""
    shape, placed = dims(node.outputs[0]), w.stored(node.inputs[0])
    x, perm = placed
    if len(perm) < len(shape):
        x = w.arranged(placed, in_order(len(perm)))
        x, perm = w.reshape(x, [1] * (len(shape) - len(perm)) + list(x.shape)), in_order(len(shape))
    held = [shape[axis] for axis in perm]
    y = w.move("TILE", x, held, ints(np.divide(held, x.shape)))
    w.placed[node.outputs[0]] = Placed(y, perm)


def _move_blocks(w: TfliteWriting, node: ir.Node) -> None:
    x, size = w.arranged(w.stored(node.inputs[0]), NHWC), attribute(node, "blocksize")
    is_crd, to_space = attribute(node, "mode") == "CRD", node.op_type == "DepthToSpace"
    if is_crd and to_space:
        x = w.gather(x, np.arange(x.shape[3]).reshape(-1, size**2).T.ravel(), 3)
    shape = [dims(node.outputs[0])[axis] for axis in NHWC]
    kind = "DEPTH_TO_SPACE" if to_space else "SPACE_TO_DEPTH"
    if is_wide(x.encoding) or not w.target.has(kind, x.dtype.name):
        y = w.reshape(_swapped_blocks(w, x, size, to_space), shape)
    else:
        y = w.move(kind, x, shape, block_size=size)
    if is_crd and not to_space:
        y = w.gather(y, np.arange(shape[3]).reshape(size**2, -1).T.ravel(), 3)
    w.placed[node.outputs[0]] = Placed(y, NHWC)


def _swapped_blocks(w: TfliteWriting, x: Tensor, size: int, to_space: bool) -> Tensor:
    """DEPTH_TO_SPACE and its inverse each swap a block's rows with the columns of blocks."""
    batch, height, width, depth = x.shape
    if to_space:
        sizes = [batch * height, width, size, depth // size]
    else:
        sizes = [batch * height // size, size, width // size, depth * size]
    return w.arranged(Placed(w.reshape(x, sizes), in_order(4)), (0, 2, 1, 3))


WRITERS: dict[str, NodeWriter] = {
    **dict.fromkeys(operators_with(Trait.RESHAPING), _reshape),
    "Concat": _concat,
    "DepthToSpace": _move_blocks,
    "Expand": _repeat,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": resize,
    "Slice": _slice,
    "SpaceToDepth": _move_blocks,
    "Split": _split,
    "Tile": _repeat,
    "Transpose": _transpose,
}
