"""Reads ScaledDotProductAttention as Softmax(query @ key.T * scale + mask) @ value."""

import math

import numpy as np
import onnx_ir as ir

from ....runtime.graph.shapes import size_of
from .operators import UntranslatableError
from .read_linear import swap_last_axes
from .reading import IrReading, LayerReader, Operand, known, like


def _attention(
    r: IrReading, query: ir.Value, key: ir.Value, value: ir.Value, *rest: ir.Value
) -> ir.Value:
    if len(rest) > 2:  # a sink
        raise UntranslatableError
    mask, scale = (*rest, None, None)[:2]
    products = r.op("MatMul", query, swap_last_axes(r, key))
    scores = r.op("Mul", products, _scale(r, query, key, scale))
    if r.layer.flag("causal"):  # any mask is then ignored
        mask = _causal_mask(r, query, key)
    if (offsets := _offsets(r, mask, query)) is not None:
        scores = r.op("Add", scores, offsets)
    return r.op("MatMul", r.op("Softmax", scores, axis=-1), value)


def _scale(r: IrReading, query: ir.Value, key: ir.Value, scale: ir.Value | None) -> Operand:
    if scale is not None:
        array = r.worked_out(scale)
        return scale if array is None else like(query, array.item())
    if size := size_of(query, -1) or size_of(key, -1):
        return like(query, size**-0.5)
    size = r.cast(_size(r, query, -1), query.dtype or ir.DataType.FLOAT)
    return r.op("Reciprocal", r.op("Sqrt", size))


def _size(r: IrReading, x: ir.Value, axis: int) -> ir.Value:
    return r.op("Gather", r.op("Shape", x), np.array(axis, np.int64))


def _causal_mask(r: IrReading, query: ir.Value, key: ir.Value) -> ir.Value:
    """True where a key comes no later than the query, with both counted from the start."""
    rows, columns = size_of(query, -2), size_of(key, -2)
    if rows and columns:
        r.builder.check_room(4 * rows * columns)
        return r.const(np.tri(rows, columns, dtype=bool))
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    queries, keys = (r.op("Range", zero, _size(r, x, -2), one) for x in (query, key))
    return r.op("LessOrEqual", keys, r.op("Unsqueeze", queries, [1]))


def _offsets(r: IrReading, mask: ir.Value | None, query: ir.Value) -> Operand:
    """What a mask adds to the scores."""
    if mask is None:
        return None
    array = known(mask)
    if mask.dtype != ir.DataType.BOOL:  # a lone zero only holds the place ahead of a scale
        return None if array is not None and array.size == 1 and not array.any() else mask
    kept, dropped = like(query, 0), like(query, -math.inf)
    return r.op("Where", mask, kept, dropped) if array is None else np.where(array, kept, dropped)


READERS: dict[str, LayerReader] = {"ScaledDotProductAttention": _attention}
