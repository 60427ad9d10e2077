"""Writers of the operators that move, pick and shape data without computing on it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, is_op, pads_with_zero
from ....runtime.graph.shapes import size_of
from .net import Port
from .operators import UntranslatableError
from .reading import like
from .shapes import rank_of
from .writing import ALMOST_ZERO, IrWriting, NodeWriter, Source, element_type, required, scalar

_FAR = np.iinfo(np.int64).max


def _sizes(w: IrWriting, x: ir.Value, start: int, stop: int) -> Port:
    shape = w.shape_of(x)
    return shape if (start, stop) == (0, _FAR) else w.op("Slice", 8, shape, [start], [stop], [1])


def _flatten(w: IrWriting, x: ir.Value) -> Port:
    axis = w.get("axis", 1)
    if axis == 1:
        return w.marked(w.op("Reshape", 1, x, [0, -1], special_zero=True))
    shape: Source = [1, -1]
    if axis != 0:
        rows = w.op("ReduceProd", 1, _sizes(w, x, 0, axis), [0], keep_dims=True)
        shape = w.op("Concat", 1, rows, [-1], axis=0)
    return w.op("Reshape", 1, x, shape, special_zero=False)


def _split(w: IrWriting, x: ir.Value, lengths: ir.Value | None = None) -> Sequence[Port]:
    axis, count = w.get("axis", 0), len(w.node.outputs)
    sizes: Source | None = lengths
    if sizes is None:
        size = size_of(x, axis)
        if not w.get("num_outputs") or (size is not None and size % count == 0):
            return w.layer("Split", 1, x, scalar(axis), outputs=count, num_splits=count).outputs
        if size is None:  # the last part may be shorter, which IR's Split does not check
            whole = w.op("Gather", 8, w.shape_of(x), [axis], scalar(0), batch_dims=0)
            part = w.op("Divide", 1, w.op("Add", 1, whole, [count - 1]), [count], m_pythondiv=False)
            sizes = w.op("Concat", 1, *[part] * (count - 1), [-1], axis=0)
        else:
            sizes = [-(-size // count)] * (count - 1) + [-1]
    return w.layer("VariadicSplit", 1, x, scalar(axis), sizes, outputs=count).outputs


def _slice(
    w: IrWriting,
    x: ir.Value,
    starts: ir.Value,
    ends: ir.Value,
    axes: ir.Value | None = None,
    steps: ir.Value | None = None,
) -> Port:
    ones: Source
    if starts.shape is not None and starts.shape.is_static():
        ones = np.ones(starts.shape.numpy(), np.int64)
    else:
        ones = w.op("Broadcast", 3, scalar(1), w.shape_of(starts), mode="numpy")
    first: Source = starts
    begins, strides = constant_of(starts), constant_of(steps) if steps else np.ones(())
    is_gathered = any(is_op(reader, "GatherElements") for reader in w.node.successors())
    if is_gathered and begins is not None and strides is not None:
        # OpenVINO drops a Slice from 0 ahead of one, and then refuses the sizes that this leaves.
        first = np.where((begins == 0) & (strides == 1), -(2**31), begins)
    return w.op("Slice", 8, x, first, ends, steps or ones, *filter(None, [axes]))


def _pad(
    w: IrWriting,
    x: ir.Value,
    pads: ir.Value,
    fill: ir.Value | None = None,
    axes: ir.Value | None = None,
) -> Port:
    mode = w.get("mode", "constant")
    if mode == "wrap":
        raise UntranslatableError("IR has no padding that wraps")
    sides: Sequence[Source]
    array = constant_of(pads) if axes is None else required(pads)
    if array is None:
        sides = w.layer("Split", 1, pads, scalar(0), outputs=2, num_splits=2).outputs
    elif axes is None:
        sides = list(array.reshape(2, -1))
    else:
        whole = np.zeros((2, rank_of(x)), np.int64)
        whole[:, required(axes)] = array.reshape(2, -1)
        sides = list(whole)
    value = [like(x, 0) if fill is None else w.reshape(fill, [])] if mode == "constant" else []
    may_crop = array is None or (array < 0).any()
    # OpenVINO would take the zeros off a transposed convolution's pads, whatever its stride.
    is_merged = any(is_op(reader, "ConvTranspose") for reader in w.node.successors())
    if stands_apart := is_merged and value and pads_with_zero(w.node):
        value = [like(x, ALMOST_ZERO.item())]
    port = w.op("Pad", 12 if may_crop else 1, x, *sides, *value, pad_mode=mode)
    if stands_apart:
        port.layer.notes["fill"] = "0"
    return port


def _constant_of_shape(w: IrWriting, shape: ir.Value) -> Port:
    value = w.get("value")
    fill = np.zeros((), np.float32) if value is None else value.numpy().reshape(())
    return w.op("Broadcast", 3, fill, shape, mode="numpy")


def _scatter_nd(w: IrWriting, *inputs: ir.Value) -> Port:
    if w.get("reduction", "none") != "none":
        raise UntranslatableError("it has a reduction")
    return w.op("ScatterNDUpdate", 4, *inputs)


def _move_blocks(w: IrWriting, x: ir.Value) -> Port:
    mode = "depth_first" if w.get("mode") == "CRD" else "blocks_first"
    return w.op(w.node.op_type, 1, x, block_size=w.get("blocksize"), mode=mode)


def _transpose(w: IrWriting, x: ir.Value) -> Port:
    order = list(w.get("perm") or reversed(range(rank_of(x))))
    if x in w.quantized:
        return w.weights(w.quantized[x].transpose(order))
    return w.op("Transpose", 1, x, order)


def _reshape(w: IrWriting, x: ir.Value, shape: ir.Value) -> Port:
    target = constant_of(shape)
    if x in w.quantized and target is not None and target.all():
        return w.weights(w.quantized[x].reshape(target.tolist()))
    return w.op("Reshape", 1, x, shape, special_zero=not w.get("allowzero", 0))


def _range(w: IrWriting, *bounds: ir.Value) -> Port:
    scalars = [x if x.shape == () else w.reshape(x, []) for x in bounds]
    return w.op("Range", 4, *scalars, output_type=element_type(bounds[0].dtype))


def _trilu(w: IrWriting, x: ir.Value, diagonal: ir.Value | None = None) -> Port:
    """A causal mask of an open length."""
    sizes = (w.op("Gather", 8, w.shape_of(x), scalar(a), scalar(0), batch_dims=0) for a in (-2, -1))
    rows, columns = (w.op("Range", 4, scalar(0), n, scalar(1), output_type="i64") for n in sizes)
    offsets = w.op("Subtract", 1, columns, w.op("Unsqueeze", 1, rows, [1]))
    kind = "GreaterEqual" if w.get("upper", 1) else "LessEqual"
    kept = w.op(kind, 1, offsets, diagonal or scalar(0))
    kept.dtype = ir.DataType.BOOL
    return w.op("Select", 1, kept, x, like(x, 0))


WRITERS: dict[str, NodeWriter] = {
    "Concat": lambda w, *inputs: w.op("Concat", 1, *inputs, axis=w.get("axis")),
    "Constant": lambda w: w.const(required(w.node.outputs[0])),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _move_blocks,
    "Expand": lambda w, x, shape: w.op("Broadcast", 3, x, shape, mode="bidirectional"),
    "Flatten": _flatten,
    "Gather": lambda w, x, at: w.op("Gather", 8, x, at, scalar(w.get("axis", 0)), batch_dims=0),
    "GatherElements": lambda w, x, at: w.op("GatherElements", 6, x, at, axis=w.get("axis", 0)),
    "GatherND": lambda w, x, at: w.op("GatherND", 8, x, at, batch_dims=w.get("batch_dims", 0)),
    "NonZero": lambda w, x: w.op("NonZero", 3, x, output_type="i64"),
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Shape": lambda w, x: _sizes(w, x, w.get("start", 0), w.get("end", _FAR)),
    "Size": lambda w, x: w.op("ReduceProd", 1, w.shape_of(x), [0], keep_dims=False),
    "Slice": _slice,
    "SpaceToDepth": _move_blocks,
    "Split": _split,
    "Squeeze": lambda w, *inputs: w.op("Squeeze", 1, *filter(None, inputs)),
    "Tile": lambda w, x, repeats: w.op("Tile", 1, x, repeats),
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": lambda w, x, axes: w.op("Unsqueeze", 1, x, axes),
}
