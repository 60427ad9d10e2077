"""Writers of reductions, normalisations and rankings."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of
from .net import Port
from .operators import REDUCTIONS, UntranslatableError
from .reading import like
from .shapes import rank_of
from .write_quantized import rounded_early
from .writing import IrWriting, NodeWriter, Source, scalar

_REDUCTIONS = {onnx_type: (kind, opset) for kind, (onnx_type, opset) in REDUCTIONS.items()}
_PER_CHANNEL_GROUP_NORM_OPSET = 21


def _reduce(w: IrWriting, x: ir.Value, axes: ir.Value | None = None) -> Port:
    given = constant_of(axes)
    over: Source = list(w.get("axes", ())) if axes is None else axes
    if over == [] or (given is not None and not given.size):
        over = list(range(rank_of(x)))
        if w.get("noop_with_empty_axes", 0):  # an axis of one element has the same effect
            return _reduce_over(w, w.op("Unsqueeze", 1, x, [0]), [0], keep_dims=False)
    port = rounded_early(w, x) if w.node.op_type in ("ReduceMax", "ReduceMin") else w.port(x)
    return _reduce_over(w, port, over, keep_dims=bool(w.get("keepdims", 1)))


def _reduce_over(w: IrWriting, x: Port, over: Source, keep_dims: bool) -> Port:
    if w.node.op_type == "ReduceSumSquare":
        return w.op("ReduceSum", 1, w.op("Multiply", 1, x, x), over, keep_dims=keep_dims)
    return w.op(*_REDUCTIONS[w.node.op_type], x, over, keep_dims=keep_dims)


def _batch_norm(w: IrWriting, *inputs: ir.Value) -> Port:
    if w.get("training_mode", 0):
        raise UntranslatableError("it is in training mode")
    return w.op("BatchNormInference", 5, *inputs, epsilon=w.get("epsilon", 1e-5))


def _standardise(w: IrWriting, x: ir.Value, axes: list[int]) -> Port:
    eps = w.get("epsilon", 1e-5)
    return w.op("MVN", 6, x, axes, eps=eps, normalize_variance=True, eps_mode="INSIDE_SQRT")


def _instance_norm(w: IrWriting, x: ir.Value, scale: ir.Value, bias: ir.Value) -> Port:
    spatial = list(range(2, rank_of(x)))
    shape = [1, -1] + [1] * len(spatial)
    scaled = w.op("Multiply", 1, _standardise(w, x, spatial), w.reshape(scale, shape))
    return w.op("Add", 1, scaled, w.reshape(bias, shape))


def _trailing_axes(w: IrWriting, x: ir.Value) -> list[int]:
    axis = w.get("axis", -1)
    return list(range(axis, 0 if axis < 0 else rank_of(x)))


def _rms_norm(w: IrWriting, x: ir.Value, scale: ir.Value) -> Port:
    """No opset has it. This is the spelling that OpenVINO fuses."""
    squares = w.op("Power", 1, x, like(x, 2))
    mean = w.op("ReduceMean", 1, squares, _trailing_axes(w, x), keep_dims=True)
    root = w.op("Sqrt", 1, w.op("Add", 1, mean, like(x, w.get("epsilon", 1e-5))))
    normal = w.op("Multiply", 1, x, w.op("Power", 1, root, like(x, -1)))
    return w.op("Multiply", 1, w.convert(normal, scale.dtype or ir.DataType.FLOAT), scale)


def _layer_norm(w: IrWriting, x: ir.Value, scale: ir.Value, bias: ir.Value | None = None) -> Port:
    port = _standardise(w, x, _trailing_axes(w, x))
    factors = constant_of(scale)
    if factors is None or (factors != 1).any():
        port = w.op("Multiply", 1, port, scale)
    return port if bias is None else w.op("Add", 1, port, bias)


def _group_norm(w: IrWriting, *inputs: ir.Value) -> Port:
    if w.opset < _PER_CHANNEL_GROUP_NORM_OPSET:
        raise UntranslatableError("its scales are per group, as ONNX no longer has them")
    data = {"num_groups": w.get("num_groups"), "epsilon": w.get("epsilon", 1e-5)}
    return w.op("GroupNormalization", 12, *inputs, **data)


def _lp_norm(w: IrWriting, x: ir.Value) -> Port:
    norm = w.op(f"ReduceL{w.get('p', 2)}", 4, x, [w.get("axis", -1)], keep_dims=True)
    return w.op("Divide", 1, x, w.op("Maximum", 1, norm, like(x, float(np.finfo(np.float32).tiny))))


def _lrn(w: IrWriting, x: ir.Value) -> Port:
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0, "size": None}
    return w.op("LRN", 1, x, [1], **{key: w.get(key, value) for key, value in defaults.items()})


def _rank(w: IrWriting, x: ir.Value, k: Source, axis: int, largest: bool) -> Sequence[Port]:
    data = {"axis": axis, "mode": "max" if largest else "min", "sort": "value", "stable": True}
    ports = w.layer("TopK", 11, x, k, outputs=2, index_element_type="i64", **data).outputs
    ports[1].dtype = ir.DataType.INT64
    return ports


def _top_k(w: IrWriting, x: ir.Value, k: ir.Value) -> Sequence[Port]:
    return _rank(w, x, w.reshape(k, []), w.get("axis", -1), bool(w.get("largest", 1)))


def _arg_extreme(w: IrWriting, x: ir.Value) -> Port:
    if w.get("select_last_index", 0):
        raise UntranslatableError("IR has nothing like its attribute 'select_last_index'")
    axis = w.get("axis", 0)
    indices = _rank(w, x, scalar(1), axis, w.node.op_type == "ArgMax")[1]
    return indices if w.get("keepdims", 1) else w.op("Squeeze", 1, indices, [axis])


def _suppress(w: IrWriting, boxes: ir.Value, scores: ir.Value, *limits: ir.Value | None) -> Port:
    defaults = scalar(0), like(scores, 0), like(scores, float(np.finfo(np.float32).min))
    pairs = zip((*limits, None, None, None), defaults, strict=False)
    operands = [default if limit is None else w.reshape(limit, []) for limit, default in pairs]
    boxing = "center" if w.get("center_point_box", 0) else "corner"
    data = {"box_encoding": boxing, "sort_result_descending": False, "output_type": "i64"}
    layer = w.layer("NonMaxSuppression", 9, boxes, scores, *operands, outputs=3, **data)
    kept, _, count = layer.outputs
    count.dtype = ir.DataType.INT64
    return kept


def _cumulative_sum(w: IrWriting, x: ir.Value, axis: ir.Value) -> Port:
    flags = {key: bool(w.get(key, 0)) for key in ("exclusive", "reverse")}
    return w.op("CumSum", 3, x, w.reshape(axis, []), **flags)


WRITERS: dict[str, NodeWriter] = {
    **dict.fromkeys([*_REDUCTIONS, "ReduceSumSquare"], _reduce),
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "BatchNormalization": _batch_norm,
    "CumSum": _cumulative_sum,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda w, x: w.op("LogSoftmax", 5, x, axis=w.get("axis", -1)),
    "LpNormalization": _lp_norm,
    "NonMaxSuppression": _suppress,
    "RMSNormalization": _rms_norm,
    "Softmax": lambda w, x: w.op("SoftMax", 8, x, axis=w.get("axis", -1)),
    "TopK": _top_k,
}
