"""Writers of convolutions and matrix products. In IR their bias is a separate Add."""

from typing import Any

import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, is_op, name_of
from ....runtime.graph.windows import Window
from .net import Port
from .operators import UntranslatableError
from .reading import like
from .shapes import dims_of, full_sizes, sizes_of
from .writing import IrWriting, NodeWriter, Source


def geometry(window: Window, auto_pad: str = "explicit") -> dict[str, Any]:
    pads = {"pads_begin": window.before, "pads_end": window.after, "auto_pad": auto_pad}
    return {"strides": window.strides, **pads}


def auto_pad_of(w: IrWriting) -> str:
    mode = w.get("auto_pad", "NOTSET")
    return mode.lower() if mode.startswith("SAME") else "explicit"


def _grouped(w: IrWriting, kind: str, weights: ir.Value) -> tuple[str, Source]:
    groups = w.get("group", 1)
    if groups == 1:
        return kind, weights
    first, *rest = sizes_of(weights)
    return f"Group{kind}", w.reshape(weights, [groups, first // groups, *rest])


def _add_bias(w: IrWriting, port: Port, bias: Source | None) -> Port:
    """The operator keeps the node's name, and the sum gets the tensor's."""
    output = w.node.outputs[0]
    port.layer.name = name_of(w.node)
    port.dims = () if output.shape is None else dims_of(output)
    return port if bias is None else w.op("Add", 1, port, bias)


def _channel_bias(w: IrWriting, bias: ir.Value | None, window: Window) -> Port | None:
    return None if bias is None else w.reshape(bias, [1, -1] + [1] * len(window.kernel))


def _conv(w: IrWriting, x: ir.Value, weights: ir.Value, bias: ir.Value | None = None) -> Port:
    window = Window.of(w.node, list(w.get("kernel_shape") or sizes_of(weights, slice(2, None))))
    kind, filters = _grouped(w, "Convolution", weights)
    data = geometry(window, auto_pad_of(w))
    port = w.op(kind, 1, x, filters, dilations=window.dilations, **data)
    return _add_bias(w, port, _channel_bias(w, bias, window))


def _conv_transpose(
    w: IrWriting, x: ir.Value, weights: ir.Value, bias: ir.Value | None = None
) -> Port:
    window = Window.of(w.node, sizes_of(weights, slice(2, None)))
    count = len(window.kernel)
    extra, wanted = list(w.get("output_padding", [0] * count)), w.get("output_shape")
    if wanted or auto_pad_of(w) != "explicit":
        if wanted:
            pairs = zip(full_sizes(window, x, extra), wanted[-count:], strict=True)
            totals = [full - size for full, size in pairs]
            extra = [more + max(-total, 0) for more, total in zip(extra, totals, strict=True)]
        else:
            axes = zip(window.reaches, extra, window.strides, strict=True)
            totals = [span + more - stride for span, more, stride in axes]
            if min(totals) < 0:
                raise UntranslatableError("runtimes disagree on SAME with a stride over the kernel")
        window = window.padded_by(totals, odd_at_end=auto_pad_of(w) == "same_upper")
    kind, filters = _grouped(w, "ConvolutionBackpropData", weights)
    # OpenVINO packs a constant once, and so gets one wrong that a Conv reads too.
    is_tied = any(is_op(reader, "Conv") for reader in weights.consumers())
    if is_tied and filters is weights and (array := constant_of(weights)) is not None:
        filters = w.const(array)
    data = geometry(window) | {"dilations": window.dilations, "output_padding": extra}
    return _add_bias(w, w.op(kind, 1, x, filters, **data), _channel_bias(w, bias, window))


def _gemm(w: IrWriting, a: ir.Value, b: ir.Value, c: ir.Value | None = None) -> Port:
    flips = {"transpose_a": bool(w.get("transA", 0)), "transpose_b": bool(w.get("transB", 0))}
    port = w.op("MatMul", 1, a, b, **flips)
    if (alpha := w.get("alpha", 1)) != 1:
        port = w.op("Multiply", 1, port, like(a, alpha))
    bias: Source | None = c
    if c is not None and (beta := w.get("beta", 1)) != 1:
        bias = w.op("Multiply", 1, c, like(c, beta))
    elif c is not None and c.shape is not None and len(c.shape) == 1:
        bias = w.reshape(c, [1, -1])
    return _add_bias(w, port, bias)


WRITERS: dict[str, NodeWriter] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": lambda w, *xs: w.op("Einsum", 7, *xs, equation=w.get("equation").replace(" ", "")),
    "Gemm": _gemm,
    "MatMul": lambda w, a, b: w.op("MatMul", 1, a, b, transpose_a=False, transpose_b=False),
}
