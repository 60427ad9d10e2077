"""FakeQuantize, and Convert-Subtract-Multiply chains, to QuantizeLinear and DequantizeLinear."""

import numpy as np
import onnx_ir as ir

from ...graph import constant_of, is_op
from .grids import Grid, QuantizedArray
from .operators import UntranslatableError
from .reading import Reading, known
from .shapes import rank_of

_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)
_OFF_GRID = 0.01  # steps by which zero may miss a level; f16 limits miss by more and stay exact


def read_fake_quantize(r: Reading, x: ir.Value, *limits: ir.Value) -> ir.Value:
    if r.layer.text("auto_broadcast", "numpy") == "pdpd":
        raise UntranslatableError
    levels = r.layer.integer("levels")
    if levels < 2 or len(limits) != 4:
        raise ValueError("it needs five inputs and two levels or more")
    arrays = [array for array in map(known, limits) if array is not None]
    if len(arrays) == 4 and levels <= 256 and x.dtype == ir.DataType.FLOAT:
        r.check_broadcast(weights := known(x), *arrays)
        arrays = np.broadcast_arrays(*arrays)
        if weights is not None:
            value = _quantize_weights(r, weights, levels, *arrays)
        else:
            value = _quantize_activation(r, x, levels, *arrays)
        if value is not None:
            return value
    return _spell_out(r, x, levels, *limits)


def _grid_between(low: np.ndarray, high: np.ndarray, levels: int, rank: int) -> Grid | None:
    """The uint8 grid whose first level is `low` and whose last is `high`, if zero is on it."""
    with np.errstate(all="ignore"):
        scale = ((high.astype(np.float64) - low) / (levels - 1)).astype(np.float32)
        zero = -low.astype(np.float64) / scale
        nearest = np.clip(np.rint(zero), 0, 255)
        fits = (scale > 0) & np.isfinite(scale) & (abs(zero - nearest) <= _OFF_GRID)
    return Grid.of(scale, nearest.astype(np.uint8), rank) if np.all(fits) else None


def _noted_grid(r: Reading, low: np.ndarray, high: np.ndarray) -> Grid | None:
    """Rounded limits do not give a scale's last bit, so our own files note it."""
    notes = r.layer.notes
    if "scale" not in notes or len(notes["scale"].split()) != low.size:
        return None
    scale = np.array(notes["scale"].split(), np.float32)
    zero = np.array(notes["zero_point"].split(), np.int8 if "signed" in notes else np.uint8)
    grid = Grid.of(scale.reshape(low.shape), zero.reshape(low.shape), low.ndim)
    return grid if np.array_equal(grid.limits(), (low, high)) else None


def _as_type(grid: Grid, dtype: np.dtype) -> Grid:
    shift = np.iinfo(dtype).min - np.iinfo(grid.zero.dtype).min
    return Grid(grid.scale, np.asarray(grid.zero.astype(np.int32) + shift, dtype))


def _quantize_activation(
    r: Reading, x: ir.Value, levels: int, *limits: np.ndarray
) -> ir.Value | None:
    low, high, out_low, out_high = limits
    rank = 0 if low.size == 1 else rank_of(x)
    before = _noted_grid(r, low, high) or _grid_between(low, high, levels, rank)
    same = np.array_equal((low, high), (out_low, out_high))
    after = before if same else _grid_between(out_low, out_high, levels, rank)
    if before is None or after is None or len(before.axes) > 1:
        return None
    if levels < 256 and low.size == 1:
        x = r.op("Clip", x, low.reshape(()), high.reshape(()))
    elif levels < 256:
        x = r.op("Min", x, high)
    return r.on_grid("DequantizeLinear", r.quantize(x, before), _as_type(after, before.zero.dtype))


def _quantize_weights(
    r: Reading, weights: np.ndarray, levels: int, *limits: np.ndarray
) -> ir.Value | None:
    low, high, out_low, out_high = limits
    dead = (out_low == 0) & (out_high == 0)  # an all-zero filter fits any grid
    grid = _grid_between(out_low, np.where(dead, 1, out_high), levels, weights.ndim)
    if grid is None or not np.all((low < high) | dead) or not np.isfinite(weights).all():
        return None
    with np.errstate(all="ignore"):
        steps = np.rint((np.clip(weights, low, high) - low) / (high - low) * (levels - 1))
    steps = np.where(dead, 0, steps)
    centred = steps - grid.zero
    if centred.min() >= -128 and centred.max() <= 127:
        symmetric = Grid(grid.scale, np.zeros(grid.scale.shape, np.int8))
        return r.dequantized(QuantizedArray(centred.astype(np.int8), symmetric))
    return r.dequantized(QuantizedArray(steps.astype(np.uint8), grid))


def _spell_out(r: Reading, x: ir.Value, levels: int, *limits: ir.Value) -> ir.Value:
    """The definition of FakeQuantize, for limits that no integer grid has."""
    low, high, out_low, out_high = limits
    last = np.array(levels - 1, np.float32)
    fraction = r.op("Div", r.op("Sub", x, low), r.op("Sub", high, low))
    fraction = r.op("Div", r.op("Round", r.op("Mul", fraction, last)), last)
    inside = r.op("Add", r.op("Mul", fraction, r.op("Sub", out_high, out_low)), out_low)
    inside = r.op("Where", r.op("Greater", x, r.op("Max", low, high)), out_high, inside)
    return r.op("Where", r.op("Greater", x, r.op("Min", low, high)), inside, out_low)


def _made_by(x: ir.Value | None, *op_types: str) -> ir.Node | None:
    producer = None if x is None else x.producer()
    return producer if is_op(producer, *op_types) else None


def as_quantize(r: Reading, x: ir.Value, dtype: ir.DataType) -> ir.Value | None:
    """A FakeQuantize onto the integers of `dtype`, then a Convert to it, is one QuantizeLinear."""
    after = _made_by(x, "DequantizeLinear")
    before = None if after is None else _made_by(after.inputs[0], "QuantizeLinear")
    if dtype not in _BYTES or after is None or before is None:
        return None
    source, (scale, zero) = before.inputs[0], map(constant_of, after.inputs[1:])
    assert source is not None and scale is not None and zero is not None
    if np.any(scale != 1) or _as_type(Grid(scale, zero), dtype.numpy()).zero.any():
        return None
    return r.quantize(source, _as_type(r.grids[before], dtype.numpy()))


def as_dequantize(r: Reading, x: ir.Value, factor: ir.Value) -> ir.Value | None:
    """(Convert(integers) - zero) * scale, where the integers are weights or were quantized."""
    subtract = _made_by(x, "Sub")
    cast = _made_by(x if subtract is None else subtract.inputs[0], "Cast")
    source = None if cast is None else cast.inputs[0]
    if source is None or source.dtype is None or x.dtype != ir.DataType.FLOAT:
        return None
    weights, quantize = constant_of(source), _made_by(source, "QuantizeLinear")
    is_bias = weights is not None and source.dtype == ir.DataType.INT32 and subtract is None
    is_ours = r.layer.notes.get("op") == "DequantizeLinear"
    if not (is_bias or source.dtype in _BYTES) or (weights is None and not (quantize or is_ours)):
        return None
    scale, zero = known(factor), np.zeros(()) if subtract is None else known(subtract.inputs[1])
    if scale is None or zero is None or x.shape != source.shape:
        return None
    r.check_broadcast(scale, zero)
    ends = np.iinfo(source.dtype.numpy())
    if not np.array_equal(zero, np.clip(np.rint(zero), ends.min, ends.max)):
        return None
    rank = 0 if scale.size == zero.size == 1 else rank_of(source)
    grid = Grid.of(scale, zero.astype(ends.dtype), rank)
    if weights is not None:
        fits = np.broadcast_shapes(weights.shape, scale.shape) == weights.shape
        return r.dequantized(QuantizedArray(weights, grid)) if fits else None
    if len(grid.axes) > 1:
        return None
    if quantize is not None:
        _share_scale(r, quantize, grid.scale)
    return r.on_grid("DequantizeLinear", source, grid)


def _share_scale(r: Reading, quantize: ir.Node, exact: np.ndarray) -> None:
    """A scale worked out from rounded limits gives way to the same one stated outright."""
    derived = constant_of(quantize.inputs[1])
    assert derived is not None
    if derived.size == exact.size and np.allclose(derived, exact.ravel(), rtol=3e-7, atol=0):
        quantize.replace_input_with(1, r.const(exact.reshape(derived.shape)))


def integer_bias(r: Reading, node: ir.Node, bias: np.ndarray) -> ir.Value | None:
    """A float bias on the accumulator's grid, as integer kernels add it, if `node` has one."""
    x, weights = node.inputs[:2]
    while mover := _made_by(x, "Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose"):
        x = mover.inputs[0]  # these keep the grid, so NNCF puts no FakeQuantize after them
    x = _made_by(x, "DequantizeLinear")
    input_scale = None if x is None else constant_of(x.inputs[1])
    if input_scale is None or input_scale.ndim or weights not in r.quantized:
        return None
    grid = r.quantized[weights].grid
    outputs_first = node.op_type == "Conv" or "transB" in node.attributes
    if grid.axes not in ([], [0 if outputs_first else 1]) or grid.scale.size not in (1, bias.size):
        return None
    scale = input_scale * grid.scale.ravel()
    with np.errstate(all="ignore"):
        steps = np.rint(bias.astype(np.float64) / scale)
    if not np.all(abs(steps) < 2**30):  # leaves room for the sum itself
        return None
    grid = Grid.of(scale, np.zeros((), np.int32), 1)
    return r.dequantized(QuantizedArray(steps.astype(np.int32), grid))
