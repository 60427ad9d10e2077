"""Writes a float or QDQ graph as a .tflite file: NHWC, with int8 in place of uint8."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ...boundary import CHANNELS_LAST_KEY, channels_last_names, input_specs
from ...graph import LAYERS, attribute, constant_of, is_op, name_of, operand
from ..boundary_forms import PREPROCESSING_KEY, pin_shapes, quantize_inputs, stored_preprocessing
from ..drafts import Contents
from ..finishing import RESHAPES, encoding_in, round_ends
from ..foreign import TFLITE_DOMAIN, refuse_foreign
from . import curves, write_layers, write_math, write_moves
from .encode import encode
from .network import Network, Operator, Tensor
from .operators import WEIGHTED
from .writing import (
    FLOAT,
    INT8,
    NHWC,
    Codes,
    NodeWriter,
    Placed,
    UnwritableError,
    Writing,
    dims,
    encoding_of,
    grid_for,
    in_order,
    ints,
)

WRITERS: dict[str, NodeWriter] = write_layers.WRITERS | write_math.WRITERS | write_moves.WRITERS
_REFUSED = ""  # the kind of an operator that stands for a node with no TFLite form
_LAYERS = (*WEIGHTED, "BATCH_MATMUL")
_FAULTS_SHOWN = 5
_SPATIAL = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "LRN")
_SPATIAL += ("GlobalMaxPool", "DepthToSpace", "SpaceToDepth", "BatchNormalization")


def write(model: ir.Model, path: Path) -> Contents:
    return {path: encode(_network(model)[0])}


def describe(model: ir.Model) -> list[str]:
    """What a user of the file has to know."""
    network, rounded_twice = _network(model)
    lines = [
        f"{role} {_described(tensor)}"
        for role, tensors in (("takes", network.inputs), ("gives", network.outputs))
        for tensor in tensors
    ]
    if moved := channels_last_names(network.metadata):
        lines.append(f"NHWC in this file, NCHW in the source: {', '.join(moved)}")
    if any(
        operator.kind == "QUANTIZE" or operator.outputs[0].grid for operator in network.operators
    ):
        floats = Counter(o.kind for o in network.operators if _computes_floats(o))
        counts = ", ".join(f"{count} {kind}" for kind, count in floats.most_common())
        lines.append(f"float operators: {counts}" if floats else "every operator is integer")
    lines += [
        f"'{name}' is rounded before its normalisation and again after it, in one more "
        "depthwise convolution: up to half a step of error, and a pass over the image"
        for name in rounded_twice
    ]
    return lines


def _described(tensor: Tensor) -> str:
    text = f"'{tensor.name}': {'x'.join(map(str, tensor.shape)) or 'scalar'}, {tensor.dtype}"
    grid = tensor.grid
    return text + (f", scale {grid.scale:.9g}, zero point {grid.zero_point}" if grid else "")


def _computes_floats(operator: Operator) -> bool:
    tensors = filter(None, (*operator.inputs, *operator.outputs))
    return operator.kind not in ("QUANTIZE", "DEQUANTIZE") and any(
        t.dtype == FLOAT for t in tensors
    )


def _network(model: ir.Model) -> tuple[Network, list[str]]:
    """Also the inputs that had to be rounded ahead of their normalisation."""
    refuse_foreign(model, TFLITE_DOMAIN)
    model = pin_shapes(round_ends(model))
    rounded_twice = quantize_inputs(model)
    w, moved = Writing(), channels_last_names(model.metadata_props)
    inputs, outputs, followed = [], [], {}
    for value, spec in zip(model.graph.inputs, input_specs(model), strict=True):
        is_image = len(dims(value)) == 4 and _is_channels_first(value)
        perm, w.name = NHWC if is_image else in_order(len(dims(value))), spec.name
        moved += [spec.name] if is_image else []
        encoding = spec.encoding and (
            spec.encoding[0],
            spec.encoding[1] + 128 * (spec.dtype == INT8),
        )
        grid = encoding and grid_for(encoding, spec.dtype)
        inputs.append(Tensor(spec.name, spec.dtype, [dims(value)[a] for a in perm], None, grid))
        w.placed[value] = Placed(w.converted(inputs[-1], encoding), perm)
    for node in model.graph:
        if node not in w.fused and node.outputs[0] not in w.placed:
            first = len(w.operators)
            _write_node(w, node, followed)
            w.operators[first:] = [
                replace(o, name=name_of(node)) if is_op(node, *LAYERS) and o.kind in _LAYERS else o
                for o in w.operators[first:]
            ]
        _follow(w, node, followed)
    for value in model.graph.outputs:
        outputs.append(_output(w, value, [*inputs, *outputs]))
        moved += [w.name] if w.stored(value).perm == NHWC else []
    operators = _needed(w.operators, outputs)
    _report_refusals(operators)
    names = {tensor: name_of(v) for tensor, v in zip(outputs, model.graph.outputs, strict=True)}
    renamed = {tensor: replace(tensor, name=name) for tensor, name in names.items()}
    operators = [
        replace(
            o,
            inputs=[t and renamed.get(t, t) for t in o.inputs],
            outputs=[renamed.get(t, t) for t in o.outputs],
        )
        for o in operators
    ]
    metadata = dict(model.metadata_props)
    if moved:
        metadata[CHANNELS_LAST_KEY] = json.dumps(list(dict.fromkeys(moved)))
    if stored := stored_preprocessing(metadata):
        metadata[PREPROCESSING_KEY] = json.dumps(stored | {"shape": inputs[0].shape})
    network = Network(model.graph.name or "main", inputs, [*renamed.values()], operators, metadata)
    return network, rounded_twice


def _is_channels_first(source: ir.Value) -> bool:
    """Whether an input reaches a convolution or pool with its axes as they are."""
    pending, seen = [source], {source}
    while pending:
        for node in pending.pop().consumers():
            if is_op(node, *_SPATIAL):
                return True
            if not is_op(node, "Transpose", "Shape", *RESHAPES):
                pending += [value for value in node.outputs if value not in seen]
                seen.update(node.outputs)
    return False


def _write_node(w: Writing, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    w.name = name_of(node.outputs[0])
    try:
        write_with = _writer_of(node, followed)
        if any(value in w.refused and value.shape is None for value in filter(None, node.inputs)):
            _stand_in(w, node, None)  # the fault lies upstream, and leaves not even a rank to use
        else:
            write_with(w, node)
    except UnwritableError as error:
        _stand_in(w, node, f"node '{name_of(node)}' ({node.op_type}): {error}")


def _writer_of(node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> NodeWriter:
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return partial(_convert, followed=followed)
    if node.domain == TFLITE_DOMAIN:
        return _custom
    if is_op(node, *WRITERS):
        return WRITERS[node.op_type]
    raise UnwritableError("there is no such operator")


def _stand_in(w: Writing, node: ir.Node, fault: str | None) -> None:
    """Lets writing go on past a node, so that one message can name every fault."""
    operands = [w.placed[value].tensor for value in node.inputs if value in w.placed]
    w.refused.update(node.outputs)
    for value in node.outputs:
        shape = [size if isinstance(size, int) else 1 for size in value.shape or ()]
        w.placed[value] = Placed(w.op(_REFUSED, operands, shape, fault=fault), in_order(len(shape)))


def _follow(w: Writing, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    """A pointwise node is written in float and also followed as a curve. If a rounding comes to
    ask for the curve, nothing needs the float operators, and they are dropped."""
    result = node.outputs[0]
    if result in w.placed and w.placed[result].tensor.grid and result.dtype == ir.DataType.FLOAT:
        followed[result] = curves.identity(w.placed[result])
    elif curve := curves.follow(w, node, followed):
        followed[result] = curve


def _convert(w: Writing, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    source, result, encoding = node.inputs[0], node.outputs[0], encoding_in(node)
    assert source is not None
    if source in w.codes and is_op(node, "DequantizeLinear"):
        w.codes[result] = w.codes[source]
    elif (array := w.array(source)) is not None:
        w.codes[result] = _constant_codes(w, node, array)
    elif encoding is None:
        raise UnwritableError("an activation must have 8 bits and one scale")
    elif is_op(node, "DequantizeLinear"):
        if encoding_of(w.placed[source].tensor) != encoding and source not in w.refused:
            raise UnwritableError("it reads integers that were not rounded to its grid")
        w.placed[result] = w.placed[source]
    elif curve := followed.get(source):
        w.name = name_of(source)
        w.placed[result] = Placed(curve.rounded(w, encoding), curve.root.perm)
    else:
        x, perm = w.placed[source]
        w.placed[result] = Placed(w.converted(x, encoding), perm)


def _constant_codes(w: Writing, node: ir.Node, array: np.ndarray) -> Codes:
    if attribute(node, "block_size", 0):
        raise UnwritableError("its scales are per block")
    zero = w.required(node.inputs[2]) if operand(node, 2) else np.zeros((), np.uint8)
    trailing = (1,) * (array.ndim - 1 - attribute(node, "axis", 1) % max(array.ndim, 1))
    scales, zeros = (
        part.reshape(-1, *trailing) if part.size > 1 else part.reshape(())
        for part in (w.required(node.inputs[1]), zero.astype(np.int32))
    )
    if is_op(node, "QuantizeLinear"):
        limits = np.iinfo(zero.dtype)
        array = (np.rint(array / scales) + zeros).clip(limits.min, limits.max)
    steps = array.astype(np.int32) - zeros
    return Codes(steps, np.broadcast_to(scales, array.shape))


def _custom(w: Writing, node: ir.Node) -> None:
    options = attribute(node, "custom_options")
    if not isinstance(options, ir.TensorProtocol):
        raise UnwritableError("it lacks its custom_options")
    placed = [value and w.real(value) for value in node.inputs]
    inputs = [x and w.arranged(x, in_order(len(x.perm))) for x in placed]
    for value in node.outputs:
        shape = [size if isinstance(size, int) else 1 for size in value.shape or ()]
        tensor = Tensor(name_of(value), (value.dtype or ir.DataType.FLOAT).numpy(), shape)
        w.placed[value] = Placed(tensor, in_order(len(shape)))
    outputs = [w.placed[value].tensor for value in node.outputs]
    w.operators.append(Operator(node.op_type, inputs, outputs, {}, options.tobytes()))


def _output(w: Writing, value: ir.Value, taken: Sequence[Tensor]) -> Tensor:
    """A tensor of its own, of the value's type."""
    w.name, placed = name_of(value), w.stored(value)
    y = placed.tensor if placed.perm == NHWC else w.arranged(placed, sorted(placed.perm))
    if y.grid and value.dtype == ir.DataType.UINT8:
        y = w.op("QUANTIZE", [y], y.shape, encoding_of(y), np.dtype("u1"))
    elif value.dtype != ir.DataType.INT8:
        y = w.converted(y, None)
    if y in taken or constant_of(value) is not None:
        y = w.move("RESHAPE", y, y.shape, ints(y.shape), new_shape=list(y.shape))
    return y


def _needed(operators: Sequence[Operator], outputs: Sequence[Tensor]) -> list[Operator]:
    wanted: set[Tensor | None] = set(outputs)
    kept = []
    for operator in reversed(operators):
        if not wanted.isdisjoint(operator.outputs):
            kept.append(operator)
            wanted.update(operator.inputs)
    return kept[::-1]


def _report_refusals(operators: Sequence[Operator]) -> None:
    faults = list(dict.fromkeys(_faults(operators)))
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise ModelError(
            f"TFLite cannot express {'; '.join(faults[:_FAULTS_SHOWN] + more)}. "
            "Export the model without that, or write .onnx instead."
        )


def _faults(operators: Sequence[Operator]) -> Iterator[str]:
    return filter(None, (o.options["fault"] for o in operators if o.kind == _REFUSED))
