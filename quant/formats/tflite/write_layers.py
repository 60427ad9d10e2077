"""Convolutions, dense layers and pools as TFLite operators."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import INT8, INT16, INT32, Encoding, code_range
from ....runtime.graph.layers import matmul_bias_add
from ....runtime.graph.nodes import (
    attribute,
    has_further_outputs,
    is_op,
    name_of,
    operand,
    other_operand,
)
from ....runtime.graph.qdq import is_wide
from ....runtime.graph.walks import rounded_bias_add
from ....runtime.graph.windows import Taps, Window
from .encodings import with_exact_one
from .network import Tensor
from .writing import (
    FLOAT,
    NHWC,
    NodeWriter,
    Placed,
    TfliteWriting,
    UnwritableError,
    check_type,
    constant,
    dims,
    in_order,
    ints,
    rounded_constant,
)

_NWC = (0, 2, 1)
# The weight code of a constant gain. Two of them obey the pair rule, and it is large enough to
# give the bias a fine scale.
_GAIN_CODE = 32
_MOST_BIAS = 0.95  # of what a sum can hold; the products need the rest


def layer_operands(
    x: Tensor,
    weights: Sequence[np.ndarray],
    bias: np.ndarray | None,
    axis: int,
    name: str,
    has_short_sums: bool = False,
    is_dense: bool = False,
) -> list[Tensor]:
    """The weights and bias for the input `x`. Outputs are counted along `axis`.

    `weights` is one float array, or two: the codes less their zero point, and each code's scale.
    """
    outputs = weights[0].shape[axis]
    bias = np.broadcast_to(np.zeros(1) if bias is None else bias.ravel(), outputs)
    if len(weights) == 1:
        pairs = ((weights[0], "weight"), (bias, "bias"))
        return [constant(array.astype(FLOAT), f"{name}.{role}") for array, role in pairs]
    assert x.encoding is not None
    by_output = np.moveaxis(weights[1], axis, 0).reshape(outputs, -1).astype(FLOAT)
    scales = by_output.max(axis=1)
    if np.any((by_output != scales[:, None]) & (by_output != 0)):
        raise UnwritableError("its weights have more than one scale for an output channel")
    if np.abs(weights[0]).max() > 127:
        raise UnwritableError("its weights reach further than 127 steps from their zero point")
    # The 16-bit kernels take sums of 48 bits, and half of that range is left for the products.
    is_long = is_wide(x.encoding) and not has_short_sums
    dtype, most = (np.dtype("i8"), 2**46) if is_long else (INT32, 2**31 - 1)
    # A bias that does not fit gets larger steps. Beside it, the products hardly count.
    codes, needed = weights[0], np.abs(bias) / (float(x.encoding.scale) * most)
    if (overflows := needed > _MOST_BIAS * scales).any():
        coarser = np.where(overflows, 2 * needed, scales).astype(FLOAT)
        shares = np.divide(scales, coarser, np.ones(outputs), where=overflows)
        codes, scales = (
            np.moveaxis(np.rint(np.moveaxis(codes, axis, -1) * shares), -1, axis),
            coarser,
        )
    is_one = is_dense and np.ptp(scales) == 0
    own = Encoding(scales[0], 0, INT8) if is_one else Encoding(scales, 0, INT8, axis)
    of_bias = Encoding(x.encoding.scale * own.scale, 0, dtype, None if is_one else 0)
    steps = np.rint(bias / np.maximum(of_bias.scale, np.finfo(FLOAT).tiny, dtype=np.float64))
    return [
        constant(codes.astype(INT8), f"{name}.weight", own),
        constant(steps.astype(dtype), f"{name}.bias", of_bias),
    ]


def weighted_sums(
    w: TfliteWriting,
    x: Tensor,
    gain: float,
    shift: float,
    encoding: Encoding | None,
    kernel: Sequence[int] = (1, 1),
    shape: Sequence[int] | None = None,
    **window: Any,
) -> Tensor:
    """gain * (the sum over each window) + shift, with one rounding: a depthwise convolution."""
    gains = np.full((1, *kernel, x.shape[3]), gain)
    weights = [np.sign(gains) * _GAIN_CODE, np.abs(gains) / _GAIN_CODE] if encoding else [gains]
    operands = layer_operands(x, weights, np.array(shift), 3, w.name)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1, "depth_multiplier": 1} | window
    return w.op("DEPTHWISE_CONV_2D", [x, *operands], shape or x.shape, encoding, **options)


class _Layer:
    """A layer's input, and its weights in whichever form it will run with."""

    def __init__(self, w: TfliteWriting, node: ir.Node) -> None:
        self._w, self._node = w, node
        codes = w.codes.get(node.inputs[1]) if node.inputs[1] else None
        add = self.bias_add = rounded_bias_add(node) if codes else matmul_bias_add(node)
        self._bias = other_operand(add, node.outputs[0]) if add else operand(node, 2)
        self.encoding = w.encoding_after(node, last=add) if codes else None
        x, perm = w.stored(node.inputs[0])
        # With bytes' own steps, sums fit an int32 bias, for which LiteRT has far faster kernels.
        is_plain = node.op_type != "ConvTranspose" and attribute(node, "group", 1) == 1
        is_plain = is_plain and w.target.short_wide_bias
        self._has_short_sums = is_plain and is_wide(self.encoding) and not is_wide(x.encoding)
        if self._has_short_sums and x.encoding:
            self.source = Placed(w.converted(x, Encoding(x.encoding.scale, 0, INT16)), perm)
        else:
            self.source = w.source(node, self.encoding)
        check_type("CONV_2D", self.source.tensor)  # every kind of layer takes the same types
        if codes and self.encoding:
            self.arrays = list(np.broadcast_arrays(codes.centred().astype(INT32), codes.scale))
        else:
            self.arrays = [w.required(node.inputs[1])]
        self.result, self.activation = w.fuse_activation(add or node)

    def operands(self, x: Tensor, arrays: Sequence[np.ndarray], axis: int = 0) -> list[Tensor]:
        bias = self._bias and self._w.required(self._bias)
        name, is_dense = name_of(self._node), is_op(self._node, "Gemm", "MatMul")
        return layer_operands(x, arrays, bias, axis, name, self._has_short_sums, is_dense)


def _image(w: TfliteWriting, placed: Placed) -> Tensor:
    """As NHWC. A signal with one spatial axis becomes an image of one row."""
    if len(placed.perm) == 4:
        return w.arranged(placed, NHWC)
    if len(placed.perm) != 3:
        raise UnwritableError("it has more than two spatial axes")
    x = w.arranged(placed, _NWC)
    return w.reshape(x, [x.shape[0], 1, *x.shape[1:]])


def _image_shape(value: ir.Value) -> list[int]:
    batch, channels, *space = dims(value)
    return [batch, *_two(space, 1), channels]


def _place_image(w: TfliteWriting, value: ir.Value, y: Tensor) -> None:
    perm = NHWC if len(dims(value)) == 4 else _NWC
    w.placed[value] = Placed(w.reshape(y, [dims(value)[axis] for axis in perm]), perm)


def _two(sizes: Sequence[int], fill: int) -> list[int]:
    return [fill, *sizes][-2:]


def _window(node: ir.Node, kernel: Sequence[int]) -> Taps:
    inputs, outputs = (tuple(dims(value)[2:]) for value in (node.inputs[0], node.outputs[0]))
    return Window.of(node, kernel).over(inputs, outputs)


def _named_padding(window: Taps) -> str | None:
    if not any(window.before + window.after):
        return "VALID"
    fills = window.outputs == tuple(-(np.negative(window.inputs) // window.strides))
    centred = all(0 <= a - b <= 1 for b, a in zip(window.before, window.after, strict=True))
    return "SAME" if fills and centred else None


def _padded(
    w: TfliteWriting, x: Tensor, window: Taps, lowest: bool = False
) -> tuple[Tensor, dict[str, Any]]:
    """The input, with any padding that TFLite has no name for, and the window's options."""
    (stride_h, stride_w), padding = _two(window.strides, 1), _named_padding(window)
    options = {"padding": padding or "VALID", "stride_h": stride_h, "stride_w": stride_w}
    if padding is not None:
        return x, options
    pads = np.array([[0, *_two(side, 0), 0] for side in (window.before, window.after)]).T
    shape = (x.shape + pads.sum(axis=1)).tolist()
    if not lowest or (x.encoding and x.encoding.zero_point == -128):
        return w.move("PAD", x, shape, ints(pads)), options
    fill = (
        np.array(code_range(x.dtype)[0], x.dtype) if x.encoding else np.array(np.finfo(FLOAT).min)
    )
    return w.move("PADV2", x, shape, ints(pads), constant(fill, encoding=x.encoding)), options


def _channels_last(filters: np.ndarray) -> np.ndarray:
    """[output, input, *kernel] to [output, height, width, input]."""
    return filters.reshape(*filters.shape[:2], *_two(filters.shape[2:], 1)).transpose(NHWC)


def _conv(w: TfliteWriting, node: ir.Node) -> None:
    layer = _Layer(w, node)
    x, window = _image(w, layer.source), _window(node, layer.arrays[0].shape[2:])
    window, thinning = _with_short_strides(w, node, window)
    x, options = _padded(w, x, window)
    options["dilation_h_factor"], options["dilation_w_factor"] = _two(window.dilations, 1)
    filters, shape = list(map(_channels_last, layer.arrays)), _image_shape(layer.result)
    if attribute(node, "group", 1) == x.shape[3] > 1:
        kind, options["depth_multiplier"] = "DEPTHWISE_CONV_2D", shape[3] // x.shape[3]
        operands = layer.operands(x, [array.swapaxes(0, 3) for array in filters], 3)
    else:
        kind, operands = "CONV_2D", layer.operands(x, filters)
    made = [shape[0], *_two(window.outputs, 1), shape[3]]
    y = w.op(kind, [x, *operands], made, layer.encoding, activation=layer.activation, **options)
    if made != shape:
        steps = ints([1, *_two(thinning, 1), 1])
        y = w.move("STRIDED_SLICE", y, shape, ints([0] * 4), ints(made), steps)
    _place_image(w, layer.result, y)


def _with_short_strides(w: TfliteWriting, node: ir.Node, window: Taps) -> tuple[Taps, list[int]]:
    """A window that the target takes, and the steps at which its results are those wanted."""
    most = w.target.longest_stride
    is_padded = any(window.before + window.after)
    is_plain = not is_padded and attribute(node, "group", 1) == max(window.dilations) == 1
    if most is None or max(window.strides) <= most or is_plain:
        return window, [1] * len(window.strides)
    strides = [max(n for n in range(1, most + 1) if s % n == 0) for s in window.strides]
    room = np.sum([window.inputs, window.before, window.after], axis=0)
    room -= np.multiply(np.subtract(window.kernel, 1), window.dilations) + 1
    shorter = replace(window, strides=tuple(strides), outputs=tuple((room // strides + 1).tolist()))
    return shorter, np.floor_divide(window.strides, strides).tolist()


def _conv_transpose(w: TfliteWriting, node: ir.Node) -> None:
    """TFLite's has no groups or dilations, so zeros fill the kernel in their place."""
    layer, groups = _Layer(w, node), attribute(node, "group", 1)
    x, shape = _image(w, layer.source), _image_shape(layer.result)
    strides, dilations = (_two(attribute(node, key, [1, 1]), 1) for key in ("strides", "dilations"))

    def dense(stored: np.ndarray) -> np.ndarray:
        filters = _channels_last(stored.swapaxes(0, 1))
        span = [(n - 1) * gap + 1 for n, gap in zip(filters.shape[1:3], dilations, strict=True)]
        sizes = (groups, len(filters), *span, groups, x.shape[3] // groups)
        w.reserve((math.prod(sizes) - stored.size) * stored.itemsize)
        full = np.zeros(sizes, stored.dtype)
        for group, part in enumerate(np.split(filters, groups, axis=3)):
            full[group, :, :: dilations[0], :: dilations[1], group] = part
        return full.reshape(-1, *span, x.shape[3])

    weights, bias = layer.operands(x, list(map(dense, layer.arrays)))
    sizes, wanted = np.array(x.shape[1:3]), np.array(shape[1:3])
    whole = (sizes - 1) * strides + weights.shape[1:3]
    pads, mode = attribute(node, "pads", [0] * 4), attribute(node, "auto_pad", "")
    before = np.array(_two(pads[: len(pads) // 2], 0))
    if mode.startswith("SAME") or attribute(node, "output_shape"):
        excess = whole + _two(attribute(node, "output_padding", [0, 0]), 0) - wanted
        before = (np.maximum(excess, 0) + (mode != "SAME_UPPER")) // 2
    is_same = np.all((wanted == sizes * strides) & (before == np.maximum(whole - wanted, 0) // 2))
    made = shape if is_same else [shape[0], *np.maximum(whole, before + wanted).tolist(), shape[3]]
    options: dict[str, Any] = {"padding": "SAME" if is_same else "VALID"}
    options |= {"activation": layer.activation, "stride_h": strides[0], "stride_w": strides[1]}
    y = w.op("TRANSPOSE_CONV", [ints(made), weights, x, bias], made, layer.encoding, **options)
    if made != shape:
        y = w.move("SLICE", y, shape, ints([0, *before, 0]), ints(shape))
    _place_image(w, layer.result, y)


def _dense(w: TfliteWriting, node: ir.Node) -> None:
    weights = w.array(node.inputs[1])
    if node.op_type == "MatMul" and (weights is None or weights.ndim != 2):
        return _matrix_product(w, node)
    bias = w.array(operand(node, 2))
    is_plain = all(attribute(node, key, 1) == 1 for key in ("alpha", "beta"))
    if not is_plain or (bias is not None and math.prod(bias.shape[:-1]) > 1):
        raise UnwritableError("it has factors alpha or beta, or a bias for each row")
    layer, perm = _Layer(w, node), in_order(len(dims(node.inputs[0])))
    x = w.arranged(layer.source, perm[::-1] if attribute(node, "transA", 0) else perm)
    rows = [array if attribute(node, "transB", 0) else array.T for array in layer.arrays]
    operands = layer.operands(x, [r[:, w.feature_orders.get(node, slice(None))] for r in rows])
    options = {"activation": layer.activation, "keep_num_dims": len(perm) != 2}
    y = w.op("FULLY_CONNECTED", [x, *operands], dims(layer.result), layer.encoding, **options)
    w.placed[layer.result] = Placed(y, perm)
    w.fused.add(layer.bias_add)  # last, because a refused layer leaves its Add to be written


def _matrix_product(w: TfliteWriting, node: ir.Node) -> None:
    if not all(2 <= len(dims(value)) <= 5 for value in node.inputs):
        raise UnwritableError("a factor has fewer than 2 axes, or more than 5")
    is_computed = all(w.array(value) is None for value in node.inputs)
    encoding, shape = w.encoding_after(node, 2) if is_computed else None, dims(node.outputs[0])
    factors = [w.arranged(w.operand(v, encoding), in_order(len(dims(v)))) for v in node.inputs]
    check_type("BATCH_MATMUL", factors[0])
    y = w.op("BATCH_MATMUL", factors, shape, encoding)
    w.placed[node.outputs[0]] = Placed(y, in_order(len(shape)))


def _pool_window(node: ir.Node) -> tuple[Taps, dict[str, int]]:
    window = _window(node, attribute(node, "kernel_shape"))
    if max(window.dilations) > 1:
        raise UnwritableError("its window is dilated")
    height, width = _two(window.kernel, 1)
    return window, {"filter_height": height, "filter_width": width}


def _max_pool(w: TfliteWriting, node: ir.Node) -> None:
    if has_further_outputs(node):
        raise UnwritableError("it also gives the indices of its maxima")
    x, (window, kernel) = _image(w, w.stored(node.inputs[0])), _pool_window(node)
    x, options = _padded(w, x, window, lowest=True)
    y = w.move("MAX_POOL_2D", x, _image_shape(node.outputs[0]), **options, **kernel)
    _place_image(w, node.outputs[0], y)


def _average_pool(w: TfliteWriting, node: ir.Node) -> None:
    """TFLite's pool cannot rescale, and never counts padding. A depthwise convolution does both."""
    encoding, (window, kernel) = w.encoding_after(node), _pool_window(node)
    x, shape = _image(w, w.source(node, encoding)), _image_shape(node.outputs[0])
    taps, inside = math.prod(window.kernel), _taps_counted(node, window, False)
    counted = _taps_counted(node, window, attribute(node, "count_include_pad", 0))
    fits = _named_padding(window) and np.array_equal(counted, inside)
    x, options = _padded(w, x, window)
    if fits and (x.encoding == encoding or counted.min() < taps):
        y = w.converted(w.move("AVERAGE_POOL_2D", x, shape, **options, **kernel), encoding)
    else:
        y = weighted_sums(w, x, 1 / taps, 0, encoding, list(kernel.values()), shape, **options)
        if counted.min() < taps:
            gains = (taps / counted).astype(FLOAT).reshape(1, *shape[1:3], 1)
            factor = constant(gains)
            if encoding:  # in which the windows that need no gain stay exact
                factor = rounded_constant(gains, with_exact_one(gains.max(), encoding))
            y = w.op("MUL", [y, factor], shape, encoding)
    _place_image(w, node.outputs[0], y)


def _taps_counted(node: ir.Node, taps: Taps, with_padding: bool) -> np.ndarray:
    """How many taps each output averages. Those beyond the stated padding never count."""
    counts, window = np.ones(()), Window.of(node, taps.kernel)
    for axis, size in enumerate(taps.inputs):
        span = window.span(axis, size, taps.outputs[axis])
        counts = np.multiply.outer(counts, span.taps_inside(size, with_padding))
    return counts.clip(1)


def _local_response(w: TfliteWriting, node: ir.Node) -> None:
    x, size = _image(w, w.real(node.inputs[0])), attribute(node, "size")
    if size % 2 == 0:
        raise UnwritableError("its size is even")
    options = {"radius": size // 2, "alpha": attribute(node, "alpha", 1e-4) / size}
    options |= {"beta": attribute(node, "beta", 0.75), "bias": attribute(node, "bias", 1.0)}
    _place_image(w, node.outputs[0], w.op("LOCAL_RESPONSE_NORMALIZATION", [x], x.shape, **options))


WRITERS: dict[str, NodeWriter] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _dense,
    "LRN": _local_response,
    "MatMul": _dense,
    "MaxPool": _max_pool,
}
