"""Moves a model's first rounding up to its input, and gives it integer inputs and outputs."""

from collections.abc import Sequence, Set

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...datasets.preprocessing import WHITE
from ...runtime.graph.affine import affine_of
from ...runtime.graph.building import Builder
from ...runtime.graph.clamps import clamp_of, quantizer_after
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import constant_of, is_op, name_of, pads_with_zero, sole_consumer
from ...runtime.graph.operators import Trait, has_trait, row_of
from ...runtime.graph.qdq import (
    DQ,
    Q,
    activation_encoding_in,
    as_wide,
    encoding_of,
    encoding_operands,
    is_wide,
)
from ...runtime.graph.shapes import rank_of, size_of
from ...runtime.graph.walks import final_node
from .finishing import round_ends, round_everywhere, spanning_like
from .profiles import Profile
from .rounding import rounded_gains

IO_TYPES = ("float", "int8", "uint8")

MeanAndStd = tuple[Sequence[float], Sequence[float]]


def pixel_encoding(mean: Sequence[float], std: Sequence[float]) -> Encoding:
    """One encoding for (pixel - mean) / std in every channel: a code per pixel, if it can be."""
    ends = (np.array([[0], [WHITE]]) - np.asarray(mean)) / np.asarray(std)
    if np.ptp(ends, axis=1).any() or not 0 <= mean[0] <= WHITE:
        return Encoding.spanning(ends.min(), ends.max())
    # With a mean such as 127.5, steps of one pixel would put every value halfway between codes.
    widen = 1 if mean[0] == round(mean[0]) else 1.03
    return Encoding(widen / std[0], round(mean[0]))


def quantize_inputs(model: ir.Model, normalisation: MeanAndStd | None) -> list[str]:
    """Moves each first rounding up to its input, so that the normalisation between them runs on
    integers too. Works in place, and returns the inputs that are now rounded twice."""
    builder, rounded_twice = Builder(model.graph), []
    for source in model.graph.inputs:
        steps = leading_steps(source)
        value = steps[-1].outputs[0] if steps else source
        quantizer = quantizer_after(value) if source.dtype == ir.DataType.FLOAT else None
        if not steps or quantizer is None or quantizer.inputs[0] is not value:
            continue
        encoding = activation_encoding_in(quantizer)
        assert encoding is not None
        is_lossless = True
        while steps:
            run = []
            while steps and affine_of(steps[-1]) is not None:
                run.insert(0, steps.pop())
            if run:
                is_first = not any(map(affine_of, steps))
                known = pixel_encoding(*normalisation) if normalisation and is_first else None
                value, encoding = _as_convolution(builder, run, encoding, known)
                round_everywhere(builder, value, encoding)
                is_lossless = False
                continue
            node = steps.pop()
            for index in range(len(node.inputs) if is_op(node, "Concat") else 1):
                if (value := node.inputs[index]) is not None and encoding_of(value) is None:
                    round_everywhere(builder, value, encoding)
        rounded_twice += [] if is_lossless else [name_of(source)]
    common.RemoveUnusedNodesPass()(model)
    return rounded_twice


def leading_steps(value: ir.Value) -> list[ir.Node]:
    """The layout changes, slices, padding and normalisation that an input goes through first."""
    steps = []
    while True:
        node = sole_consumer(value)
        found = [node] if node is not None and _can_lead(node, value) else _cut_and_joined(value)
        if not found:
            return steps
        steps += found
        value = found[-1].outputs[0]


def _cut_and_joined(source: ir.Value) -> list[ir.Node]:
    """The nodes that take `source` apart and give one tensor of its elements, in order."""
    steps, made = [], {source}
    waiting = dict.fromkeys(source.consumers())
    while waiting:
        node = next((n for n in waiting if _only_copies(n, made)), None)
        if node is None or any(value.is_graph_output() for value in made):
            break
        steps.append(node)
        made.update(node.outputs)
        del waiting[node]
        if not waiting and len(node.outputs) == 1:
            return steps
        waiting |= dict.fromkeys(node.successors())
    return []


def _only_copies(node: ir.Node, made: Set[ir.Value]) -> bool:
    if is_op(node, "Concat"):
        return all(value in made for value in node.inputs)
    is_fixed = all(value is None or constant_of(value) is not None for value in node.inputs[1:])
    return is_fixed and (is_op(node, "Slice", "Split") or has_trait(node, Trait.REARRANGING))


def _can_lead(node: ir.Node, value: ir.Value) -> bool:
    if is_op(node, "Pad"):
        return pads_with_zero(node) and constant_of(node.inputs[1]) is not None
    if (affine := affine_of(node)) is not None:
        fits = {len(affine.scale), len(affine.shift)} <= {1, size_of(value, 1) or 0}
        return rank_of(value) in (3, 4) and fits and bool(size_of(value, 1) and affine.scale.all())
    return has_trait(node, Trait.REARRANGING) and node.inputs[0] is value


def _as_convolution(
    builder: Builder, run: list[ir.Node], result: Encoding, known: Encoding | None
) -> tuple[ir.Value, Encoding]:
    """Replaces per-channel arithmetic by a depthwise convolution. Returns its input, and the
    encoding for that: `known`, or one wide enough to fill the result's range."""
    affines = [affine for node in run if (affine := affine_of(node))]
    source, channels = affines[0].source, size_of(affines[0].source, 1) or 1
    gain, shift = np.ones(channels), np.zeros(channels)
    for affine in affines:
        gain, shift = affine.scale * gain, affine.scale * shift + affine.shift
    ends = (np.c_[list(result.range)] - shift) / gain
    encoding = known or spanning_like(ends.min(), ends.max(), result)
    encoding = as_wide(encoding) if is_wide(result) else encoding
    codes, scales = rounded_gains(gain, shift, float(encoding.scale))
    bias_scales = encoding.scale * scales
    kernel, name = [1] * ((rank_of(source) or 0) - 2), name_of(run[-1])
    codes = codes.reshape(-1, 1, *kernel)
    builder.before = run[-1]
    weight, bias = (
        builder.op(DQ, *map(builder.constant, pair), name=f"{name}.gain", axis=0)
        for pair in ((codes, scales), (np.rint(shift / bias_scales).astype(np.int32), bias_scales))
    )
    y = builder.op("Conv", source, weight, bias, name=name, group=channels, kernel_shape=kernel)
    y.shape, y.dtype = run[-1].outputs[0].shape, ir.DataType.FLOAT
    run[-1].outputs[0].replace_all_uses_with(y)
    builder.graph.remove(run, safe=True)
    return source, encoding


def with_integer_io(
    model: ir.Model, dtype: np.dtype, normalisation: MeanAndStd | None
) -> tuple[ir.Model, list[str]]:
    """A copy that takes and gives 8-bit codes of this type, and a warning for each input or output
    that has to stay float."""
    model, warnings = round_ends(model, Profile().with_integer_io()), []
    quantize_inputs(model, normalisation)
    builder, graph = Builder(model.graph), model.graph

    def constants(encoding: Encoding, name: str) -> list[ir.Value]:
        return encoding_operands(builder, encoding.as_type(dtype), name)

    def stays_float(kind: str, value: ir.Value) -> None:
        warnings.append(
            f"{kind} '{name_of(value)}' stays float despite --io {dtype}, since it belongs to a "
            "part of the model that is left in float."
        )

    for value in (value for value in graph.inputs if value.dtype == ir.DataType.FLOAT):
        uses = tuple(value.uses())
        if (encoding := activation_encoding_in(quantizer_after(value))) is None:
            stays_float("input", value)
            continue
        if is_wide(encoding):
            is_image = normalisation and len(graph.inputs) == 1
            encoding = _input_bytes(encoding, normalisation if is_image else None)
        builder.before, name = graph[0], name_of(value)
        real = builder.op(DQ, value, *constants(encoding, name), name=f"{name}.real")
        real.shape, real.type = value.shape, ir.TensorType(ir.DataType.FLOAT)
        value.type = ir.TensorType(ir.DataType.from_numpy(dtype))
        for reader, index in uses:
            reader.replace_input_with(index, real)
    builder.before = None
    for value in dict.fromkeys(v for v in graph.outputs if v.dtype == ir.DataType.FLOAT):
        if (encoding := encoding_of(value)) is None:
            stays_float("output", value)
            continue
        encoding = _output_bytes(value, encoding) if is_wide(encoding) else encoding
        name, value.name = name_of(value), builder.unique(f"{name_of(value)}.real")
        codes = builder.op(Q, value, *constants(encoding, name), name=f"{name}.io")
        codes.name, codes.shape, codes.dtype = name, value.shape, ir.DataType.from_numpy(dtype)
        graph.outputs[:] = [codes if output is value else output for output in graph.outputs]
    return model, warnings


def _input_bytes(wide: Encoding, normalisation: MeanAndStd | None) -> Encoding:
    """A 16-bit range may be symmetric and have room to spare, so that of pixels is better."""
    return pixel_encoding(*normalisation) if normalisation else Encoding.spanning(*wide.range)


def _output_bytes(output: ir.Value, wide: Encoding) -> Encoding:
    """Leaves out the part of a 16-bit range that the last operator cannot reach."""
    if (node := final_node(output)) and (natural := row_of(node).natural_encoding):
        return natural
    return Encoding.spanning(*np.clip(wide.range, *(clamp_of(node) or wide.range)))
