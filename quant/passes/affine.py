"""Folds into a layer the zero padding before it, and the per-channel arithmetic after it."""

import math

import numpy as np
import onnx_ir as ir

from ...runtime.graph.affine import Affine, affine_of
from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.layers import Weights, matmul_bias_add
from ...runtime.graph.nodes import attribute, is_op, name_of, sole_consumer
from ...runtime.graph.norms import Norm
from ...runtime.graph.operators import Trait, has_trait, is_layer
from ...runtime.graph.shapes import rank_of, shape_of
from ...runtime.graph.windows import spatial_zero_pads
from .rules import for_each_node, respell


@for_each_node
def fold_affine(layer: ir.Node, builder: Builder) -> bool:
    """a * (W x + b) + c == (a W) x + (a b + c)."""
    weights = Weights.of(layer) if is_op(layer, "Conv", "ConvTranspose", "Gemm") else None
    return weights is not None and _fold(layer, weights, weights.filters.ndim - 1, 1, builder)


@for_each_node
def fold_matmul_affine(layer: ir.Node, builder: Builder) -> bool:
    """The same along the last axis. One Add remains, as the bias."""
    weights = Weights.of(layer) if is_op(layer, "MatMul") else None
    result, rank = (matmul_bias_add(layer) or layer).outputs[0], rank_of(layer.outputs[0]) or 0
    if weights is None or rank < 3 or not _affine_after(result, rank, -1, len(weights.bias)):
        return False
    return _fold(layer, weights.with_bias(0 * weights.bias), rank, -1, builder)


def _fold(layer: ir.Node, weights: Weights, rank: int, axis: int, builder: Builder) -> bool:
    channels = len(weights.bias)
    scale, shift, folded = np.ones(channels), weights.bias.astype(np.float64), False
    while found := _affine_after(layer.outputs[0], rank, axis, channels):
        node, affine = found
        scale, shift, folded = affine.scale * scale, affine.scale * shift + affine.shift, True
        replace_node(node, layer.outputs[0])
    if folded:
        weights.scaled(outputs=scale).with_bias(shift).store(layer, builder)
    return folded


@for_each_node
def fold_norm_affine(node: ir.Node, builder: Builder) -> bool:
    """A norm's own gain and shift take over the arithmetic after it."""
    norm, result = Norm.of(node), node.outputs[0]
    if norm is None or norm.gain.ndim != 1:
        return False
    found = _affine_after(result, rank_of(result) or 0, 1 if norm.groups else -1, norm.gain.size)
    if found is None or (found[1].shift.any() and not norm.centres):
        return False
    replace_node(found[0], result)
    norm.followed_by(found[1].scale, found[1].shift).store(node, builder)
    return True


def _affine_after(
    value: ir.Value, rank: int, axis: int, channels: int
) -> tuple[ir.Node, Affine] | None:
    node = sole_consumer(value)
    affine = node and rank and affine_of(node, rank, axis)
    if not (node and affine) or {len(affine.scale), len(affine.shift)} - {1, channels}:
        return None
    return node, affine


@for_each_node
def fold_moved_batch_norm(node: ir.Node, builder: Builder) -> bool:
    """Into layers whose results only move on their way: flattened tokens, or joined branches."""
    affine = affine_of(node) if is_op(node, "BatchNormalization") else None
    passed: list[ir.Value] = []
    layers = affine and _layers_behind(affine.source, 1, passed)
    if not (affine and layers) or sum(len(w.bias) for _, w in layers) != len(affine.scale):
        return False
    for value in passed[1:]:  # saved statistics go by name
        value.name = builder.unique(f"{value.name}.normalised")
    replace_node(node, affine.source)
    start = 0
    for layer, weights in layers:
        own = slice(start, start := start + len(weights.bias))
        bias = affine.scale[own] * weights.bias + affine.shift[own]
        weights.scaled(outputs=affine.scale[own]).with_bias(bias).store(layer, builder)
    return True


def _layers_behind(
    value: ir.Value | None, axis: int | None, passed: list[ir.Value]
) -> list[tuple[ir.Node, Weights]]:
    """Those whose output channels lie along `axis`, in order, if nothing else reads them.
    `passed` gains the tensors on the way."""
    maker = value and value.producer()
    if value is None or maker is None or axis is None or not sole_consumer(value):
        return []
    passed.append(value)
    if has_trait(maker, Trait.REARRANGING):
        return _layers_behind(maker.inputs[0], _axis_before(maker, axis), passed)
    rank = rank_of(value) or 0
    if is_op(maker, "Concat") and attribute(maker, "axis") in (axis, axis - rank):
        parts = [_layers_behind(part, axis, passed) for part in maker.inputs]
        return [found for part in parts for found in part] if all(parts) else []
    layer = next((n for n in maker.predecessors() if matmul_bias_add(n) is maker), maker)
    weights = Weights.of(layer) if is_layer(layer) else None
    own_axis = rank - 1 if is_op(layer, "MatMul") else 1
    return [(layer, weights)] if weights and axis == own_axis else []


def _axis_before(move: ir.Node, axis: int) -> int | None:
    """The axis of its input that becomes `axis` of its result, whole and alone."""
    before, after = move.inputs[0] and shape_of(move.inputs[0]), shape_of(move.outputs[0])
    if not before or not after or axis >= len(after):
        return None
    if has_trait(move, Trait.TRANSPOSING):
        return attribute(move, "perm", range(len(before))[::-1])[axis]

    def extent(sizes: tuple[int | None, ...]) -> tuple[int | None, int]:
        return sizes[0], math.prod(size or 0 for size in sizes)

    wanted = extent(after[axis:])
    return next((a for a in range(len(before)) if wanted[1] and extent(before[a:]) == wanted), None)


def fold_batch_norm_forwards(model: ir.Model) -> bool:
    """W (a x + c) + b == (W a) x + (W c + b), for a BatchNorm that only a dense layer reads."""
    builder, changed = Builder(model.graph), False
    for node in _after_a_layer(model.graph):
        affine = affine_of(node) if is_op(node, "BatchNormalization") else None
        layer = affine and sole_consumer(node.outputs[0])
        weights = Weights.of(layer) if layer and is_op(layer, "Gemm") else None
        if affine and layer and weights and weights.rows.shape[2] == len(affine.scale):
            weights.with_input_offset(affine.shift).scaled(affine.scale).store(layer, builder)
            layer.replace_input_with(0, affine.source)
            model.graph.remove(node, safe=True)
            changed = True
    return changed


def _after_a_layer(graph: ir.Graph) -> list[ir.Node]:
    """A BatchNorm ahead of every layer is input normalisation, which must precede rounding."""
    found: dict[ir.Node, None] = {}
    for node in graph:
        if any(is_layer(maker) or maker in found for maker in node.predecessors()):
            found[node] = None
    return list(found)


def spell_batch_norm_as_conv(model: ir.Model) -> bool:
    """A BatchNorm with no layer to fold into, as in DenseNet, is a 1x1 depthwise convolution."""
    builder = Builder(model.graph)
    changed = False
    after_a_layer: set[ir.Node] = set()  # one ahead of every layer is input normalisation
    for node in model.graph:
        if is_op(node, "Conv") or not after_a_layer.isdisjoint(node.predecessors()):
            after_a_layer.add(node)
        affine = affine_of(node) if node in after_a_layer else None
        if affine is None or affine.source.dtype != ir.DataType.FLOAT:
            continue
        rank, channels = rank_of(affine.source) or 0, max(len(affine.scale), len(affine.shift))
        if rank < 3 or not (is_op(node, "BatchNormalization") or _is_scale_and_shift(node, affine)):
            continue
        builder.before = node
        name, kernel = name_of(node), [1] * (rank - 2)
        scale = np.broadcast_to(affine.scale, channels).reshape(channels, 1, *kernel)
        weight = builder.constant(scale, f"{name}.weight", np.float32)
        shift = np.broadcast_to(affine.shift, channels)
        bias = builder.constant(shift, f"{name}.bias", np.float32)
        inputs = [affine.source, weight, bias]
        conv = respell(node, builder, "Conv", inputs, group=channels, kernel_shape=kernel)
        after_a_layer.add(conv)
        changed = True
    return changed


def _is_scale_and_shift(node: ir.Node, affine: Affine) -> bool:
    """Whether `node` is the Mul of a BatchNorm that was written as a Mul and an Add."""
    following = sole_consumer(node.outputs[0])
    if following is None or affine.source.shape is None or affine_of(following) is None:
        return False
    return 1 < len(affine.scale) == affine.source.shape[1]


@for_each_node
def fold_pads(conv: ir.Node, builder: Builder) -> bool:
    """Conv(Pad(x, zeros)) == Conv(x) with larger pads."""
    if not is_op(conv, "Conv") or attribute(conv, "auto_pad", "").startswith("SAME"):
        return False
    pad = conv.inputs[0] and conv.inputs[0].producer()
    if pad is None or (extra := spatial_zero_pads(pad)) is None:
        return False
    pads = np.add(attribute(conv, "pads", 0), extra)
    conv.attributes["pads"] = ir.AttrInt64s("pads", pads.tolist())
    conv.attributes.pop("auto_pad", None)
    conv.replace_input_with(0, pad.inputs[0])
    return True
