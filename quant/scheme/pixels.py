"""Gives each of a pixel's 256 values its own code, so that rounding the input loses nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...calib.distribution import Extremes
from ...calib.moments import PatchMean
from ...calib.statistics import Statistics
from ...datasets import Sample
from ...datasets.preprocessing import WHITE
from ...runtime import FloatExecutor
from ...runtime.graph.affine import affine_of
from ...runtime.graph.building import Builder
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import attribute, is_op, name_of, sole_consumer
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.shapes import infer_shapes, size_of
from ...runtime.graph.windows import Window

PIXELS_KEY = "pixels"  # in a stem's `meta`: its float input is scale * its new one + offset
_TOLERANCE = 0.2  # of a pixel level: float16 inputs are this far off, resampled ones up to 0.5


@dataclass(frozen=True)
class Normalisation:
    """How an image input was made: (pixel - mean[c]) / std[c], with channels along `axis`."""

    mean: Sequence[float]
    std: Sequence[float]
    axis: int

    def flat_image(self, level: int, like: np.ndarray) -> np.ndarray:
        values = (level - np.asarray(self.mean, np.float64)) / np.asarray(self.std, np.float64)
        shape = [-1 if axis == self.axis % like.ndim else 1 for axis in range(like.ndim)]
        return np.broadcast_to(values.reshape(shape), like.shape).astype(like.dtype)


@dataclass(frozen=True)
class Stem:
    """A first layer that reads whole pixel values. Arrays are per channel of its input."""

    black: np.ndarray
    level: np.ndarray  # the size of one step of a pixel


def find_stems(
    model: ir.Model,
    normalisations: Mapping[str, Normalisation],
    sample: Sample,
    statistics: Statistics,
) -> dict[str, Stem]:
    """By layer name: the stems that get whole pixel values in `sample`, and 0 to 255 in all."""
    stems = {}
    for source in model.graph.inputs:
        layer, made = _stem_after(source), normalisations.get(name_of(source))
        if made is None or layer is None or name_of(layer.outputs[0]) not in statistics.means:
            continue
        found = _pixel_values(model, source, layer, made, sample)
        if found is not None and _holds(found, statistics.extremes[name_of(layer.inputs[0])]):
            stems[name_of(layer)] = found
    return stems


def feed_whole_pixels(
    model: ir.Model, stems: Mapping[str, Stem], statistics: Statistics, zero_code: int | None = None
) -> dict[str, Encoding]:
    """Feeds whole pixel values to each of `stems`, its weights taking over the normalisation, and
    makes `statistics` follow. Returns the encodings of the tensors that now hold the pixels.

    The float function stays the same, but for borders: their fill is rounded to a pixel value.
    """
    fixed = {}
    for layer in [node for node in model.graph if name_of(node) in stems]:
        stem = stems[name_of(layer)]
        for name, encoding in _undo_normalisation(model, layer, stem, zero_code).items():
            fixed[name] = encoding
            _measure_in_pixels(statistics, layer, stem, encoding.zero_point)
    common.RemoveUnusedNodesPass()(model)
    infer_shapes(model)
    return fixed


def _holds(stem: Stem, seen: Extremes) -> bool:
    """Whether every sample stayed in the range of pixels. With arrays, later ones may not."""
    low, high = np.sort([stem.black - stem.level, stem.black + (WHITE + 1) * stem.level], axis=0)
    if len(seen.low) != len(low):
        low, high = low.min(), high.max()
    return bool(np.all((seen.low > low) & (seen.high < high)))


def _measure_in_pixels(statistics: Statistics, layer: ir.Node, stem: Stem, zero_point: int) -> None:
    """Each channel of the layer's input is now (x - offset) / level."""
    name, offset = name_of(layer.outputs[0]), stem.black + stem.level * zero_point
    ends = np.array([[-zero_point], [WHITE - zero_point]], np.float32)
    statistics.extremes[name_of(layer.inputs[0])] = Extremes(*ends)
    mean = statistics.means[name]
    total = (mean.total - offset[:, None] * mean.count) / stem.level[:, None]
    statistics.means[name] = PatchMean(total, mean.count)
    if (covariance := statistics.covariances.get(name)) is not None:
        shape, taps = covariance.mean.shape[:2], total.shape[1]
        per_weight = (np.repeat(x, taps).reshape(shape) for x in (offset, stem.level))
        statistics.covariances[name] = covariance.normalised(*per_weight)


def _stem_after(value: ir.Value) -> ir.Node | None:
    while (node := sole_consumer(value)) is not None and (
        has_trait(node, Trait.KEEPING_VALUES)
        or is_op(node, "Add", "Sub", "Mul", "Div", "BatchNormalization")
    ):
        value = node.outputs[0]
    return node if node is not None and is_op(node, "Conv") and node.inputs[0] is value else None


def _pixel_values(
    model: ir.Model, source: ir.Value, stem: ir.Node, made: Normalisation, sample: Sample
) -> Stem | None:
    """None if the sample shows that the stem's input does not hold whole pixel values."""
    entry, name = stem.inputs[0], name_of(source)
    assert entry is not None
    real = sample.inputs[name]
    images = [made.flat_image(0, real), made.flat_image(WHITE, real), real]
    if entry is not source:
        try:
            part = ir.convenience.extract(model.graph, [source], [entry])
        except ValueError:  # it also depends on another input
            return None
        executor = FloatExecutor(ir.Model(part, ir_version=model.ir_version))
        images = [executor.run({name: image})[name_of(entry)] for image in images]
    black, white, real = (np.moveaxis(x, 1, 0).reshape(x.shape[1], -1) for x in images)
    level = (white[:, :1] - black[:, :1]) / np.float64(WHITE)
    black = black[:, :1].astype(np.float64)
    with np.errstate(all="ignore"):
        pixels, fill = (real - black) / level, -black / level
    are_whole = np.all(np.abs(pixels - np.rint(pixels).clip(0, WHITE)) < _TOLERANCE)
    can_pad = np.all((fill > -0.5) & (fill < WHITE + 0.5))
    return Stem(black.ravel(), level.ravel()) if are_whole and can_pad else None


def _undo_normalisation(
    model: ir.Model, stem: ir.Node, pixels: Stem, zero_code: int | None
) -> dict[str, Encoding]:
    black, level = pixels.black, pixels.level
    builder, weights, value = Builder(model.graph), Weights.of(stem), stem.inputs[0]
    assert weights is not None and value is not None
    builder.before, name, rank = stem, name_of(stem), weights.filters.ndim - 1
    pads, fill = _explicit_pads(stem, weights), np.rint(-black / level)
    # One zero point can stand for the border only if every channel pads with the same pixel.
    same_fill = (not np.ptp(fill) and zero_code in (None, fill[0])) or (
        pads is not None and not any(pads)
    )
    if not same_fill and pads is None:
        return {}
    zero_point = zero_code or (int(fill[0]) if same_fill else 0)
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
            if not np.ptp(np.float32(vector)):  # onnxruntime is slow to broadcast three values
                vector = vector.ravel()[0]
            constant = builder.constant(vector, f"{name}.pixels.{op_type.lower()}", np.float32)
            value = builder.op(op_type, value, constant, name=f"{name}.pixels")
    stem.replace_input_with(0, value)
    stem.meta[PIXELS_KEY] = (level, black + level * zero_point)
    weights.with_input_offset(black + level * zero_point).scaled(level).store(stem, builder)
    return {name_of(value): Encoding(1, zero_point)}


def _explicit_pads(stem: ir.Node, weights: Weights) -> list[int] | None:
    """None where they depend on a size that is symbolic."""
    kernel = weights.filters.shape[3:]
    if not attribute(stem, "auto_pad", "").startswith("SAME"):
        return Window.of(stem, kernel).pads
    inputs = tuple(size_of(stem.inputs[0], axis + 2) or 0 for axis in range(len(kernel)))
    if not all(inputs):
        return None
    window = Window.of(stem, kernel).over(inputs)
    return [*window.before, *window.after]
