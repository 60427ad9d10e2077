"""Convolutions, pools and the other TFLite operators that know which axes are spatial."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ..common.shaped_builder import sizes
from .reading import TfliteReading


def _window(
    step: TfliteReading, x: ir.Value, kernel: Sequence[int], dilations: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    """The attributes that a convolution and a pool share. SAME puts an odd pad at the end."""
    strides = step.positive("stride_h", "stride_w")
    window: dict[str, Any] = {"kernel_shape": list(kernel), "strides": strides}
    totals = []
    for size, width, stride, dilation in zip(sizes(x)[2:], kernel, strides, dilations, strict=True):
        if step.option("padding") == "VALID":
            totals.append(0)
        elif size < 0 and stride > 1 and width > 1:
            return {**window, "auto_pad": "SAME_UPPER"}
        else:
            totals.append(max(0, (width - 1) * dilation - (size - 1) % stride))
    return {**window, "pads": [t // 2 for t in totals] + [t - t // 2 for t in totals]}


def convolution(perm: Sequence[int], step: TfliteReading) -> ir.Value:
    """`perm` takes the stored weights to ONNX's order of axes."""
    x, w, bias = step.channels_first(0), step.weights(1, perm), step.bias(2, 0, 1)
    channels, (filters, per_group, *kernel) = sizes(x)[1], sizes(w)
    groups, rest = divmod(channels, per_group)
    if groups < 1 or rest or filters % groups or (bias and sizes(bias) != [filters]):
        raise ValueError(f"its weights and bias do not fit its {channels} input channels")
    dilations = step.positive("dilation_h_factor", "dilation_w_factor")
    window = _window(step, x, kernel, dilations)
    y = step.op("Conv", x, w, bias, group=groups, dilations=dilations, **window)
    return step.channels_last(step.activated(y))


def transpose_conv(step: TfliteReading) -> ir.Value:
    x, w, bias = step.channels_first(2), step.weights(1, (3, 0, 1, 2)), step.bias(3, 2, 1)
    strides, same = step.positive("stride_h", "stride_w"), step.option("padding") == "SAME"
    target = (step.ints(0) if step.is_constant(0) else step.result.shape)[1:3]
    if len(target) == 2 and min(target) > 0:
        y = _transposed_to(step, x, w, bias, strides, same, target)
    else:
        spare = [stride - 1 for stride in strides]
        y = step.op("ConvTranspose", x, w, bias, strides=strides, output_padding=spare)
        y = _cropped_at_run_time(step, step.rounded_like(y, step.result), strides, same)
    return step.channels_last(step.activated(y))


def _transposed_to(
    step: TfliteReading,
    x: ir.Value,
    w: ir.Value,
    bias: ir.Value | None,
    strides: Sequence[int],
    same: bool,
    target: Sequence[int],
) -> ir.Value:
    """The gradient of the convolution that would take a picture of size `target` to `x`'s."""
    before, after = [], []
    for size, width, stride, out in zip(sizes(x)[2:], sizes(w)[2:], strides, target, strict=True):
        forward = -(-out // stride) if same else (out - width) // stride + 1
        before.append(max(0, (forward - 1) * stride + width - out) // 2)
        after.append(((size if size > 0 else forward) - 1) * stride + width - before[-1] - out)
        if -after[-1] >= stride:
            raise ValueError(f"an input of size {size} cannot give an output of size {out}")
    pads, spare = before + [max(0, pad) for pad in after], [max(0, -pad) for pad in after]
    return step.op("ConvTranspose", x, w, bias, strides=strides, pads=pads, output_padding=spare)


def _cropped_at_run_time(
    step: TfliteReading, y: ir.Value, strides: Sequence[int], same: bool
) -> ir.Value:
    builder = step.builder
    target = builder.op("Gather", step.int64(0), builder.ints([1, 2]))
    start = builder.ints([0, 0])
    if same:
        whole = builder.op("Shape", y, start=2)
        unpadded = builder.op("Sub", whole, builder.ints([s - 1 for s in strides]))
        excess = builder.op("Sub", unpadded, target)
        start = builder.op("Div", builder.op("Max", excess, start), builder.ints(2))
    cropped = builder.op("Slice", y, start, builder.op("Add", start, target), builder.ints([2, 3]))
    cropped.shape = ir.Shape([*list(y.shape or ())[:2], None, None])
    return cropped


def mediapipe_transpose_conv(step: TfliteReading) -> ir.Value:
    """Its options are a C struct: padding (1 for SAME), stride_w, stride_h."""
    padding, *strides = np.frombuffer(step.operator.custom_options or b"", "<i4", 3).tolist()
    if min(strides) < 1:
        raise ValueError(f"its strides are {strides}")
    x, w, strides = step.channels_first(0), step.weights(1, (3, 0, 1, 2)), strides[::-1]
    axes = zip(sizes(x)[2:], sizes(w)[2:], strides, strict=True)
    target = step.result.shape[1:3] if padding == 1 else [(n - 1) * s + k for n, k, s in axes]
    if min(target) < 1:
        raise ModelError("it is supported only with a fixed size. Export it with fixed shapes.")
    y = _transposed_to(step, x, w, step.bias(2, 0, 1), strides, padding == 1, target)
    return step.channels_last(y)


def fully_connected(step: TfliteReading) -> ir.Value:
    if step.option("weights_format"):
        raise ModelError("shuffled weights are not supported. Export the model again.")
    builder, x, w = step.builder, step[0], step[1]
    units, features = sizes(w)
    rows = x
    if sizes(x)[1:] != [features]:
        rows = step.rounded_like(builder.reshape(x, [-1, features]), step.tensor(0))
    y = step.activated(step.op("Gemm", rows, w, step.bias(2, 0, 1), transB=1))
    if not step.option("keep_num_dims") or rows is x:
        return y
    y, shape = step.rounded_like(y, step.result), [*sizes(x)[:-1], units]
    if shape.count(-1) <= 1:
        return builder.reshape(y, shape)
    leading = builder.op("Shape", x, end=-1)
    return builder.op("Reshape", y, builder.op("Concat", leading, builder.ints([units]), axis=0))


def pool(op_type: str, step: TfliteReading) -> ir.Value:
    x, kernel = step.channels_first(0), step.positive("filter_height", "filter_width")
    window = _window(step, x, kernel)
    if op_type == "AveragePool" and kernel == sizes(x)[2:] and window["pads"] == [0] * 4:
        return step.channels_last(step.activated(step.op("GlobalAveragePool", x)))
    return step.channels_last(step.activated(step.op(op_type, x, **window)))


def reduce(op_type: str, step: TfliteReading) -> ir.Value:
    rank, keep = len(sizes(step[0])), int(step.option("keep_dims"))
    axes = sorted({range(rank)[axis] for axis in step.ints(1)})
    if not axes:
        return step[0]
    if (op_type, rank, axes) != ("ReduceMean", 4, [1, 2]):
        return step.op(op_type, step[0], step.builder.ints(axes, "axes"), keepdims=keep)
    y = step.op("GlobalAveragePool", step.channels_first(0))
    if keep:
        return step.channels_last(y)
    return step.builder.op("Flatten", step.rounded_like(y, step.result))


def resize(mode: str, step: TfliteReading) -> ir.Value:
    builder, x = step.builder, step.channels_first(0)
    corners, centres = step.option("align_corners"), step.option("half_pixel_centers")
    if corners and centres:
        raise ModelError("it sets both align_corners and half_pixel_centers. Choose one.")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    how = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        how["nearest_mode"] = "round_prefer_ceil" if corners or centres else "floor"
    shape, target = sizes(x), step.ints(1) if step.is_constant(1) else []
    pairs = list(zip(shape[2:], target, strict=bool(target)))
    if target and all(size > 0 and out % size == 0 for size, out in pairs):
        scales = builder.constant([1, 1, *(out // size for size, out in pairs)], "scales", "f4")
        return step.channels_last(step.op("Resize", x, None, scales, **how))
    if target and min(shape[:2]) > 0:
        full = builder.ints([*shape[:2], *target], "sizes")
    else:
        full = builder.op("Concat", builder.op("Shape", x, end=2), step.int64(1), axis=0)
    y = step.op("Resize", x, None, None, full, **how)
    y.shape = ir.Shape([*list(x.shape or ())[:2], *(target or [None, None])])
    return step.channels_last(y)


def move_blocks(op_type: str, step: TfliteReading) -> ir.Value:
    (size,) = step.positive("block_size")
    return step.channels_last(step.op(op_type, step.channels_first(0), blocksize=size))


def local_response_normalization(step: TfliteReading) -> ir.Value:
    size = 2 * step.option("radius") + 1
    factors = {name: float(step.option(name)) for name in ("alpha", "beta", "bias")}
    factors["alpha"] *= size  # ONNX divides by the size; TFLite does not
    return step.channels_last(step.op("LRN", step.channels_first(0), size=size, **factors))


def _fixed_sizes(value: ir.Value) -> list[int]:
    if min(sizes(value)[1:]) < 0:
        raise ModelError("it is supported only with a fixed size. Export it with fixed shapes.")
    return sizes(value)[1:]


def space_to_batch(step: TfliteReading) -> ir.Value:
    builder, blocks, pads = step.builder, step.ints(1), step.ints(2)
    count = len(blocks)
    padded = builder.op("Pad", step[0], builder.ints([0, *pads[::2], 0, 0, *pads[1::2], 0]))
    *space, channels = _fixed_sizes(padded)
    outer = [size // block for size, block in zip(space, blocks, strict=True)]
    y = builder.reshape(padded, [-1, *np.column_stack([outer, blocks]).ravel().tolist(), channels])
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return builder.reshape(builder.transpose(y, perm), [-1, *outer, channels], step.result.name)


def batch_to_space(step: TfliteReading) -> ir.Value:
    builder, blocks, crops = step.builder, step.ints(1), step.ints(2)
    count, (*outer, channels) = len(blocks), _fixed_sizes(step[0])
    y = builder.reshape(step[0], [*blocks, -1, *outer, channels])
    pairs = [axis for block in range(count) for axis in (count + 1 + block, block)]
    space = list(map(math.prod, zip(outer, blocks, strict=True)))
    y = builder.transpose(y, [count, *pairs, 2 * count + 1])
    y = builder.reshape(y, [-1, *space, channels])
    ends = [size - crop for size, crop in zip(space, crops[1::2], strict=True)]
    return step.op("Slice", y, *map(builder.ints, (crops[::2], ends, range(1, count + 1))))
