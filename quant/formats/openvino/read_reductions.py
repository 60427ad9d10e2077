"""Readers of reductions, normalisations and rankings."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from .operators import REDUCTIONS, UntranslatableError
from .reading import IrReading, LayerReader, Operand, known, like
from .shapes import rank_of, sizes_of


def _reduce(r: IrReading, x: ir.Value, axes: ir.Value) -> ir.Value:
    if r.layer.notes.get("op") in ("GlobalAveragePool", "GlobalMaxPool"):
        return r.op(r.layer.notes["op"], x)
    given, op_type = known(axes), REDUCTIONS[r.layer.type][0]
    keep, noop = int(r.layer.flag("keep_dims")), 1 if given is None or not given.size else None
    return r.op(op_type, x, r.vector(axes), keepdims=keep, noop_with_empty_axes=noop)


def _batch_norm(r: IrReading, *inputs: ir.Value) -> ir.Value:
    if r.layer.opset < 5:
        inputs = (inputs[2], *inputs[:2], *inputs[3:])  # the data came third
    return r.op("BatchNormalization", *inputs, epsilon=r.layer.number("epsilon"))


def _mvn(r: IrReading, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
    layer, rank = r.layer, rank_of(x)
    if axes is None:
        first = 1 if layer.flag("across_channels") else 2
        over = layer.integers("reduction_axes", list(range(first, rank)))
    else:
        over = r.fixed(axes)
    if not over:  # to ONNX, no axes means all
        raise UntranslatableError
    over = sorted(axis % rank for axis in over)
    scales, eps = layer.flag("normalize_variance"), layer.number("eps")
    inside = layer.text("eps_mode", "inside_sqrt") == "inside_sqrt"
    if scales and inside and over == [rank - 1] and x.shape is not None and x.shape.is_static(-1):
        ones = np.ones(sizes_of(x, slice(-1, None)), np.float32)
        return r.op("LayerNormalization", x, ones, axis=-1, epsilon=eps)
    centred = r.op("Sub", x, r.op("ReduceMean", x, over))
    if not scales:
        return centred
    variance = r.op("ReduceMean", r.op("Mul", centred, centred), over)
    if inside:
        return r.op("Div", centred, r.op("Sqrt", r.op("Add", variance, like(x, eps))))
    return r.op("Div", centred, r.op("Add", r.op("Sqrt", variance), like(x, eps)))


def _group_norm(r: IrReading, x: ir.Value, scale: ir.Value, bias: ir.Value) -> ir.Value:
    groups, per_channel = r.layer.integer("num_groups"), [-1] + [1] * (rank_of(x) - 2)
    grouped = r.op("Reshape", x, [0, groups, -1])
    unit = (np.ones(groups, np.float32), np.zeros(groups, np.float32))
    normal = r.op("InstanceNormalization", grouped, *unit, epsilon=r.layer.number("epsilon"))
    scaled = r.op("Mul", r.op("Reshape", normal, r.op("Shape", x)), r.reshape(scale, per_channel))
    return r.op("Add", scaled, r.reshape(bias, per_channel))


def _normalize_l2(r: IrReading, x: ir.Value, axes: ir.Value) -> ir.Value:
    if not r.fixed(axes):
        raise UntranslatableError
    squares = r.op("ReduceSumSquare", x, r.vector(axes))
    guard = {"add": "Add", "max": "Max"}[r.layer.text("eps_mode")]
    return r.op("Div", x, r.op("Sqrt", r.op(guard, squares, like(x, r.layer.number("eps")))))


def _lrn(r: IrReading, x: ir.Value, axes: ir.Value) -> ir.Value:
    size = r.layer.integer("size")
    if r.fixed(axes) != [1] or size % 2 == 0:
        raise UntranslatableError
    return r.op("LRN", x, size=size, **{k: r.layer.number(k) for k in ("alpha", "beta", "bias")})


def _top_k(r: IrReading, x: ir.Value, k: ir.Value) -> Sequence[ir.Value]:
    layer = r.layer
    if layer.text("sort") == "index" and r.fixed(k) != [1]:
        raise UntranslatableError
    largest, axis = int(layer.text("mode") == "max"), layer.integer("axis")
    values, indices = r.node("TopK", x, r.vector(k), outputs=2, axis=axis, largest=largest).outputs
    return values, r.cast(indices, layer.dtype("index_element_type", "i32"))


def _suppress(r: IrReading, boxes: ir.Value, scores: ir.Value, *limits: ir.Value) -> ir.Value:
    layer = r.layer
    is_soft = len(limits) > 3 and any(r.fixed(limits[3]))
    is_padded = layer.opset < 5  # to a fixed length
    has_more = any(port.readers for port in layer.outputs[1:])
    if is_soft or is_padded or has_more or layer.flag("sort_result_descending", True):
        raise UntranslatableError
    operands: list[Operand] = [[0], like(scores, 0), like(scores, 0)]  # ONNX has no least score
    for index, limit in enumerate(limits[:3]):
        operands[index] = r.reshape(limit if index else r.cast(limit), [1])
    centred = int(layer.text("box_encoding", "corner") == "center")
    kept = r.op("NonMaxSuppression", boxes, scores, *operands, center_point_box=centred)
    return r.cast(kept, layer.dtype("output_type", "i64"))


def _cumulative_sum(r: IrReading, x: ir.Value, axis: ir.Value | None = None) -> ir.Value:
    flags = {key: int(r.layer.flag(key)) for key in ("exclusive", "reverse")}
    return r.op("CumSum", x, axis or np.array(0, np.int64), **flags)


READERS: dict[str, LayerReader] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "BatchNormInference": _batch_norm,
    "CumSum": _cumulative_sum,
    "Einsum": lambda r, *inputs: r.op("Einsum", *inputs, equation=r.layer.data["equation"]),
    "GroupNormalization": _group_norm,
    "LRN": _lrn,
    "LogSoftmax": lambda r, x: r.op("LogSoftmax", x, axis=r.layer.integer("axis", 1)),
    "MVN": _mvn,
    "NonMaxSuppression": _suppress,
    "NormalizeL2": _normalize_l2,
    "SoftMax": lambda r, x: r.op("Softmax", x, axis=r.layer.integer("axis", 1)),
    "TopK": _top_k,
}
