"""What a model takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...datasets import DataError
from ...datasets.inputs import InputSpec, Shape, shape_fits, show_shape
from ...runtime import ModelError
from ...runtime.graph.nodes import attribute, is_op, name_of
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.shapes import shape_of, size_of, with_fresh_shapes
from ...runtime.graph.walks import final_operator, input_encoding, output_encoding
from ..formats.common.metadata import channels_last_names

InputShapes = Sequence[int] | Mapping[str, Sequence[int]]  # the name "" stands for the only input


def input_specs(model: ir.Model, shapes: InputShapes | None = None) -> list[InputSpec]:
    """The model's inputs, with their open sizes filled in from `shapes`."""
    specs: dict[str, InputSpec] = {}
    for value in model.graph.inputs:
        name = name_of(value)
        if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.STRING):
            raise ModelError(f"input '{name}' is not a tensor of numbers. Export it as one.")
        dtype = value.type.dtype.numpy()
        specs[name] = InputSpec(name, _with_channels(value), dtype, input_encoding(value))
    known = ", ".join(map(str, specs.values())) or "no input"
    named = {} if shapes is None else shapes if isinstance(shapes, Mapping) else {"": shapes}
    for key, shape in named.items():
        spec = next(iter(specs.values())) if not key and len(specs) == 1 else specs.get(key)
        if spec is None:
            raise DataError(
                f"--input-shape must be NAME=SIZES, for an input of the model: {known}."
            )
        if min(shape, default=1) < 1 or not (spec.shape is None or shape_fits(shape, spec.shape)):
            raise DataError(
                f"--input-shape {show_shape(tuple(shape))} does not fit input {spec}. "
                "It can only fill in the sizes that the model leaves open."
            )
        specs[spec.name] = replace(spec, shape=tuple(map(int, shape)))
    return list(specs.values())


def _with_channels(value: ir.Value) -> Shape | None:
    """Hugging Face's exporter leaves even the channels open. The first Conv knows them."""
    shape = shape_of(value)
    if shape is None or len(shape) != 4 or shape[1] is not None:
        return shape
    pending = [value]
    while pending:
        for node, position in pending.pop().uses():
            if position == 0 and has_trait(node, Trait.CASTING):
                pending += node.outputs
            elif position == 0 and is_op(node, "Conv") and (size := size_of(node.inputs[1], 1)):
                return shape[0], size * attribute(node, "group", 1), *shape[2:]
    return shape


def moved_to_channels_last(
    source: ir.Model, other: ir.Model, pair: tuple[ir.Value, ir.Value]
) -> bool:
    """Whether an input or output that is NCHW in `source` is NHWC in another form of it.

    Our files say so. For other tools' files the shapes have to tell.
    """
    ours, theirs = (channels_last_names(model.metadata_props) for model in (source, other))
    if name_of(pair[1]) in theirs:
        return name_of(pair[0]) not in ours
    before, after = (shape_of(value) or () for value in pair)
    if len(before) != 4 or len(after) != 4 or shape_fits(after[1:], before[1:]):
        return False
    return shape_fits((after[3], *after[1:3]), before[1:])


def real_outputs(model: ir.Model, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A run's outputs, with those that the model leaves quantized dequantized."""
    real = dict(outputs)
    for value in model.graph.outputs:
        if encoding := output_encoding(value):
            real[name_of(value)] = encoding.dequantize(outputs[name_of(value)])
    return real


def class_count(model: ir.Model, is_stated: bool = False) -> int | None:
    """How many classes the first output scores, or None if the model is not a classifier."""
    outputs = model.graph.outputs
    last = final_operator(outputs[0])
    # Sigmoid and Tanh give coordinates or independent tags. Among several outputs, only a
    # Softmax, its name or the user shows that the first holds class scores.
    is_shown = is_stated or last == "Softmax" or outputs[0].name == "logits"
    if last in ("Sigmoid", "Tanh") or (len(outputs) > 1 and not is_shown):
        return None
    shape = shape_of(outputs[0])
    if shape is None or None in shape[1:]:
        shape = shape_of(with_fresh_shapes(model).graph.outputs[0]) or shape
    is_float = (outputs[0].dtype or ir.DataType.FLOAT).is_floating_point()
    if shape is None or not (is_float or output_encoding(outputs[0])):
        return None
    batches = {(shape_of(value) or (None,))[0] for value in model.graph.inputs}
    has_batch = bool(shape) and shape[0] in {None, *batches}
    sizes = [size for size in shape[has_batch:] if size != 1]
    return sizes[0] if len(sizes) == 1 else None
