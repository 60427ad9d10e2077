"""Puts the 256 values of a pixel exactly on the input's grid, so the input loses nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...calib.window import Window
from ...datasets import Sample
from ...runtime import FloatExecutor
from ..graph import Builder, attribute, is_op, name_of, sole_consumer
from ..passes.affine import affine_of
from ..passes.shapes import infer_shapes, size_of
from ..weights import Weights
from .grid import TOP, Grid

_LEADING_OPS = (
    "Cast",
    "Transpose",
    "Reshape",
    "Identity",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "BatchNormalization",
)
_TOLERANCE = 0.2  # of a pixel level: float16 inputs are this far off, resampled ones up to 0.5


@dataclass(frozen=True)
class PixelGrid:
    """How an image input was made: (pixel - mean[c]) / std[c], with channels along `axis`."""

    mean: Sequence[float]
    std: Sequence[float]
    axis: int

    def flat_image(self, level: int, like: np.ndarray) -> np.ndarray:
        values = (level - np.asarray(self.mean, np.float64)) / np.asarray(self.std, np.float64)
        shape = [-1 if axis == self.axis % like.ndim else 1 for axis in range(like.ndim)]
        return np.broadcast_to(values.reshape(shape), like.shape).astype(like.dtype)


def put_pixels_on_grid(
    model: ir.Model, grids: Mapping[str, PixelGrid], sample: Sample, layers: Collection[str]
) -> dict[str, Grid]:
    """Feeds whole pixel values to each stem named in `layers`, its weights taking over the
    normalisation. Returns the grids of the tensors that now hold them.

    The float function stays the same, but for borders: their fill is rounded to a pixel value.
    """
    fixed = {}
    for source in model.graph.inputs:
        stem = _stem_after(source)
        if name_of(source) not in grids or stem is None or name_of(stem) not in layers:
            continue
        found = _pixel_values(model, source, stem, grids[name_of(source)], sample)
        if found is not None:
            fixed |= _undo_normalisation(model, stem, *found)
    common.RemoveUnusedNodesPass()(model)
    infer_shapes(model)
    return fixed


def _stem_after(value: ir.Value) -> ir.Node | None:
    while (node := sole_consumer(value)) is not None and is_op(node, *_LEADING_OPS):
        value = node.outputs[0]
    return node if node is not None and is_op(node, "Conv") and node.inputs[0] is value else None


def _pixel_values(
    model: ir.Model, source: ir.Value, stem: ir.Node, grid: PixelGrid, sample: Sample
) -> tuple[np.ndarray, np.ndarray] | None:
    """Per channel of the stem's input, the value of black and the size of one pixel level.

    None if the sample shows that it does not hold whole pixel values.
    """
    entry, name = stem.inputs[0], name_of(source)
    assert entry is not None
    real = sample.inputs[name]
    images = [grid.flat_image(0, real), grid.flat_image(TOP, real), real]
    if entry is not source:
        try:
            part = ir.convenience.extract(model.graph, [source], [entry])
        except ValueError:  # it also depends on another input
            return None
        executor = FloatExecutor(ir.Model(part, ir_version=model.ir_version))
        images = [executor.run({name: image})[name_of(entry)] for image in images]
    black, white, real = (np.moveaxis(x, 1, 0).reshape(x.shape[1], -1) for x in images)
    black, level = black[:, :1].astype(np.float64), (white[:, :1] - black[:, :1]) / np.float64(TOP)
    with np.errstate(all="ignore"):
        pixels, fill = (real - black) / level, -black / level
    on_grid = np.all(np.abs(pixels - np.rint(pixels).clip(0, TOP)) < _TOLERANCE)
    can_pad = np.all((fill > -0.5) & (fill < TOP + 0.5))
    return (black.ravel(), level.ravel()) if on_grid and can_pad else None


def _undo_normalisation(
    model: ir.Model, stem: ir.Node, black: np.ndarray, level: np.ndarray
) -> dict[str, Grid]:
    builder, weights, value = Builder(model.graph), Weights.of(stem), stem.inputs[0]
    assert weights is not None and value is not None
    builder.before, name, rank = stem, name_of(stem), weights.filters.ndim - 1
    pads, fill = _explicit_pads(stem, weights), np.rint(-black / level)
    # One zero point can stand for the border only if every channel pads with the same pixel.
    same_fill = not np.ptp(fill) or (pads is not None and not any(pads))
    if not same_fill and pads is None:
        return {}
    zero_point = int(fill[0]) if same_fill else 0
    scale, shift = 1 / level, -black / level - zero_point
    if same_fill:
        while (maker := value.producer()) and (affine := affine_of(maker)):
            value, scale, shift = affine.source, scale * affine.scale, scale * affine.shift + shift
    elif pads is not None:
        widths = np.pad(np.reshape(pads, (2, -1)), [(0, 0), (2, 0)]).ravel()
        value = builder.op("Pad", value, builder.constant(widths, f"{name}.pads", np.int64))
        stem.attributes.pop("auto_pad", None)
        stem.attributes["pads"] = ir.AttrInt64s("pads", [0] * len(pads))
    for op_type, operand, neutral in (("Mul", scale, 1), ("Add", shift, 0)):
        if not np.allclose(operand, neutral, atol=1e-4):
            vector = operand.reshape(1, -1, *(1,) * (rank - 2))
            constant = builder.constant(vector, f"{name}.pixels.{op_type.lower()}", np.float32)
            value = builder.op(op_type, value, constant, name=f"{name}.pixels")
    stem.replace_input_with(0, value)
    offset = weights.scaled(inputs=black + level * zero_point).rows.sum(axis=2, dtype=np.float64)
    weights.scaled(inputs=level).with_bias(weights.bias + offset.ravel()).store(stem, builder)
    return {name_of(value): Grid(np.float32(1), zero_point)}


def _explicit_pads(stem: ir.Node, weights: Weights) -> list[int] | None:
    """None where they depend on a size that is symbolic."""
    kernel = weights.filters.shape[3:]
    if not attribute(stem, "auto_pad", "").startswith("SAME"):
        return list(attribute(stem, "pads", [0] * 2 * len(kernel)))
    inputs = tuple(size_of(stem.inputs[0], axis + 2) or 0 for axis in range(len(kernel)))
    if not all(inputs):
        return None
    window = Window.of(stem, kernel, inputs)
    return [*window.before, *window.after]
