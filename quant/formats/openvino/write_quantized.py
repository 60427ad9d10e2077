"""QuantizeLinear and DequantizeLinear as FakeQuantize, and as integer constants with scales."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import Encoding, QuantizedArray, step_count
from ....runtime.graph.nodes import attribute, constant_of, is_op, made_by, name_of
from ....runtime.graph.qdq import DQ, Q, encoding_in, is_wide
from .fake_quantize import limits_of
from .net import Port
from .operators import UntranslatableError
from .shapes import rank_of
from .writing import IrWriting, NodeWriter, required


def _encoding(node: ir.Node) -> Encoding:
    if attribute(node, "block_size", 0):
        raise UntranslatableError("its scales are per block")
    operands = [required(value) for value in node.inputs[1:] if value]
    if (encoding := encoding_in(node)) is None or encoding.dtype.kind not in "iu":
        raise UntranslatableError(f"it quantizes to {operands[-1].dtype}")
    if not np.isfinite(encoding.scale).all():
        raise UntranslatableError("its scale is not finite")
    return encoding


def _rank(x: ir.Value, encoding: Encoding) -> int:
    return 0 if encoding.axis is None else rank_of(x)


def _fake_quantize(w: IrWriting, x: ir.Value, encoding: Encoding, onto: Encoding) -> Port:
    limits = [w.const(limit) for limit in limits_of(encoding, _rank(x, encoding))]
    limits += limits if onto is encoding else [w.const(limit) for limit in limits_of(onto, 0)]
    levels = step_count(encoding.dtype) + 1
    port = w.op("FakeQuantize", 1, x, *limits, levels=levels, auto_broadcast="numpy")
    port.dims = w.port(x).dims
    if levels in (2**8, 2**16):
        port.layer.notes["scale"] = " ".join(map(str, encoding.scale.ravel()))
        port.layer.notes["zero_point"] = " ".join(map(str, np.ravel(encoding.zero_point)))
        if encoding.dtype.kind == "i":
            port.layer.notes["signed"] = "true"
    return port


def _quantize(w: IrWriting, x: ir.Value, *_: ir.Value | None) -> Port:
    """Gives the codes themselves. A matching DQ bypasses them, so they are usually dropped."""
    encoding = _encoding(w.node)
    unit = Encoding(1, 0, encoding.dtype)
    return w.convert(_fake_quantize(w, x, encoding, unit), ir.DataType.from_numpy(encoding.dtype))


def _dequantize(w: IrWriting, x: ir.Value, *_: ir.Value | None) -> Port:
    encoding, quantize = _encoding(w.node), made_by(x, Q)
    if (integers := constant_of(x)) is not None:
        return w.weights(QuantizedArray(integers, *encoding.broadcast(integers.ndim)))
    source = quantize and quantize.inputs[0]
    if quantize is None or source is None or encoding != _encoding(quantize):
        return w.marked(w.dequantize(x, *encoding.broadcast(_rank(x, encoding))))
    if x not in w.fake_quantized:
        port = _fake_quantize(w, source, encoding, encoding)
        port.layer.name = name_of(w.node)
        is_clamped = is_wide(encoding) or _is_looked_up(w, source)
        w.fake_quantized[x] = _saturated(w, port, encoding, x) if is_clamped else port
    return w.fake_quantized[x]


def rounded_early(w: IrWriting, x: ir.Value) -> Port:
    """The input of a maximum or minimum, rounded as its result will be, which changes no value.
    OpenVINO gets one wrong that takes floats and gives codes."""
    readers = w.node.outputs[0].consumers()
    encoding = encoding_in(readers[0]) if len(readers) == 1 and is_op(readers[0], Q) else None
    is_plain = encoding and encoding.axis is None and encoding.dtype in (np.uint8, np.int8)
    if not (encoding and is_plain) or w.node.outputs[0].is_graph_output() or made_by(x, DQ):
        return w.port(x)
    port = _fake_quantize(w, x, encoding, encoding)
    port.layer.notes["early"] = "true"
    return port


def _is_looked_up(w: IrWriting, x: ir.Value) -> bool:
    """Rows picked by position become constant once sizes are fixed. Without a Clamp, OpenVINO
    then merges the next Mul's factors into their FakeQuantize, and cannot compile that."""
    gather = made_by(x, "Gather")
    return gather is not None and gather.inputs[0] in w.quantized


def _saturated(w: IrWriting, port: Port, encoding: Encoding, x: ir.Value) -> Port:
    """OpenVINO removes a 16-bit FakeQuantize, and with it any Relu that its range stands for."""
    low, high = limits_of(encoding, _rank(x, encoding))
    if encoding.axis is None:
        return w.op("Clamp", 1, port, min=float(low), max=float(high))
    return w.op("Minimum", 1, w.op("Maximum", 1, port, low), high)


WRITERS: dict[str, NodeWriter] = {DQ: _dequantize, "QuantizeLinear": _quantize}
