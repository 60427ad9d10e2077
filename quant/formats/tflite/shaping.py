"""The TFLite operators that only select or move elements."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ....runtime import ModelError
from ..common.shaped_builder import sizes
from .reading import TfliteReading

_END = 2**63 - 1


def reshape(step: TfliteReading) -> ir.Value:
    by_input = step.has(1) and len(step.tensor(1).shape) == 1
    if by_input and not step.is_constant(1):
        # Converters compute a flatten's shape at run time, and also state the result.
        stated, target = step.result.shape, step.int64(1)
        is_fed = step[1].is_graph_input()
        if is_fed or sizes(target) != [len(stated)] or not _settles(stated, step[0]):
            return step.op("Reshape", step[0], target)
        return step.builder.reshape(step[0], stated, step.result.name)
    shape = step.ints(1) if by_input else step.option("new_shape") or step.result.shape
    scalar = not by_input and shape == [0]  # as the first converters wrote it
    return step.builder.reshape(step[0], [] if scalar else shape, step.result.name)


def _settles(stated: Sequence[int], x: ir.Value) -> bool:
    """Whether the result's stated shape is enough to reshape `x`."""
    is_exact = -1 not in sizes(x) and math.prod(stated) == math.prod(sizes(x))
    return is_exact or stated.count(-1) == 1


def shape(step: TfliteReading) -> ir.Value:
    dims = sizes(step[0])
    if -1 not in dims:
        return step.builder.constant(dims, step.result.name, step.result.dtype)
    return step.builder.cast(step.op("Shape", step[0]), step.result.onnx_type)


def squeeze(step: TfliteReading) -> ir.Value:
    dims = sizes(step[0])
    given = {range(len(dims))[axis] for axis in step.option("squeeze_dim")}
    axes = sorted(given) or [axis for axis, dim in enumerate(dims) if dim == 1]
    return step.op("Squeeze", step[0], step.builder.ints(axes, "axes")) if axes else step[0]


def expand_dims(step: TfliteReading) -> ir.Value:
    return step.op("Unsqueeze", step[0], step.builder.ints(step.ints(1), "axes"))


def transpose(step: TfliteReading) -> ir.Value:
    perm = step.ints(1)
    return step.builder.transpose(step[0], [axis % len(perm) for axis in perm], step.result.name)


def concatenate(step: TfliteReading) -> ir.Value:
    return step.activated(step.op("Concat", *step.all_inputs(), axis=step.option("axis")))


def pack(step: TfliteReading) -> ir.Value:
    axis = step.builder.ints([step.option("axis")], "axes")
    parts = [step.builder.op("Unsqueeze", value, axis) for value in step.all_inputs()]
    return step.op("Concat", *parts, axis=step.option("axis"))


def split(
    step: TfliteReading, x: ir.Value, axis: int, lengths: Sequence[int] = ()
) -> Sequence[ir.Value]:
    """Into `lengths`, of which one may be -1, or into equal parts."""
    builder, count, total = step.builder, len(step.operator.outputs), sizes(x)[axis]
    name = step.result.name
    if not lengths and total < 0:
        return builder.node("Split", [x], name, count, axis=axis, num_outputs=count).outputs
    if -1 in lengths and total < 0:
        raise ModelError("it cannot split the rest off a free axis. Export it with fixed shapes.")
    rest = total - sum(lengths) - 1
    parts = [rest if n == -1 else n for n in lengths] or [total // count] * count
    return builder.node("Split", [x, builder.ints(parts)], name, count, axis=axis).outputs


def unpack(step: TfliteReading) -> Sequence[ir.Value]:
    axis = step.builder.ints([step.option("axis")], "axes")
    parts = split(step, step[0], step.option("axis"))
    return [step.builder.op("Squeeze", part, axis) for part in parts]


def pad(step: TfliteReading) -> ir.Value:
    pads = step.ints(1)
    fill = None
    if step.has(2):
        tensor = step.tensor(2)
        if tensor.data is None or tensor.encoding is not None:
            fill = step.builder.reshape(step[2], [])
        else:
            fill = step.builder.like(step[0], tensor.data.item())
    return step.op("Pad", step[0], step.builder.ints(pads[::2] + pads[1::2], "pads"), fill)


def mirror_pad(step: TfliteReading) -> ir.Value:
    y, pads = step[0], step.ints(1)
    if step.option("mode") == "REFLECT":
        return step.op("Pad", y, step.builder.ints(pads[::2] + pads[1::2], "pads"), mode="reflect")
    for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        # The edge is repeated too, which ONNX's Pad has no mode for.
        parts = [_slice(step, y, {axis: (before - 1, -_END, -1)})] if before else []
        parts += [y, _slice(step, y, {axis: (-1, -after - 1, -1)})] if after else [y]
        y = step.op("Concat", *parts, axis=axis) if len(parts) > 1 else y
    return y


def _slice(step: TfliteReading, x: ir.Value, ranges: dict[int, tuple[int, int, int]]) -> ir.Value:
    """`ranges` gives start, end and stride by axis."""
    ranges = {axis: found for axis, found in ranges.items() if found != (0, _END, 1)}
    if not ranges:
        return x
    starts, ends, strides = zip(*ranges.values(), strict=True)
    return step.op("Slice", x, *map(step.builder.ints, (starts, ends, list(ranges), strides)))


def slice_(step: TfliteReading) -> ir.Value:
    spans = enumerate(zip(step.ints(1), step.ints(2), strict=True))
    ranges = {axis: (start, _END if n == -1 else start + n, 1) for axis, (start, n) in spans}
    return _slice(step, step[0], ranges)


def strided_slice(step: TfliteReading) -> ir.Value:
    spans = list(zip(step.ints(1), step.ints(2), step.ints(3), strict=True))
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    flags = [{m for m in masks if step.option(f"{m}_mask") >> i & 1} for i in range(len(spans))]
    named = sum(not found & {"ellipsis", "new_axis"} for found in flags)
    ranges, dropped, added, axis = {}, [], [], 0
    for (start, end, stride), found in zip(spans, flags, strict=True):
        if "ellipsis" in found:
            axis += len(sizes(step[0])) - named
            continue
        if "new_axis" in found:
            added.append(axis - len(dropped) + len(added))
            continue
        end += start if step.option("offset") else 0
        start = (0 if stride > 0 else -1) if "begin" in found else start
        end = (_END if stride > 0 else -_END) if "end" in found else end
        if "shrink_axis" in found:
            end, stride = start + 1 or _END, 1
            dropped.append(axis)
        ranges[axis] = (start, end, stride)
        axis += 1
    y = _slice(step, step[0], ranges)
    for op_type, axes in (("Squeeze", dropped), ("Unsqueeze", added)):
        y = step.builder.op(op_type, y, step.builder.ints(axes, "axes")) if axes else y
    return y


def reverse(step: TfliteReading) -> ir.Value:
    return _slice(step, step[0], dict.fromkeys(step.ints(1), (-1, -_END, -1)))


def gather(step: TfliteReading) -> ir.Value:
    if step.option("batch_dims"):
        raise ModelError("batch_dims is not supported. Export the model without it.")
    return step.op("Gather", step[0], step[1], axis=step.option("axis"))


def with_shape_input(op_type: str, step: TfliteReading) -> ir.Value:
    """An operator whose second input must be int64 in ONNX."""
    return step.op(op_type, step[0], step.int64(1))
