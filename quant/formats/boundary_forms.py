"""Gives a model's inputs and outputs the form that a device wants: fixed sizes, and integers."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ...datasets.inputs import Shape, shape_fits, show_shape
from ...runtime import ModelError
from ..boundary import shape_of
from ..graph import Builder, constant_of, is_op, name_of, sole_consumer
from ..passes import simplify
from ..passes.affine import affine_of
from ..passes.padding import pads_with_zero
from ..passes.shapes import rank_of, size_of
from .finishing import (
    RESHAPES,
    Encoding,
    covering,
    encoding_in,
    encoding_of,
    quantizer_after,
    round_ends,
    round_value,
)
from .validity import check_graph

PREPROCESSING_KEY = "eightfold.preprocessing"  # versioned by eightfold.format_version
IO_TYPES = ("float", "int8", "uint8")
_GAIN_CODE = 64  # the weight of a 1x1 convolution that only scales; leaves its bias fine steps


def pin_shapes(model: ir.Model, shapes: Mapping[str, Shape | None] | None = None) -> ir.Model:
    """A simplified copy whose inputs have fixed sizes. Open ones come from `shapes`, then from
    the stored preprocessing, and an open batch is 1."""
    model = model.clone()
    stored = stored_preprocessing(model.metadata_props).get("shape")
    was_open = False
    for value in model.graph.inputs:
        declared = shape_of(value)
        if declared is not None and None not in declared:
            continue
        offers = [(shapes or {}).get(name_of(value)), stored, declared]
        fitting = [s for s in offers if s and (declared is None or shape_fits(s, declared))]
        shape = next((s for s in fitting if None not in s[1:]), None)
        if shape is None:
            raise ModelError(
                f"input '{name_of(value)}' ({show_shape(declared)}) has open sizes, and this "
                "format needs fixed ones. Fill them in with --input-shape."
            )
        value.shape, was_open = ir.Shape([size or 1 for size in shape]), True
    if was_open or any(None in (shape_of(value) or (None,)) for value in model.graph.outputs):
        for value in (value for node in model.graph for value in node.outputs):
            if value.shape is not None and not value.shape.is_static():
                value.shape = None
        check_graph(model)
    return simplify(model)


def stored_preprocessing(metadata: Mapping[str, str]) -> dict:
    """Empty if there is none."""
    if PREPROCESSING_KEY not in metadata:
        return {}
    try:
        stored = json.loads(metadata[PREPROCESSING_KEY])
        mean, std = np.array([stored["mean"], stored["std"]], float)
        shape = [None if size is None else int(size) for size in stored["shape"]]
        is_usable = mean.ndim == 1 and np.isfinite(mean + std).all() and std.min() > 0
        if not is_usable or min(filter(None, shape), default=1) < 0:
            raise ValueError(stored)
        return stored | {"mean": mean.tolist(), "std": std.tolist(), "shape": shape}
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise damaged_preprocessing() from error


def damaged_preprocessing() -> ModelError:
    return ModelError(f"the model's metadata '{PREPROCESSING_KEY}' is damaged. Quantize it again.")


def pixel_encoding(mean: Sequence[float], std: Sequence[float]) -> Encoding:
    """One grid for (pixel - mean) / std in every channel: the pixels' own, if that holds zero."""
    ends = (np.array([[0], [255]]) - np.asarray(mean)) / np.asarray(std)
    if np.ptp(ends, axis=1).any() or not 0 <= mean[0] <= 255:
        return covering(ends.min(), ends.max())
    # With a mean such as 127.5, steps of one pixel would put every value halfway between codes.
    widen = 1 if mean[0] == round(mean[0]) else 1.03
    return float(np.float32(widen / std[0])), round(mean[0])


def _stored_pixel_encoding(model: ir.Model) -> Encoding | None:
    stored = stored_preprocessing(model.metadata_props)
    return pixel_encoding(stored["mean"], stored["std"]) if stored else None


def quantize_inputs(model: ir.Model) -> list[str]:
    """Moves each first rounding up to its input, so that the normalisation between them runs on
    integers too. Works in place, and returns the inputs that are now rounded twice."""
    builder, rounded_twice = Builder(model.graph), []
    for source in model.graph.inputs:
        steps = leading_steps(source)
        value = steps[-1].outputs[0] if steps else source
        quantizer = quantizer_after(value) if source.dtype == ir.DataType.FLOAT else None
        if not steps or quantizer is None or quantizer.inputs[0] is not value:
            continue
        encoding = encoding_in(quantizer)
        assert encoding is not None
        is_lossless = True
        while steps:
            run = []
            while steps and affine_of(steps[-1]) is not None:
                run.insert(0, steps.pop())
            if run:
                known = None if any(map(affine_of, steps)) else _stored_pixel_encoding(model)
                value, encoding = _as_convolution(builder, run, encoding, known)
                is_lossless = False
            else:
                value = steps.pop().inputs[0]
            assert value is not None
            round_value(builder, value, encoding)
        rounded_twice += [] if is_lossless else [name_of(source)]
    common.RemoveUnusedNodesPass()(model)
    return rounded_twice


def leading_steps(value: ir.Value) -> list[ir.Node]:
    """The layout changes, padding and normalisation that an input goes through first."""
    steps = []
    while (node := sole_consumer(value)) is not None and _can_lead(node, value):
        steps.append(node)
        value = node.outputs[0]
    return steps


def _can_lead(node: ir.Node, value: ir.Value) -> bool:
    if is_op(node, "Pad"):
        return pads_with_zero(node) and constant_of(node.inputs[1]) is not None
    if (affine := affine_of(node)) is not None:
        fits = {len(affine.scale), len(affine.shift)} <= {1, size_of(value, 1) or 0}
        return rank_of(value) in (3, 4) and fits and bool(size_of(value, 1) and affine.scale.all())
    return is_op(node, "Transpose", *RESHAPES) and node.inputs[0] is value


def _as_convolution(
    builder: Builder, run: list[ir.Node], result: Encoding, known: Encoding | None
) -> tuple[ir.Value, Encoding]:
    """Replaces per-channel arithmetic by a depthwise convolution. Returns its input, and the
    grid for that: `known`, or one that reaches all of the result's."""
    affines = [affine for node in run if (affine := affine_of(node))]
    source, channels = affines[0].source, size_of(affines[0].source, 1) or 1
    gain, shift = np.ones(channels), np.zeros(channels)
    for affine in affines:
        gain, shift = affine.scale * gain, affine.scale * shift + affine.shift
    ends = (result[0] * (np.array([[0], [255]]) - result[1]) - shift) / gain
    encoding = known or covering(ends.min(), ends.max())
    scales = (np.abs(gain) / _GAIN_CODE).astype(np.float32)
    bias_scales = np.float32(encoding[0]) * scales
    kernel, name = [1] * ((rank_of(source) or 0) - 2), name_of(run[-1])
    codes = (np.sign(gain) * _GAIN_CODE).astype(np.int8).reshape(-1, 1, *kernel)
    builder.before = run[-1]
    weight, bias = (
        builder.op("DequantizeLinear", *map(builder.constant, pair), name=f"{name}.gain", axis=0)
        for pair in ((codes, scales), (np.rint(shift / bias_scales).astype(np.int32), bias_scales))
    )
    y = builder.op("Conv", source, weight, bias, name=name, group=channels, kernel_shape=kernel)
    y.shape, y.dtype = run[-1].outputs[0].shape, ir.DataType.FLOAT
    run[-1].outputs[0].replace_all_uses_with(y)
    builder.graph.remove(run, safe=True)
    return source, encoding


def with_integer_io(model: ir.Model, io: str) -> tuple[ir.Model, list[str]]:
    """A copy that takes and gives codes of the type `io`, and a warning for each input or output
    that has to stay float."""
    model, dtype, warnings = round_ends(model), np.dtype(io), []
    quantize_inputs(model)
    builder, graph = Builder(model.graph), model.graph

    def constants(encoding: Encoding, name: str) -> tuple[ir.Value, ir.Value]:
        zero_point = encoding[1] - 128 * (dtype == np.int8)
        scale = builder.constant(encoding[0], f"{name}.scale", np.float32)
        return scale, builder.constant(zero_point, f"{name}.zero_point", dtype)

    def stays_float(kind: str, value: ir.Value) -> None:
        warnings.append(
            f"{kind} '{name_of(value)}' stays float despite --io {io}, since it belongs to a part "
            "of the model that is left in float."
        )

    for value in (value for value in graph.inputs if value.dtype == ir.DataType.FLOAT):
        quantizer, uses = quantizer_after(value), tuple(value.uses())
        if quantizer is None or (encoding := encoding_in(quantizer)) is None:
            stays_float("input", value)
            continue
        builder.before, name = graph[0], name_of(value)
        real = builder.op(
            "DequantizeLinear", value, *constants(encoding, name), name=f"{name}.real"
        )
        real.shape, real.type = value.shape, ir.TensorType(ir.DataType.FLOAT)
        value.type = ir.TensorType(ir.DataType.from_numpy(dtype))
        for reader, index in uses:
            reader.replace_input_with(index, real)
    builder.before = None
    for value in dict.fromkeys(v for v in graph.outputs if v.dtype == ir.DataType.FLOAT):
        if (encoding := encoding_of(value)) is None:
            stays_float("output", value)
            continue
        name, value.name = name_of(value), builder.unique(f"{name_of(value)}.real")
        codes = builder.op("QuantizeLinear", value, *constants(encoding, name), name=f"{name}.io")
        codes.name, codes.shape, codes.dtype = name, value.shape, ir.DataType.from_numpy(dtype)
        graph.outputs[:] = [codes if output is value else output for output in graph.outputs]
    return model, warnings
