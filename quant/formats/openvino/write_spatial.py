"""Writers of pooling, resizing and sampling."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, made_by
from ....runtime.graph.qdq import DQ, encoding_in
from ....runtime.graph.windows import Window
from . import shapes
from .net import Port
from .operators import GRID_MODES, UntranslatableError
from .shapes import dims_of, overhangs, padded_to_same, rank_of, shortfalls
from .write_linear import auto_pad_of, geometry
from .writing import ALMOST_ZERO, IrWriting, NodeWriter, Source

_MODES = {"nearest": "nearest", "linear": "linear_onnx", "cubic": "cubic"}
_GRID_MODES = {onnx_name: name for name, onnx_name in GRID_MODES.items()}
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_ONLY_VALUES = {"antialias": 0, "exclude_outside": 0, "keep_aspect_ratio_policy": "stretch"}


def _pool_data(w: IrWriting, x: ir.Value, window: Window) -> tuple[int, dict[str, Any]]:
    """The oldest opset that has the node's rounding, and the attributes that both pools have."""
    data = geometry(window, auto_pad_of(w)) | {"kernel": window.kernel, "rounding_type": "floor"}
    if auto_pad_of(w) != "explicit":
        return 1, data
    if any(shortfalls(window, x)) or _may_absorb_a_pad(w, x, window):
        more = _past_padding(w, x, window)
        return 1, data | {"pads_end": np.add(window.after, more).tolist()}
    if not _rounds_up(w):
        return 1, data
    if shapes.may_miss_input(window, x):
        return 14, data | {"rounding_type": "ceil_torch"}
    return 1, data | {"rounding_type": "ceil"}


def _may_absorb_a_pad(w: IrWriting, x: ir.Value, window: Window) -> bool:
    """OpenVINO merges a Pad into an average that has no pads, and then counts the overhang too."""
    is_bare = w.node.op_type == "AveragePool" and not any(window.pads)
    if not (is_bare and _rounds_up(w) and max(window.dilations) == 1):
        return False
    is_known = shapes.spatial_sizes(x) is not None or not shapes.may_miss_input(window, x)
    return is_known and any(overhangs(window, x))


def _past_padding(w: IrWriting, x: ir.Value, window: Window) -> list[int]:
    """How far the last window reaches past the padding."""
    return shapes.kept_overhangs(window, x) if _rounds_up(w) else shortfalls(window, x)


def _rounds_up(w: IrWriting) -> bool:
    return bool(w.get("ceil_mode", 0)) and auto_pad_of(w) == "explicit"


def _max_pool(w: IrWriting, x: ir.Value) -> Port:
    window = Window.of(w.node, list(w.get("kernel_shape")))
    opset, data = _pool_data(w, x, window)
    if opset == 1 and max(window.dilations) == 1:
        return w.op("MaxPool", 1, x, **data)
    data |= {"dilations": window.dilations, "index_element_type": "i64", "axis": 0}
    values, indices = w.layer("MaxPool", max(opset, 8), x, outputs=2, **data).outputs
    indices.dtype = ir.DataType.INT64
    return values


def _average_pool(w: IrWriting, x: ir.Value) -> Port:
    window = Window.of(w.node, list(w.get("kernel_shape")))
    opset, data = _pool_data(w, x, window)
    if max(window.dilations) > 1:
        opset, data["dilations"] = 16, window.dilations
    counts_pads = bool(w.get("count_include_pad", 0))
    is_explicit = data["auto_pad"] == "explicit"
    if not is_explicit and (padded := padded_to_same(window, x, data["auto_pad"] == "same_upper")):
        window, is_explicit = padded, True
    rounds_up, pads = _rounds_up(w), window.pads
    past = overhangs(window, x) if rounds_up else shortfalls(window, x)
    # OpenVINO would count the overhang as padding, and pad integers with 0 and not the zero point.
    miscounts = any(past) or _has_zero_point(x)
    if not (counts_pads and is_explicit and miscounts):
        return w.op("AvgPool", opset, x, **data, **{"exclude-pad": not counts_pads})
    data["exclude-pad"] = True
    if not any(pads):
        return w.op("AvgPool", opset, x, **data)
    none = [0] * len(window.kernel)
    data |= {"pads_begin": none, "pads_end": _past_padding(w, x, window)}
    data |= {"rounding_type": "floor", "auto_pad": "explicit"}
    sides = [0, 0, *window.before], [0, 0, *window.after]
    padded_input = w.op("Pad", 1, x, *sides, ALMOST_ZERO, pad_mode="constant")
    port = w.op("AvgPool", opset, padded_input, **data)
    port.layer.notes = {"pads": " ".join(map(str, pads)), "ceil_mode": str(int(rounds_up))}
    return port


def _has_zero_point(x: ir.Value) -> bool:
    encoding = (node := made_by(x, DQ)) and encoding_in(node)
    return encoding is not None and bool(np.any(encoding.zero_point))


def _global_pool(w: IrWriting, x: ir.Value) -> Port:
    kind = "ReduceMean" if w.node.op_type == "GlobalAveragePool" else "ReduceMax"
    return w.marked(w.op(kind, 1, x, list(range(2, rank_of(x))), keep_dims=True))


def _resize(
    w: IrWriting,
    x: ir.Value,
    _: ir.Value | None = None,
    scales: ir.Value | None = None,
    sizes: ir.Value | None = None,
) -> Port:
    coordinates = w.get("coordinate_transformation_mode", "half_pixel")
    if coordinates not in _COORDINATES:
        raise UntranslatableError(f"IR has no coordinate transformation '{coordinates}'")
    for key, plain in _ONLY_VALUES.items():
        if w.get(key, plain) != plain:
            raise UntranslatableError(f"IR has nothing like its attribute '{key}'")
    given = sizes or scales
    if given is None:
        raise UntranslatableError("it has neither scales nor sizes")
    axes = [axis % rank_of(x) for axis in w.get("axes", range(rank_of(x)))]
    target: Source = given
    if (array := constant_of(given)) is not None:  # OpenVINO is quicker without idle axes
        moves = array != (1 if sizes is None else np.array([dims_of(x)[axis] for axis in axes]))
        moves |= (np.array(axes) >= 2) & ~moves[np.array(axes) < 2].any()
        if moves.any():
            target, axes = array[moves], np.array(axes)[moves].tolist()
    return w.op(
        "Interpolate",
        11,
        x,
        target,
        axes,
        mode=_MODES[w.get("mode", "nearest")],
        shape_calculation_mode="scales" if sizes is None else "sizes",
        coordinate_transformation_mode=coordinates,
        nearest_mode=w.get("nearest_mode", "round_prefer_floor"),
        antialias=False,
        pads_begin=[0] * rank_of(x),
        pads_end=[0] * rank_of(x),
        cube_coeff=w.get("cubic_coeff_a", -0.75),
    )


def _grid_sample(w: IrWriting, x: ir.Value, grid: ir.Value) -> Port:
    if any(value.shape is not None and rank_of(value) != 4 for value in (x, grid)):
        raise UntranslatableError("IR samples only along two axes")
    mode = w.get("mode", "linear")
    data = {"mode": _GRID_MODES.get(mode, mode), "padding_mode": w.get("padding_mode", "zeros")}
    return w.op("GridSample", 9, x, grid, align_corners=bool(w.get("align_corners", 0)), **data)


WRITERS: dict[str, NodeWriter] = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "GridSample": _grid_sample,
    "MaxPool": _max_pool,
    "Resize": _resize,
}
