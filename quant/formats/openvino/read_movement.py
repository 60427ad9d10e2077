"""Readers of the layers that move, pick and shape data without computing on it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of
from ....runtime.graph.shapes import size_of
from .operators import UntranslatableError
from .reading import IrReading, LayerReader, Operand, known
from .shapes import dims_of, rank_of, sizes_of

_FAR = np.iinfo(np.int64).max


def _reshape(r: IrReading, x: ir.Value, shape: ir.Value) -> ir.Value:
    if r.layer.notes.get("op") == "Flatten":
        return r.op("Flatten", x, axis=1)
    # A bias has to stay a constant for its layer to take it. Other targets follow the input.
    is_weight = known(x) is not None or x in r.quantized
    target = r.worked_out(shape) if is_weight else known(shape)
    copies_zeros = r.layer.flag("special_zero")
    if target is not None and target.all():
        return r.reshape(x, target.ravel().tolist())
    return r.op("Reshape", x, r.vector(shape), allowzero=None if copies_zeros else 1)


def _transpose(r: IrReading, x: ir.Value, order: ir.Value) -> ir.Value:
    return r.transpose(x, r.fixed(order) or list(range(rank_of(x)))[::-1])


def _squeeze(r: IrReading, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
    given = None if axes is None else r.worked_out(axes)
    if axes is None or (given is not None and not given.size):
        return r.op("Squeeze", x)
    if given is None or x.shape is None:
        return r.op("Squeeze", x, r.vector(axes))
    # IR leaves an axis that is longer than 1 in place, where ONNX fails.
    ones = [axis for axis in r.fixed(axes) if dims_of(x)[axis] in (1, None)]
    return r.op("Squeeze", x, ones) if ones else x


def _split(r: IrReading, x: ir.Value, axis: ir.Value) -> Sequence[ir.Value]:
    count = len(r.layer.outputs)
    return r.node("Split", x, outputs=count, axis=r.fixed(axis)[0], num_outputs=count).outputs


def _variadic_split(
    r: IrReading, x: ir.Value, axis: ir.Value, lengths: ir.Value
) -> Sequence[ir.Value]:
    """A length of -1 stands for the rest."""
    along, given, lengths = r.fixed(axis)[0], known(lengths), r.cast(lengths)
    sizes: Operand = lengths
    if given is None or -1 in given:
        size = size_of(x, along)
        if given is None or size is None:
            whole = r.op("Gather", r.op("Shape", x), [along]) if size is None else [size]
            rest = r.op("Sub", whole, r.op("Add", r.op("ReduceSum", lengths), [1]))
            sizes = r.op("Where", r.op("Equal", lengths, [-1]), rest, lengths)
        else:
            sizes = np.where(given == -1, size - given.sum() - 1, given).tolist()
    return r.node("Split", x, sizes, outputs=len(r.layer.outputs), axis=along).outputs


def _slice(
    r: IrReading, x: ir.Value, start: ir.Value, stop: ir.Value, step: ir.Value, *axes: ir.Value
) -> ir.Value:
    along = r.cast(axes[0]) if axes else list(range(sizes_of(start)[0]))
    steps = r.worked_out(step)
    step = step if steps is None or known(step) is not None else r.const(steps)
    return r.op("Slice", x, r.cast(start), r.cast(stop), along, r.cast(step))


def _strided_slice(
    r: IrReading, x: ir.Value, begin: ir.Value, end: ir.Value, stride: ir.Value | None = None
) -> ir.Value:
    """One Slice, then a Squeeze of the axes that are indexed and an Unsqueeze of the new ones."""
    count = sizes_of(begin)[0]
    open_begin, open_end, new, shrunk, ellipsis = (
        np.array((r.layer.integers(f"{key}_mask", []) + [0] * count)[:count], bool)
        for key in ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
    )
    new &= ~ellipsis
    sliced = ~(new | ellipsis)
    shrunk &= sliced
    skipped = ellipsis * (rank_of(x) - sliced.sum() if ellipsis.any() else 0)
    input_axes = np.cumsum(sliced + skipped) - 1
    output_axes = np.cumsum((~shrunk & ~ellipsis) + skipped) - 1
    steps = np.where(shrunk, 1, np.ones(count, np.int64) if stride is None else r.fixed(stride))
    far = np.where(steps > 0, _FAR, -_FAR)

    begin, end = r.cast(begin), r.cast(end)
    starts = _where(r, open_begin & ~shrunk, np.where(steps > 0, 0, _FAR), begin)
    stops = _where(r, open_end, far, end)
    if shrunk.any():
        stops = _where(r, shrunk, _one_past(r, begin), stops)
    if sliced.any():
        bounds = [_select(r, bound, sliced) for bound in (starts, stops)]
        x = r.op("Slice", x, *bounds, input_axes[sliced].tolist(), steps[sliced].tolist())
    if shrunk.any():
        x = r.op("Squeeze", x, input_axes[shrunk].tolist())
    return r.op("Unsqueeze", x, output_axes[new].tolist()) if new.any() else x


def _where(r: IrReading, mask: np.ndarray, yes: np.ndarray | ir.Value, no: ir.Value) -> ir.Value:
    first, second = constant_of(yes) if isinstance(yes, ir.Value) else yes, constant_of(no)
    if first is not None and second is not None:
        return r.const(np.where(mask, first, second))
    return r.op("Where", mask, yes, no) if mask.any() else no


def _one_past(r: IrReading, index: ir.Value) -> np.ndarray | ir.Value:
    if (array := constant_of(index)) is not None:
        return np.where(array == -1, _FAR, array + 1)
    return r.op("Where", r.op("Equal", index, [-1]), [_FAR], r.op("Add", index, [1]))


def _select(r: IrReading, vector: ir.Value, mask: np.ndarray) -> Operand:
    if (array := constant_of(vector)) is not None:
        return array[mask]
    return vector if mask.all() else r.op("Gather", vector, np.flatnonzero(mask).tolist())


def _gather(r: IrReading, x: ir.Value, indices: ir.Value, axis: ir.Value) -> ir.Value:
    if r.layer.integer("batch_dims", 0):
        raise UntranslatableError
    return r.op("Gather", x, r.cast(indices), axis=r.fixed(axis)[0])


def _gather_nd(r: IrReading, x: ir.Value, indices: ir.Value) -> ir.Value:
    batch_dims = r.layer.integer("batch_dims", 0)
    if batch_dims > 1 and r.layer.opset < 8:  # merges the batch axes
        raise UntranslatableError
    return r.op("GatherND", x, r.cast(indices), batch_dims=batch_dims)


def _scatter_nd(r: IrReading, x: ir.Value, indices: ir.Value, updates: ir.Value) -> ir.Value:
    if r.layer.text("reduction", "none") != "none":
        raise UntranslatableError
    return r.op("ScatterND", x, r.cast(indices), updates)


def _broadcast(
    r: IrReading, x: ir.Value, shape: ir.Value, axes: ir.Value | None = None
) -> ir.Value:
    mode = r.layer.text("mode", "numpy")
    if mode == "explicit" and axes is not None:
        new = [axis for axis in range(sizes_of(shape)[0]) if axis not in r.fixed(axes)]
        x = r.op("Unsqueeze", x, new) if new else x
    elif mode not in ("numpy", "bidirectional"):
        raise UntranslatableError
    return r.op("Expand", x, r.cast(shape))


def _tile(r: IrReading, x: ir.Value, repeats: ir.Value) -> ir.Value:
    repeats = r.cast(repeats)
    missing = rank_of(x) - sizes_of(repeats)[0]
    if missing > 0:
        repeats = r.op("Concat", [1] * missing, repeats, axis=0)
    elif missing < 0:
        x = r.op("Unsqueeze", x, list(range(-missing)))
    return r.op("Tile", x, repeats)


def _range(r: IrReading, *bounds: ir.Value) -> ir.Value:
    if "output_type" in r.layer.data:
        dtype = r.layer.dtype("output_type")
        dtype = ir.DataType.FLOAT if dtype.is_floating_point() else dtype
        bounds = tuple(r.cast(bound, dtype) for bound in bounds)
    return r.op("Range", *bounds)


def _pad(
    r: IrReading, x: ir.Value, begin: ir.Value, end: ir.Value, fill: ir.Value | None = None
) -> ir.Value:
    mode = r.layer.text("pad_mode")
    if mode not in ("constant", "edge", "reflect"):
        raise UntranslatableError
    if known(begin) is None or known(end) is None:
        pads = r.op("Concat", r.cast(begin), r.cast(end), axis=0)
    else:
        pads = r.fixed(begin) + r.fixed(end)
    is_filled = fill and mode == "constant" and r.layer.notes.get("fill") != "0"
    return r.op("Pad", x, pads, *([fill] if is_filled else []), mode=mode)


def _depth_to_space(r: IrReading, x: ir.Value) -> ir.Value:
    if rank_of(x) != 4:
        raise UntranslatableError
    mode = {"blocks_first": "DCR", "depth_first": "CRD"}[r.layer.text("mode")]
    return r.op("DepthToSpace", x, blocksize=r.layer.integer("block_size", 1), mode=mode)


def _space_to_depth(r: IrReading, x: ir.Value) -> ir.Value:
    if rank_of(x) != 4:
        raise UntranslatableError
    block = r.layer.integer("block_size", 1)
    moved = r.op("SpaceToDepth", x, blocksize=block)
    return moved if r.layer.text("mode") == "blocks_first" else _shuffle(r, moved, 1, block**2)


def _shuffle(r: IrReading, x: ir.Value, axis: int, groups: int) -> ir.Value:
    dims = dims_of(x)
    axis %= len(dims)
    size, rest = sizes_of(x, slice(axis, axis + 1))[0], dims[axis + 1 :]
    tail = [-1] if None in rest else sizes_of(x, slice(axis + 1, None))
    grouped = r.op("Reshape", x, [0] * axis + [groups, size // groups, *tail])
    order = list(range(axis + 2 + len(tail)))
    order[axis : axis + 2] = axis + 1, axis
    shape = r.op("Shape", x) if None in rest else [0] * axis + [size, *tail]
    return r.op("Reshape", r.op("Transpose", grouped, perm=order), shape)


def _with_output_type(r: IrReading, op_type: str, x: ir.Value) -> ir.Value:
    return r.cast(r.op(op_type, x), r.layer.dtype("output_type", "i64"))


READERS: dict[str, LayerReader] = {
    "Broadcast": _broadcast,
    "Concat": lambda r, *inputs: r.op("Concat", *inputs, axis=r.layer.integer("axis")),
    "DepthToSpace": _depth_to_space,
    "Gather": _gather,
    "GatherElements": lambda r, x, at: r.op("GatherElements", x, at, axis=r.layer.integer("axis")),
    "GatherND": _gather_nd,
    "NonZero": lambda r, x: _with_output_type(r, "NonZero", x),
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterNDUpdate": _scatter_nd,
    "ShapeOf": lambda r, x: _with_output_type(r, "Shape", x),
    "ShuffleChannels": lambda r, x: _shuffle(
        r, x, r.layer.integer("axis", 1), r.layer.integer("group", 1)
    ),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": lambda r, x, axes: r.op("Unsqueeze", x, r.vector(axes)),
    "VariadicSplit": _variadic_split,
}
