"""Readers of pooling, resizing and sampling."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from .operators import GRID_MODES, UntranslatableError
from .read_linear import padding, read_window
from .reading import IrReading, LayerReader, Operand, known, like
from .shapes import dims_of, kept_overhangs, may_miss_input, overhangs, rank_of, sizes_of

_MODES = {"nearest": "nearest", "linear": "linear", "linear_onnx": "linear", "cubic": "cubic"}
_GRID_MODES_OPSET = 20


def _pool(r: IrReading, x: ir.Value) -> ir.Value:
    layer, is_max = r.layer, r.layer.type == "MaxPool"
    if any(port.readers for port in layer.outputs[1:]):  # the indices
        raise UntranslatableError
    window = read_window(r, layer.integers("kernel"))
    counts_pads = not is_max and not layer.flag("exclude-pad", True)
    rounding = layer.text("rounding_type", "floor")
    if layer.text("auto_pad", "explicit").startswith("same"):
        rounding = "floor"
    options: dict[str, Any]
    window, options = padding(r, window, x)
    past = overhangs(window, x)
    if "pads" in layer.notes:  # the Pad before it only stands for this pooling's own padding
        pad = x.producer()
        if pad is None or pad.inputs[0] is None or pad.op_type != "Pad":
            raise ValueError("the Pad before it is gone")
        x, counts_pads = pad.inputs[0], True
        rounding = "ceil_torch" if layer.notes["ceil_mode"] == "1" else "floor"
        options = {"pads": [int(size) for size in layer.notes["pads"].split()]}
    elif rounding != "floor" and any(past):
        # Unlike ONNX, IR counts the overhang as padding, unless there is no other.
        counts_overhang = counts_pads and any(window.pads)
        if counts_overhang or (rounding == "ceil" and may_miss_input(window, x)):
            more = past if rounding == "ceil" else kept_overhangs(window, x)
            window = replace(window, after=tuple(np.add(window.after, more).tolist()))
            options, rounding = {"pads": window.pads}, "floor"
    sides = zip(window.pads, window.kernel * 2, strict=True)
    if rounding == "floor" and any(pad >= size for pad, size in sides):  # onnxruntime refuses it
        if not (is_max or counts_pads):
            raise UntranslatableError
        fill = like(x, float(np.finfo(np.float32).min) if is_max else 0)
        x, options = r.op("Pad", x, [0, 0, *window.before, 0, 0, *window.after], fill), {}
    if max(window.dilations) > 1:
        options["dilations"] = window.dilations
    if not is_max:
        options["count_include_pad"] = int(counts_pads)
    kind, up = "MaxPool" if is_max else "AveragePool", int(rounding != "floor")
    return r.op(
        kind, x, kernel_shape=window.kernel, strides=window.strides, ceil_mode=up, **options
    )


def _adaptive_average(r: IrReading, x: ir.Value, output_sizes: ir.Value) -> ir.Value:
    wanted = r.fixed(output_sizes)
    if set(wanted) == {1}:
        return r.op("GlobalAveragePool", x)
    pairs = list(zip(sizes_of(x, slice(2, None)), wanted, strict=True))
    if any(size % count for size, count in pairs):
        raise UntranslatableError
    kernel = [size // count for size, count in pairs]
    return r.op("AveragePool", x, kernel_shape=kernel, strides=kernel)


def _interpolate(r: IrReading, x: ir.Value, target: ir.Value, *rest: ir.Value) -> ir.Value:
    layer, rank = r.layer, rank_of(x)
    by_scales = layer.text("shape_calculation_mode", "sizes") == "scales"
    if 4 <= layer.opset < 11:  # takes sizes and scales, of which one is ignored
        target, rest = rest[0] if by_scales else target, rest[1:]
    axes = r.fixed(rest[0]) if rest else layer.integers("axes", list(range(rank)))
    axes = [axis % rank for axis in axes]
    if any(layer.integers("pads_begin", [0]) + layer.integers("pads_end", [0])):
        raise UntranslatableError
    options = _sampling(r)
    if options.get("nearest_mode") == "simple":
        options["nearest_mode"] = _simple_rounding(r, x, target, axes, by_scales)
    operand: Operand = target if by_scales else r.cast(target)
    if axes != list(range(rank)):
        given = known(target)
        whole: list[Any] = [1] * rank if by_scales else list(dims_of(x))
        if given is not None:
            for axis, item in zip(axes, given.tolist(), strict=True):
                whole[axis] = item
        if given is None or None in whole:
            options["axes"] = axes
        else:
            operand = np.array(whole, np.float32 if by_scales else np.int64)
    return r.op("Resize", x, None, *([operand] if by_scales else [None, operand]), **options)


def _sampling(r: IrReading) -> dict[str, Any]:
    layer = r.layer
    mode = _MODES.get(layer.text("mode"))
    if mode is None or (layer.flag("antialias") and layer.text("mode") == "linear"):
        raise UntranslatableError
    if layer.opset < 4:
        coordinates = "align_corners" if layer.flag("align_corners", True) else "asymmetric"
        rounding = "simple"
    else:
        coordinates = layer.text("coordinate_transformation_mode", "half_pixel")
        rounding = layer.text("nearest_mode", "round_prefer_floor")
    if coordinates == "tf_half_pixel_for_nn":  # half a pixel further on than half_pixel
        if (mode, rounding) != ("nearest", "floor"):
            raise UntranslatableError
        coordinates, rounding = "half_pixel", "round_prefer_ceil"
    options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        options["nearest_mode"] = rounding
    if mode == "cubic":
        options["cubic_coeff_a"] = float(layer.text("cube_coeff", "-0.75"))
    return options


def _simple_rounding(
    r: IrReading, x: ir.Value, target: ir.Value, axes: list[int], by_scales: bool
) -> str:
    """IR's `simple` rounds up along an axis that shrinks and down along one that grows."""
    given = known(target)
    if given is None:  # use the ports' sizes. An open one is taken to grow, as in a decoder
        pairs = zip(r.layer.outputs[0].dims, r.layer.inputs[0].dims, strict=False)
    else:
        pairs = zip(given, [1 if by_scales else dims_of(x)[axis] for axis in axes], strict=True)
    shrinks = {new < old for new, old in pairs if new and old and new != old}
    if len(shrinks) > 1:
        raise UntranslatableError
    return "ceil" if True in shrinks else "floor"


def _grid_sample(r: IrReading, x: ir.Value, grid: ir.Value) -> ir.Value:
    layer = r.layer
    mode, outside = layer.text("mode", "bilinear"), layer.text("padding_mode", "zeros")
    if mode not in GRID_MODES or outside not in ("zeros", "border", "reflection"):
        raise ValueError(f"'{mode}' with '{outside}' is not a way to sample")
    if x.dtype != ir.DataType.FLOAT:  # onnxruntime samples no integers
        raise UntranslatableError
    r.need_opset(_GRID_MODES_OPSET)
    options = {"padding_mode": outside, "align_corners": int(layer.flag("align_corners"))}
    return r.op("GridSample", x, r.cast(grid, x.dtype), mode=GRID_MODES[mode], **options)


READERS: dict[str, LayerReader] = {
    "AdaptiveAvgPool": _adaptive_average,
    "AvgPool": _pool,
    "GridSample": _grid_sample,
    "Interpolate": _interpolate,
    "MaxPool": _pool,
}
