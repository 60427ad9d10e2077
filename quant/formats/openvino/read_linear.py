"""Readers of convolutions, matrix products and the bias that follows them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ....runtime.graph.nodes import attribute, constant_of, is_op
from ....runtime.graph.windows import Window
from .net import Port
from .operators import UntranslatableError
from .read_quantized import integer_bias
from .reading import IrReading, LayerReader
from .shapes import dims_of, full_sizes, padded_to_same, rank_of, sizes_of


def read_window(r: IrReading, kernel: list[int]) -> Window:
    layer, count = r.layer, len(kernel)
    mode = layer.text("auto_pad", "explicit")
    if mode not in ("explicit", "valid", "same_upper", "same_lower"):
        raise ValueError(f"'{mode}' is not a value of auto_pad")
    strides, dilations = (layer.integers(key, [1] * count) for key in ("strides", "dilations"))
    if not kernel or min(kernel + strides + dilations) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    before = after = [0] * count
    if mode == "explicit":
        before, after = layer.integers("pads_begin", before), layer.integers("pads_end", after)
    return Window(tuple(kernel), tuple(strides), tuple(dilations), tuple(before), tuple(after))


def padding(r: IrReading, window: Window, x: ir.Value) -> tuple[Window, dict[str, Any]]:
    """The window with any automatic padding worked out, and ONNX's attribute for its pads."""
    mode = r.layer.text("auto_pad", "explicit")
    padded = padded_to_same(window, x, mode == "same_upper") if mode.startswith("same") else window
    if padded is not None:
        return padded, {"pads": padded.pads}
    if max(window.dilations) > 1:  # onnxruntime has no automatic padding with dilation
        raise UntranslatableError
    return window, {"auto_pad": mode.upper()}


def _ungroup(r: IrReading, weights: ir.Value) -> tuple[ir.Value, int]:
    if not r.layer.type.startswith("Group"):
        return weights, 1
    groups, first, *rest = sizes_of(weights)
    return r.reshape(weights, [groups * first, *rest]), groups


def _check_channels(x: ir.Value, expected: int) -> None:
    if x.shape is not None and dims_of(x)[1] not in (None, expected):
        raise ValueError(f"its weights take {expected} channels, but its input is {x.shape}")


def _convolution(r: IrReading, x: ir.Value, weights: ir.Value) -> ir.Value:
    weights, groups = _ungroup(r, weights)
    channels, *kernel = sizes_of(weights, slice(1, None))
    _check_channels(x, channels * groups)
    window, pads = padding(r, read_window(r, kernel), x)
    if min(window.pads) < 0:  # crops, which ONNX leaves to Pad
        x = r.op("Pad", x, [0, 0, *window.before, 0, 0, *window.after])
        pads = {"pads": [0, 0] * len(kernel)}
    return r.op("Conv", x, weights, group=groups, **_geometry(window), **pads)


def _geometry(window: Window) -> dict[str, Sequence[int]]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}


def _transposed_convolution(
    r: IrReading, x: ir.Value, weights: ir.Value, output_shape: ir.Value | None = None
) -> ir.Value:
    weights, groups = _ungroup(r, weights)
    channels, _, *kernel = sizes_of(weights)
    _check_channels(x, channels)
    window = read_window(r, kernel)
    extra = r.layer.integers("output_padding", [0] * len(kernel))
    if output_shape is not None:
        full = full_sizes(window, x, extra)
        totals = [size - wanted for size, wanted in zip(full, r.fixed(output_shape), strict=True)]
        mode = r.layer.text("auto_pad", "explicit")
        if mode.startswith("same"):
            window = window.padded_by(totals, mode == "same_lower")  # the opposite of ONNX's names
        ends = [total - begin for total, begin in zip(totals, window.before, strict=True)]
        window = replace(window, after=tuple(max(end, 0) for end in ends))
        extra = [more + max(-end, 0) for more, end in zip(extra, ends, strict=True)]
    if any(more >= stride for more, stride in zip(extra, window.strides, strict=True)):
        raise UntranslatableError
    options = {
        "group": groups,
        "pads": window.pads,
        "output_padding": extra if any(extra) else None,
    }
    return r.op("ConvTranspose", x, weights, **options, **_geometry(window))


def swap_last_axes(r: IrReading, x: ir.Value) -> ir.Value:
    rank = rank_of(x)
    return x if rank < 2 else r.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def _are_matrices(*values: ir.Value | None) -> bool:
    return all(
        x is not None and x.shape is not None and len(x.shape) == 2 and x.dtype == ir.DataType.FLOAT
        for x in values
    )


def _matmul(r: IrReading, a: ir.Value, b: ir.Value) -> ir.Value:
    if r.layer.flag("transpose_a"):
        a = swap_last_axes(r, a)
    if not r.layer.flag("transpose_b"):
        return r.op("MatMul", a, b)
    if _are_matrices(a, b):
        return r.op("Gemm", a, b, transB=1)
    return r.op("MatMul", a, swap_last_axes(r, b))


def absorb_bias(r: IrReading, port: Port, x: ir.Value, bias: ir.Value) -> bool:
    """Makes an added constant the bias of the layer that made `x`, if it is per channel."""
    node, array = x.producer(), constant_of(bias)
    if node is None or port.layer.type not in READERS or port.readers - port.shape_readers > 1:
        return False
    is_product = is_op(node, "Gemm", "MatMul") and _are_matrices(*node.inputs)
    if not (is_product or is_op(node, "Conv", "ConvTranspose")):
        return False
    weights = node.inputs[1]
    if weights is None or weights.shape is None or (array is None and bias not in r.quantized):
        return False
    shape, rank = dims_of(weights), rank_of(weights)
    channels = shape[0] if node.op_type in ("Conv", "Gemm") else shape[1]
    if channels is None:
        return False
    if node.op_type == "ConvTranspose":
        channels *= attribute(node, "group")
    if (1,) * (rank - rank_of(bias)) + dims_of(bias) != (1, channels) + (1,) * (rank - 2):
        return False
    rounded = None if array is None else integer_bias(r, node, array.ravel())
    node.resize_inputs(3)
    node.replace_input_with(2, rounded or r.reshape(bias, [channels]))
    if is_product:
        node.op_type = "Gemm"
    return True


READERS: dict[str, LayerReader] = {
    "Convolution": _convolution,
    "ConvolutionBackpropData": _transposed_convolution,
    "GroupConvolution": _convolution,
    "GroupConvolutionBackpropData": _transposed_convolution,
    "MatMul": _matmul,
}
