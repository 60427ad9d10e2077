"""QuantizeLinear and DequantizeLinear as FakeQuantize, and as integer constants with scales."""

import numpy as np
import onnx_ir as ir

from ...graph import attribute, constant_of, is_op, name_of, operand
from .grids import Grid, QuantizedArray
from .net import Port
from .operators import UntranslatableError
from .shapes import rank_of
from .writing import NodeWriter, Writing, required


def _grid(node: ir.Node) -> Grid:
    x, scale, zero = (operand(node, index) for index in range(3))
    assert x is not None and scale is not None
    if attribute(node, "block_size", 0):
        raise UntranslatableError("its scales are per block")
    integers = node.outputs[0] if node.op_type == "QuantizeLinear" else x
    dtype = (integers.dtype or ir.DataType.UINT8).numpy()
    scales, zeros = required(scale), np.zeros((), dtype) if zero is None else required(zero)
    if zeros.dtype.kind not in "iu":
        raise UntranslatableError(f"it quantizes to {zeros.dtype}")
    if not np.isfinite(scales).all():
        raise UntranslatableError("its scale is not finite")
    if scales.size == 1:
        return Grid.of(scales, zeros, 0)
    shape = [1] * rank_of(x)
    shape[attribute(node, "axis", 1)] = -1
    return Grid.of(scales.reshape(shape), zeros.reshape(shape), len(shape))


def _fake_quantize(w: Writing, x: ir.Value, grid: Grid, onto: Grid) -> Port:
    limits = [w.const(limit) for limit in grid.limits()]
    limits += limits if onto is grid else [w.const(limit) for limit in onto.limits()]
    levels = 256**grid.zero.itemsize
    port = w.op("FakeQuantize", 1, x, *limits, levels=levels, auto_broadcast="numpy")
    port.dims = w.port(x).dims
    if levels == 256:
        port.layer.notes["scale"] = " ".join(map(str, grid.scale.ravel()))
        port.layer.notes["zero_point"] = " ".join(map(str, grid.zero.ravel()))
        if grid.zero.dtype == np.int8:
            port.layer.notes["signed"] = "true"
    return port


def _quantize(w: Writing, x: ir.Value, *_: ir.Value | None) -> Port:
    """The integers themselves, which are dropped later unless something else reads them."""
    grid = _grid(w.node)
    unit = Grid(np.ones((), np.float32), np.zeros((), grid.zero.dtype))
    return w.convert(_fake_quantize(w, x, grid, unit), ir.DataType.from_numpy(grid.zero.dtype))


def _dequantize(w: Writing, x: ir.Value, *_: ir.Value | None) -> Port:
    grid, quantize = _grid(w.node), x.producer()
    if (integers := constant_of(x)) is not None:
        return w.weights(QuantizedArray(integers, grid))
    source = quantize.inputs[0] if quantize and is_op(quantize, "QuantizeLinear") else None
    if quantize is None or source is None or not grid.equals(_grid(quantize)):
        return w.marked(w.dequantize(x, grid.scale, grid.zero))
    if x not in w.fake_quantized:
        w.fake_quantized[x] = _fake_quantize(w, source, grid, grid)
        w.fake_quantized[x].layer.name = name_of(w.node)
    return w.fake_quantized[x]


WRITERS: dict[str, NodeWriter] = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
