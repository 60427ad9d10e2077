"""Rounds the ends of a model that was planned for a target which leaves them in float."""

import json
import math
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ...runtime.graph.attention import MASKING
from ...runtime.graph.building import Builder
from ...runtime.graph.clamps import quantizer_after
from ...runtime.graph.encoding import UINT8, Encoding
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import constant_of, is_op, made_by, name_of, operand
from ...runtime.graph.operators import Trait, has_trait, is_layer, row_of
from ...runtime.graph.qdq import (
    DQ,
    INT16,
    WIDE_OPSET,
    WIDE_UNIT,
    encoding_of,
    encoding_operands,
    is_wide,
    rounded_copy,
    symmetric,
)
from ...runtime.graph.walks import has_integer_weights, rounded_bias_add
from ..passes.opsets import with_opset
from .partition import Partition
from .profiles import Profile

Range = tuple[float, float]

ENDS_ROUNDED_KEY = "eightfold.ends_rounded"  # in `graph.meta`, which no file stores
RANGES_KEY = "eightfold.unrounded_ranges"
INNER_KEY = "eightfold.inner_ranges"
_HEADROOM = 1.5
_MASKED = 16  # a score this far below the highest has no weight


def stored_ranges(parts: Partition, range_of: Callable[[str], Range]) -> dict[str, str]:
    """The metadata that lets `round_ends` and `round_inner` work later, without the samples."""
    results = (value for value in map(parts.result_of, parts.layers) if value not in parts.inner)
    ends = {name: range_of(name) for name in map(name_of, results) if name not in parts.activations}
    reaches: dict[str, float] = {}
    for first, *steps, softmax, _ in (attention.nodes for attention in parts.attentions):
        reach = reaches[name_of(first.outputs[0])] = _reach(range_of(name_of(first.outputs[0])))
        for node in steps:  # a mask may saturate, once that leaves its key no weight
            (other,) = (value for value in node.inputs if value not in parts.inner)
            constant = constant_of(other)
            if node.op_type == "Add":
                reach += _MASKED + (0 if constant is None else _peak_of(constant))
                reaches[name_of(other)] = max(2 * reach, reaches.get(name_of(other), 0))
            elif node.op_type == "Mul" and constant is not None:
                reach *= abs(constant.item())
            reaches[name_of(node.outputs[0])] = reach
        reaches[name_of(softmax.outputs[0])] = 1
    for name in map(name_of, parts.inner):
        reaches[name] = reaches.get(name) or _reach(range_of(name))
    inner = {INNER_KEY: json.dumps({n: (-r, r) for n, r in reaches.items()})} if reaches else {}
    return {RANGES_KEY: json.dumps(ends)} | inner


def _peak_of(bias: np.ndarray) -> float:
    """How far from zero a bias can move the highest score of a row that it does not wholly mask."""
    highest = np.atleast_1d(np.atleast_1d(bias).max(axis=-1))
    return float(np.abs(highest[highest > MASKING]).max(initial=0))


def _reach(seen: Range) -> float:
    return _HEADROOM * max(map(abs, seen)) or 1


def round_inner(model: ir.Model) -> ir.Model:
    """A copy with 16 bits for the tensors that our own kernels never round."""
    model = model.clone()
    builder, ranges = Builder(model.graph), _stored_ranges(model, INNER_KEY)
    if model.metadata_props.pop(INNER_KEY, None) is None:
        return model
    values = ir.convenience.create_value_mapping(model.graph)
    for name, own in ranges.items():
        if (value := values.get(name)) is not None and not quantizer_after(value):
            encoding = WIDE_UNIT if made_by(value, "Softmax") else symmetric(*own)
            uses, operands = tuple(value.uses()), encoding_operands(builder, encoding, name)
            if _is_mask(value):  # LiteRT's QUANTIZE overflows before it saturates
                bounds = (builder.constant(end, f"{name}.bound", np.float32) for end in own)
                clipped = builder.op("Clip", value, *bounds, name=f"{name}.clipped")
                clipped.shape, clipped.type, value = value.shape, value.type, clipped
            hand_over(builder, value, rounded_copy(builder, value, operands), uses, as_output=False)
    model.graph.sort()
    return with_opset(model, WIDE_OPSET)


def _is_mask(value: ir.Value) -> bool:
    """Scores come from a node that reads rounded tensors, and what is added to them does not."""
    maker = value.producer()
    is_added = any(is_op(reader, "Add") for reader in value.consumers())
    return is_added and not (maker and any(is_op(source, DQ) for source in maker.predecessors()))


def round_ends(model: ir.Model, profile: Profile) -> ir.Model:
    """A copy in which every integer layer is rounded, and so is the tail after the last."""
    model = model.clone()
    builder, ranges = Builder(model.graph), _stored_ranges(model, RANGES_KEY)
    inner = _stored_ranges(model, INNER_KEY)
    is_ours = model.metadata_props.pop(RANGES_KEY, None) is not None
    if model.graph.meta.get(ENDS_ROUNDED_KEY) or not (is_ours or profile.no_sums):
        return model
    tail: set[ir.Node] = set()
    for node in reversed(model.graph):
        is_bounded = row_of(node).natural_encoding or has_trait(node, Trait.BOUNDED_BY_INPUT)
        if is_bounded and tail.issuperset(node.successors()):
            tail.add(node)
    for node in list(model.graph):
        source, result = encoding_of(operand(node, 0)), node.outputs[0]
        if source is None:
            continue
        if node in tail:
            natural = row_of(node).natural_encoding
            round_everywhere(builder, result, _natural_like(natural, source) if natural else source)
        elif is_layer(node) and has_integer_weights(node):
            if (add := matmul_bias_add(node)) and name_of(add.outputs[0]) in ranges | inner:
                result = add.outputs[0]
            if quantizer_after(result) or rounded_bias_add(node) or name_of(result) in inner:
                continue
            if name_of(result) not in ranges:
                raise ModelError(
                    f"the output '{name_of(result)}' of layer '{name_of(node)}' must be rounded "
                    "for this format, and the model holds no range for it. Quantize the float "
                    "model with this file as the output."
                )
            round_everywhere(builder, result, spanning_like(*ranges[name_of(result)], source))
    return model


def spanning_like(low: float, high: float, like: Encoding) -> Encoding:
    """An encoding of this range, with the width of `like`. It is symmetric if that is int16."""
    if like.dtype == INT16:
        return symmetric(low, high)
    return Encoding.spanning(low, high, like.dtype if is_wide(like) else UINT8)


def _natural_like(natural: Encoding, like: Encoding) -> Encoding:
    return WIDE_UNIT if is_wide(like) else natural


def round_everywhere(builder: Builder, value: ir.Value, encoding: Encoding) -> None:
    """Makes every reader of `value` see it rounded, the model's caller included."""
    uses, builder.before = tuple(value.uses()), None
    encoding = encoding if is_wide(encoding) else encoding.as_type(UINT8)
    operands = encoding_operands(builder, encoding, name_of(value))
    hand_over(builder, value, rounded_copy(builder, value, operands), uses, as_output=True)
    builder.graph.sort()


def hand_over(
    builder: Builder,
    value: ir.Value,
    rounded: ir.Value,
    uses: Iterable[tuple[ir.Node, int]],
    as_output: bool,
) -> None:
    """Gives `rounded` to these readers of `value`, and with `as_output` to the model's caller."""
    for reader, index in uses:
        reader.replace_input_with(index, rounded)
    if as_output and value.is_graph_output():
        name, outputs = name_of(value), builder.graph.outputs
        outputs[:] = [rounded if output is value else output for output in outputs]
        value.name, rounded.name = builder.unique(f"{name}.unrounded"), name
        rounded.metadata_props.update(value.metadata_props)


def _stored_ranges(model: ir.Model, key: str) -> dict[str, Range]:
    try:
        stored = json.loads(model.metadata_props.get(key, "{}"))
        ranges = {name: (float(low), float(high)) for name, (low, high) in stored.items()}
        if all(math.isfinite(high - low) for low, high in ranges.values()):
            return ranges
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise ModelError(f"the model's metadata '{key}' is damaged. Quantize it again.")
