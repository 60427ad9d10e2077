"""FakeQuantize, and Convert-Subtract-Multiply chains, to QuantizeLinear and DequantizeLinear."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import INT8, UINT8, Encoding, QuantizedArray, encoding_from_arrays
from ....runtime.graph.nodes import constant_of, is_op, made_by
from ....runtime.graph.operators import Trait, has_trait
from ....runtime.graph.qdq import DQ, Q, encoding_in, encoding_of, is_wide
from .fake_quantize import limits_of, scale_between
from .reading import IrReading, known
from .shapes import rank_of

_CODES = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)
_WIDE_LEVELS = 2**16


def read_fake_quantize(r: IrReading, x: ir.Value, *limits: ir.Value) -> ir.Value:
    if "early" in r.layer.notes:  # our writer's copy of the one after the next layer
        return x
    levels = r.layer.integer("levels")
    if levels < 2 or len(limits) != 4:
        raise ValueError("it needs five inputs and two levels or more")
    arrays = [array for array in map(known, limits) if array is not None]
    has_codes = levels <= 256 or (levels == _WIDE_LEVELS and known(x) is None)
    if len(arrays) == 4 and has_codes and x.dtype == ir.DataType.FLOAT:
        r.check_broadcast(weights := known(x), *arrays)
        arrays = np.broadcast_arrays(*arrays)
        if weights is not None:
            value = _quantize_weights(r, weights, levels, *arrays)
        else:
            value = _quantize_activation(r, x, levels, *arrays)
        if value is not None:
            return value
    return _spell_out(r, x, levels, *limits)


def _encoding_between(low: np.ndarray, high: np.ndarray, levels: int, rank: int) -> Encoding | None:
    found = scale_between(low, high, levels)
    return found and encoding_from_arrays(*found, rank)


def _noted_encoding(
    r: IrReading, low: np.ndarray, high: np.ndarray, levels: int, rank: int
) -> Encoding | None:
    """The encoding that our writer noted, since float32 limits lose a scale's last bit."""
    notes = r.layer.notes
    if "scale" not in notes or len(notes["scale"].split()) != low.size:
        return None
    scale = np.array(notes["scale"].split(), np.float32)
    dtype = f"{'int' if 'signed' in notes else 'uint'}{16 if levels == _WIDE_LEVELS else 8}"
    zero = np.array(notes["zero_point"].split(), dtype)
    noted = encoding_from_arrays(scale.reshape(low.shape), zero.reshape(low.shape), rank)
    return noted if noted and np.array_equal(limits_of(noted, rank), (low, high)) else None


def _quantize_activation(
    r: IrReading, x: ir.Value, levels: int, *limits: np.ndarray
) -> ir.Value | None:
    low, high, out_low, out_high = limits
    rank = 0 if low.size == 1 else rank_of(x)
    before = _noted_encoding(r, low, high, levels, rank)
    before = before or _encoding_between(low, high, levels, rank)
    same = np.array_equal((low, high), (out_low, out_high))
    after = before if same else _encoding_between(out_low, out_high, levels, rank)
    if before is None or after is None:
        return None
    if levels < 256 and low.size == 1:
        x = r.op("Clip", x, low.reshape(()), high.reshape(()))
    elif levels < 256:
        x = r.op("Min", x, high)
    return r.convert(DQ, r.quantize(x, before), after.as_type(before.dtype))


def _quantize_weights(
    r: IrReading, weights: np.ndarray, levels: int, *limits: np.ndarray
) -> ir.Value | None:
    low, high, out_low, out_high = limits
    dead = (out_low == 0) & (out_high == 0)  # an all-zero filter fits any encoding
    found = scale_between(out_low, np.where(dead, 1, out_high), levels)
    if found is None or not np.all((low < high) | dead) or not np.isfinite(weights).all():
        return None
    with np.errstate(all="ignore"):
        steps = np.rint((np.clip(weights, low, high) - low) / (high - low) * (levels - 1))
    steps, (scale, zero_point) = np.where(dead, 0, steps), found
    centred = steps - zero_point
    if centred.min() >= -128 and centred.max() <= 127:
        return r.dequantized(QuantizedArray.of(centred.astype(INT8), scale, np.int8(0)))
    return r.dequantized(QuantizedArray.of(steps.astype(UINT8), scale, zero_point))


def _spell_out(r: IrReading, x: ir.Value, levels: int, *limits: ir.Value) -> ir.Value:
    """The definition of FakeQuantize, for limits that no integer encoding has."""
    low, high, out_low, out_high = limits
    last = np.array(levels - 1, np.float32)
    fraction = r.op("Div", r.op("Sub", x, low), r.op("Sub", high, low))
    fraction = r.op("Div", r.op("Round", r.op("Mul", fraction, last)), last)
    inside = r.op("Add", r.op("Mul", fraction, r.op("Sub", out_high, out_low)), out_low)
    inside = r.op("Where", r.op("Greater", x, r.op("Max", low, high)), out_high, inside)
    return r.op("Where", r.op("Greater", x, r.op("Min", low, high)), inside, out_low)


def is_saturated(x: ir.Value, low: float, high: float) -> bool:
    """Whether these are the ends of the encoding that `x` already has."""
    encoding = encoding_of(x)
    return bool(encoding and limits_of(encoding, 0) == (low, high))


def as_quantize(r: IrReading, x: ir.Value, dtype: ir.DataType) -> ir.Value | None:
    """A FakeQuantize onto the integers of `dtype`, then a Convert to it, is one QuantizeLinear."""
    after = made_by(x, DQ)
    before = None if after is None else made_by(after.inputs[0], Q)
    if dtype not in _CODES or after is None or before is None:
        return None
    source, onto = before.inputs[0], encoding_in(after)
    assert source is not None and onto is not None
    if onto.dtype.itemsize != dtype.itemsize:
        return None
    if np.any(onto.scale != 1) or np.any(onto.as_type(dtype.numpy()).zero_point):
        return None
    return r.quantize(source, r.encodings[before].as_type(dtype.numpy()))


def as_dequantize(r: IrReading, x: ir.Value, factor: ir.Value) -> ir.Value | None:
    """(Convert(integers) - zero) * scale, where the integers are weights or were quantized."""
    subtract = made_by(x, "Sub")
    cast = made_by(x if subtract is None else subtract.inputs[0], "Cast")
    source = None if cast is None else cast.inputs[0]
    if source is None or source.dtype is None or x.dtype != ir.DataType.FLOAT:
        return None
    weights, quantize = constant_of(source), made_by(source, Q)
    is_bias = weights is not None and source.dtype == ir.DataType.INT32 and subtract is None
    is_ours = r.layer.notes.get("op") == DQ
    if not (is_bias or source.dtype in _CODES) or (weights is None and not (quantize or is_ours)):
        return None
    scale, zero = known(factor), np.zeros(()) if subtract is None else known(subtract.inputs[1])
    if scale is None or zero is None or x.shape != source.shape:
        return None
    r.check_broadcast(scale, zero)
    ends = np.iinfo(source.dtype.numpy())
    if not np.array_equal(zero, np.clip(np.rint(zero), ends.min, ends.max)):
        return None
    rank = 0 if scale.size == zero.size == 1 else rank_of(source)
    zero = zero.astype(ends.dtype)
    if weights is not None:
        fits = np.broadcast_shapes(weights.shape, scale.shape) == weights.shape
        return r.dequantized(QuantizedArray.of(weights, scale, zero)) if fits else None
    if (encoding := encoding_from_arrays(scale, zero, rank)) is None:
        return None
    if quantize is not None:
        _share_scale(r, quantize, encoding.scale)
    return r.convert(DQ, source, encoding)


def _share_scale(r: IrReading, quantize: ir.Node, exact: np.ndarray) -> None:
    """Replaces a Q's scale, worked out from rounded limits, by the exact one that its DQ states."""
    derived = constant_of(quantize.inputs[1])
    assert derived is not None
    if derived.size == exact.size and np.allclose(derived, exact.ravel(), rtol=3e-7, atol=0):
        quantize.replace_input_with(1, r.const(exact.reshape(derived.shape)))


def integer_bias(r: IrReading, node: ir.Node, bias: np.ndarray) -> ir.Value | None:
    """A float bias as the int32 that integer kernels add to the sums, if `node` is quantized."""
    x, weights = node.inputs[:2]
    while (mover := x and x.producer()) and _keeps_encoding(mover):
        x = mover.inputs[0]
    x = made_by(x, DQ)
    input_scale = None if x is None else constant_of(x.inputs[1])
    if input_scale is None or input_scale.ndim or weights not in r.quantized:
        return None
    if x and is_wide(encoding_in(x)):  # OpenVINO runs such a layer in float
        return None
    stored = r.quantized[weights]
    axis = 0 if node.op_type == "Conv" or "transB" in node.attributes else 1  # of the outputs
    if stored.axes not in ([], [axis]) or stored.scale.size not in (1, bias.size):
        return None
    scale = input_scale * stored.scale.ravel()
    with np.errstate(all="ignore"):
        steps = np.rint(bias.astype(np.float64) / scale)
    if not np.all(abs(steps) < 2**30):  # leaves room for the sum itself
        return None
    return r.dequantized(QuantizedArray.of(steps.astype(np.int32), scale, np.int32(0)))


def _keeps_encoding(node: ir.Node) -> bool:
    """NNCF puts no FakeQuantize after these."""
    return has_trait(node, Trait.REARRANGING) or is_op(node, "MaxPool")
