"""Writers of pooling and resizing."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import constant_of
from .net import Port
from .operators import UntranslatableError
from .reading import like
from .shapes import Window, dims_of, rank_of
from .write_linear import auto_pad_of, geometry, window_of
from .writing import NodeWriter, Source, Writing

_MODES = {"nearest": "nearest", "linear": "linear_onnx", "cubic": "cubic"}
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")


def _pool_data(w: Writing, x: ir.Value, window: Window) -> tuple[int, dict[str, Any]]:
    """The attributes that both poolings have, and the oldest opset with that rounding."""
    data = geometry(window, auto_pad_of(w)) | {"kernel": window.kernel, "rounding_type": "floor"}
    if not w.get("ceil_mode", 0) or auto_pad_of(w) != "explicit":
        return 1, data
    if window.may_miss_input(x):
        return 14, data | {"rounding_type": "ceil_torch"}
    return 1, data | {"rounding_type": "ceil"}


def _max_pool(w: Writing, x: ir.Value) -> Port:
    window = window_of(w, list(w.get("kernel_shape")))
    opset, data = _pool_data(w, x, window)
    if opset == 1 and max(window.dilations) == 1:
        return w.op("MaxPool", 1, x, **data)
    data |= {"dilations": window.dilations, "index_element_type": "i64", "axis": 0}
    values, indices = w.layer("MaxPool", max(opset, 8), x, outputs=2, **data).outputs
    indices.dtype = ir.DataType.INT64
    return values


def _average_pool(w: Writing, x: ir.Value) -> Port:
    window = window_of(w, list(w.get("kernel_shape")))
    opset, data = _pool_data(w, x, window)
    if max(window.dilations) > 1:
        opset, data["dilations"] = 16, window.dilations
    pads, overhangs = window.begin + window.end, window.overhangs(x)
    counts_pads = bool(w.get("count_include_pad", 0))
    if not (counts_pads and data["rounding_type"] != "floor" and any(overhangs)):
        return w.op("AvgPool", opset, x, **data, **{"exclude-pad": not counts_pads})
    # ONNX counts the padding but not the overhang, and IR counts both or neither.
    data["exclude-pad"] = True
    if not any(pads):
        return w.op("AvgPool", opset, x, **data)
    # OpenVINO would merge the Pad into a pooling that had no pads of its own.
    data |= {"pads_begin": [0] * len(overhangs), "pads_end": window.kept_overhangs(x)}
    data["rounding_type"] = "floor"
    sides = [0, 0, *window.begin], [0, 0, *window.end]
    port = w.op(
        "AvgPool", opset, w.op("Pad", 1, x, *sides, like(x, 0), pad_mode="constant"), **data
    )
    port.layer.notes["pads"] = " ".join(map(str, pads))
    return port


def _global_pool(w: Writing, x: ir.Value) -> Port:
    kind = "ReduceMean" if w.node.op_type == "GlobalAveragePool" else "ReduceMax"
    return w.marked(w.op(kind, 1, x, list(range(2, rank_of(x))), keep_dims=True))


def _resize(
    w: Writing,
    x: ir.Value,
    _: ir.Value | None = None,
    scales: ir.Value | None = None,
    sizes: ir.Value | None = None,
) -> Port:
    coordinates = w.get("coordinate_transformation_mode", "half_pixel")
    if coordinates not in _COORDINATES:
        raise UntranslatableError(f"IR has no coordinate transformation '{coordinates}'")
    for key, plain in (
        ("antialias", 0),
        ("exclude_outside", 0),
        ("keep_aspect_ratio_policy", "stretch"),
    ):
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


WRITERS: dict[str, NodeWriter] = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "MaxPool": _max_pool,
    "Resize": _resize,
}
