"""Finishes an INT8 model for a format that has no unrounded layer."""

import json
import math

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ..graph import LAYERS, Builder, constant_of, is_op, name_of, operand, sole_consumer
from ..passes.activations import clamp_of
from ..passes.shapes import rank_of

RANGES_KEY = "eightfold.unrounded_ranges"
# As uint8 scale and zero point. TFLite's kernels give no others.
FIXED_GRIDS = {"Softmax": (1 / 256, 0), "Sigmoid": (1 / 256, 0), "Tanh": (1 / 128, 128)}
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_KEEP_THEIR_RANGE = (
    *RESHAPES,
    *("Transpose", "Slice", "DepthToSpace", "SpaceToDepth", "Resize", "Relu"),
    *("MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean"),
)

Encoding = tuple[float, int]  # scale, and zero point as uint8


def round_ends(model: ir.Model) -> ir.Model:
    """A copy in which every integer layer is rounded, and so is a classifier's or segmenter's
    tail. The ranges are those that quantizing stored in the metadata."""
    model = model.clone()
    builder, ranges = Builder(model.graph), _stored_ranges(model)
    model.metadata_props.pop(RANGES_KEY, None)
    tail: set[ir.Node] = set()
    for node in reversed(model.graph):
        if is_op(node, *_KEEP_THEIR_RANGE, *FIXED_GRIDS) and tail.issuperset(node.successors()):
            tail.add(node)
    for node in list(model.graph):
        source, result = encoding_of(operand(node, 0)), node.outputs[0]
        if source is None:
            continue
        if node in tail:
            round_value(builder, result, FIXED_GRIDS.get(node.op_type, source))
        elif is_op(node, *LAYERS) and has_integer_weights(node):
            if quantizer_after(result) or rounded_bias_add(node):
                continue
            if name_of(result) not in ranges:
                raise ModelError(
                    f"the output '{name_of(result)}' of layer '{name_of(node)}' must be rounded "
                    "for this format, and the model holds no range for it. Quantize the float "
                    "model with this file as the output."
                )
            round_value(builder, result, covering(*ranges[name_of(result)]))
    return model


def covering(low: float, high: float) -> Encoding:
    """A grid that reaches from `low` to `high`, give or take half a step, and holds zero."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = (high - low) / 255 if high - low > 1e-12 else 1 / 255
    return float(np.float32(scale)), round(-low / scale)


def encoding_of(value: ir.Value | None) -> Encoding | None:
    """The grid of a tensor that is dequantized at run time."""
    maker = None if value is None else value.producer()
    if maker is None or not is_op(maker, "DequantizeLinear"):
        return None
    return encoding_in(maker) if constant_of(maker.inputs[0]) is None else None


def encoding_in(node: ir.Node) -> Encoding | None:
    """That of a QuantizeLinear or DequantizeLinear, if it has 8 bits and one scale."""
    scale, zero_point = constant_of(node.inputs[1]), constant_of(operand(node, 2))
    if operand(node, 2) is None:
        codes = node.outputs[0] if is_op(node, "QuantizeLinear") else node.inputs[0]
        zero_point = np.zeros((), ((codes and codes.dtype) or ir.DataType.UINT8).numpy())
    if scale is None or zero_point is None or scale.size != 1:
        return None
    if zero_point.dtype not in (np.int8, np.uint8):
        return None
    return float(scale.item()), int(zero_point.item()) + 128 * (zero_point.dtype == np.int8)


def quantizer_after(value: ir.Value) -> ir.Node | None:
    """The QuantizeLinear that is all that reads `value`, perhaps through a clamp."""
    readers = list(value.consumers())
    if value.is_graph_output() or not readers:
        return None
    if len(readers) == 1 and clamp_of(readers[0]):
        return quantizer_after(readers[0].outputs[0])
    found = {encoding_in(node) if is_op(node, "QuantizeLinear") else None for node in readers}
    return readers[0] if len(found) == 1 and None not in found else None


def rounded_bias_add(layer: ir.Node) -> ir.Node | None:
    """A MatMul has no bias input. This is the Add that gives it one, if the sum is rounded."""
    result = layer.outputs[0]
    add = sole_consumer(result) if is_op(layer, "MatMul") else None
    maker = layer.inputs[1] and layer.inputs[1].producer()
    if add is None or maker is None or not (is_op(add, "Add") and is_op(maker, "DequantizeLinear")):
        return None
    weights, bias = constant_of(maker.inputs[0]), constant_of(add.inputs[add.inputs[0] is result])
    if weights is None or bias is None or weights.ndim != 2 or bias.ndim > (rank_of(result) or 1):
        return None
    is_per_column = bias.size == 1 or bias.size == bias.shape[-1] == weights.shape[1]
    return add if is_per_column and quantizer_after(add.outputs[0]) else None


def through_grid(builder: Builder, value: ir.Value, encoding: Encoding, name: str) -> ir.Value:
    """`value` after a new Q and DQ."""
    scale = builder.constant(encoding[0], f"{name}.scale", np.float32)
    zero_point = builder.constant(encoding[1], f"{name}.zero_point", np.uint8)
    codes = builder.op("QuantizeLinear", value, scale, zero_point, name=f"{name}.codes")
    rounded = builder.op("DequantizeLinear", codes, scale, zero_point, name=f"{name}.rounded")
    codes.shape, codes.dtype = value.shape, ir.DataType.UINT8
    rounded.shape, rounded.dtype = value.shape, ir.DataType.FLOAT
    return rounded


def round_value(builder: Builder, value: ir.Value, encoding: Encoding) -> None:
    """Makes every reader of `value` see it rounded, the model's caller included."""
    name, uses, graph = name_of(value), tuple(value.uses()), builder.graph
    builder.before = None
    rounded = through_grid(builder, value, encoding, name)
    for reader, index in uses:
        reader.replace_input_with(index, rounded)
    if value.is_graph_output():
        graph.outputs[:] = [rounded if output is value else output for output in graph.outputs]
        value.name, rounded.name = builder.unique(f"{name}.unrounded"), name
        rounded.metadata_props.update(value.metadata_props)
    graph.sort()


def has_integer_weights(layer: ir.Node) -> bool:
    weights = operand(layer, 1)
    while weights is not None and (maker := weights.producer()) is not None:
        if is_op(maker, "DequantizeLinear"):
            return constant_of(maker.inputs[0]) is not None
        weights = maker.inputs[0] if is_op(maker, "Transpose", *RESHAPES) else None
    return False


def _stored_ranges(model: ir.Model) -> dict[str, tuple[float, float]]:
    try:
        stored = json.loads(model.metadata_props.get(RANGES_KEY, "{}"))
        ranges = {name: (float(low), float(high)) for name, (low, high) in stored.items()}
        if all(math.isfinite(high - low) for low, high in ranges.values()):
            return ranges
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise ModelError(f"the model's metadata '{RANGES_KEY}' is damaged. Quantize it again.")
