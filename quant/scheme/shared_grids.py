"""Gives one grid to tensors that would otherwise be rounded twice."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ..formats.boundary_forms import leading_steps, pixel_encoding
from ..formats.finishing import FIXED_GRIDS
from ..graph import is_op, name_of, sole_consumer
from ..passes.affine import affine_of
from .equalise import Factors, Grids
from .grid import TOP, Grid
from .partition import Partition
from .pixel_grid import PixelGrid
from .targets import Target


def fixed_scales(parts: Partition, target: Target) -> Grids:
    """The grids that TFLite's kernels give to probabilities and to Tanh."""
    grids = {}
    for name, site in parts.sites.items():
        maker = site.value.producer()
        if maker is None or maker not in parts.integer or not is_op(maker, *FIXED_GRIDS):
            continue
        if target.fixed_scales or is_op(maker, "Softmax") or site.value.is_graph_output():
            scale, zero_point = FIXED_GRIDS[maker.op_type]
            grids[name] = Grid(np.float32(scale), zero_point)
    return grids


def plain_input_grids(
    model: ir.Model, parts: Partition, pixels: Mapping[str, PixelGrid], statistics: Statistics
) -> Grids:
    """No image can leave the range of pixels, so its grid needs no room for unseen values."""
    grids = {}
    for source in model.graph.inputs:
        steps, made = leading_steps(source), pixels.get(name_of(source))
        name = parts.site_of.get(steps[-1].outputs[0] if steps else source)
        if made is None or name is None or (normalisation := _after(steps, made)) is None:
            continue
        scale, zero_point = pixel_encoding(*normalisation)
        low, high = np.divide(statistics.extremes[name].range, scale) + zero_point
        if low > -1 and high < TOP + 1 and high - low > TOP / 2:  # arrays may not be images
            grids[name] = Grid(np.float32(scale), zero_point)
    return grids


def _after(steps: Sequence[ir.Node], made: PixelGrid) -> tuple[list[float], list[float]] | None:
    """The mean and std that take pixels to the result of `steps`, if there are such."""
    mean, std = np.asarray(made.mean, float), np.asarray(made.std, float)
    affines = [affine for node in steps if (affine := affine_of(node))]
    for _, scale, shift in affines:
        if len({len(mean), len(scale), len(shift)} - {1}) > 1 or scale.min() <= 0:
            return None
        mean, std = np.broadcast_arrays(mean - shift * std / scale, std / scale)
    if affines:  # float32 constants blur a whole-number mean, and a std that all channels share
        mean, std = mean.round(2), np.where(np.isclose(std, std[0], 1e-4, 0), std[0], std)
    return mean.tolist(), std.tolist()


def share_concat_grids(
    parts: Partition, grids: Grids, factors: Factors, fixed: Collection[str]
) -> None:
    """A tensor that is only concatenated is rounded straight to the result's grid."""
    for name, site in reversed(parts.sites.items()):
        reader = sole_consumer(site.value)
        if reader is None or not is_op(reader, "Concat") or reader not in parts.integer:
            continue
        if name in fixed:
            continue
        grid = grids[parts.site_of[parts.result_of(reader)]]
        top = grid.high * np.max(factors.get(site.value, 1))
        clamps = grid.zero_point == 0 and top <= site.ceiling * (1 + 1e-6)
        if clamps or site.value.producer() not in parts.absorbed:
            grids[name] = grid
