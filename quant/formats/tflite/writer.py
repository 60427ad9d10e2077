"""Writes a float or QDQ graph as a .tflite file: NHWC, with signed codes in place of unsigned."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.graph.encoding import INT8, UINT8, QuantizedArray
from ....runtime.graph.foreign import TFLITE_DOMAIN
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of
from ....runtime.graph.operators import Trait, has_trait, is_layer
from ....runtime.graph.qdq import DQ, Q, activation_encoding_in, encoding_in, is_wide
from ....runtime.graph.walks import input_encoding, output_encoding
from ...common.operator_sets import OPERATOR_SET_KEY
from ..common.files import Contents
from ..common.metadata import (
    CHANNELS_LAST_KEY,
    PREPROCESSING_KEY,
    channels_last_names,
    stored_preprocessing,
)
from ..common.unrolling import unrolled
from . import curves, write_layers, write_math, write_moves, write_norms, write_selections
from .encodings import kernel_encoding_in
from .network import Network, Operator, Tensor
from .operators import WEIGHTED
from .respelling import respelled
from .serialize import serialize
from .writing import (
    FLOAT,
    NHWC,
    REFUSED,
    NodeWriter,
    Placed,
    TfliteWriting,
    UnwritableError,
    dims,
    in_order,
    ints,
)

WRITERS: dict[str, NodeWriter] = (
    write_layers.WRITERS
    | write_math.WRITERS
    | write_moves.WRITERS
    | write_norms.WRITERS
    | write_selections.WRITERS
)
_LAYERS = (*WEIGHTED, "BATCH_MATMUL")
_FAULTS_SHOWN = 5
_MANY_CLASSES = 256  # from here on, the floor of the 16-bit SOFTMAX can add up to 1%


def write(model: ir.Model, path: Path) -> Contents:
    return {path: serialize(_network(model))}


def describe(model: ir.Model) -> list[str]:
    """What a user of the file has to know."""
    network = _network(model)
    lines = [
        f"{role} {_described(tensor)}"
        for role, tensors in (("takes", network.inputs), ("gives", network.outputs))
        for tensor in tensors
    ]
    if moved := channels_last_names(network.metadata):
        lines.append(f"NHWC in this file, NCHW in the source: {', '.join(moved)}")
    if any(o.kind == "QUANTIZE" or o.outputs[0].encoding for o in network.operators):
        floats = Counter(o.kind for o in network.operators if _computes_floats(o))
        counts = ", ".join(f"{count} {kind}" for kind, count in floats.most_common())
        lines.append(f"float operators: {counts}" if floats else "every operator is integer")
    return lines + _wide_lines(
        [o for o in network.operators if is_wide(o.outputs[0].encoding)], network
    )


def _wide_lines(wide: Sequence[Operator], network: Network) -> list[str]:
    if not wide:
        return []
    count, total = (sum(o.kind in WEIGHTED for o in found) for found in (wide, network.operators))
    lines = [
        f"{count} of {total} layers have 16-bit activations, which XNNPACK leaves to LiteRT's "
        "slower kernels. For int8 alone, quantize the float model with this file as the output "
        "and --activations 8"
    ]
    if any(o.kind == "SOFTMAX" and o.outputs[0].shape[-1] >= _MANY_CLASSES for o in wide):
        lines.append(
            "LiteRT's 16-bit SOFTMAX gives every class at least 1/32768 of the first one's share, "
            "so a high probability can be a few percent low. The order of classes is kept"
        )
    return lines


def _described(tensor: Tensor) -> str:
    text = f"'{tensor.name}': {'x'.join(map(str, tensor.shape)) or 'scalar'}, {tensor.dtype}"
    if encoding := tensor.encoding:
        text += f", scale {encoding.scale:.9g}, zero point {encoding.zero_point}"
    return text


def _computes_floats(operator: Operator) -> bool:
    has_floats = any(t and t.dtype == FLOAT for t in (*operator.inputs, *operator.outputs))
    return has_floats and operator.kind not in ("QUANTIZE", "DEQUANTIZE")


def _network(model: ir.Model) -> Network:
    w, model = TfliteWriting(model.graph.meta[OPERATOR_SET_KEY]), unrolled(model)
    moved = channels_last_names(model.metadata_props)
    inputs, outputs, followed = [], [], {}
    for value in model.graph.inputs:
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
            raise ModelError(f"input '{value.name}' is not a tensor of numbers. Export it as one.")
        is_image = len(dims(value)) == 4 and _is_channels_first(value)
        perm, w.name = NHWC if is_image else in_order(len(dims(value))), name_of(value)
        moved += [w.name] if is_image else []
        shape, encoding = [dims(value)[axis] for axis in perm], input_encoding(value)
        inputs.append(Tensor(w.name, value.type.dtype.numpy(), shape, None, encoding))
        held = encoding if is_wide(encoding) else encoding and encoding.as_type(INT8)
        w.placed[value] = Placed(w.converted(inputs[-1], held), perm)
    for node in model.graph:
        if node not in w.fused and node.outputs[0] not in w.placed:
            first = len(w.operators)
            _write_node(w, node, followed)
            w.operators[first:] = [
                replace(o, name=name_of(node)) if is_layer(node) and o.kind in _LAYERS else o
                for o in w.operators[first:]
            ]
        _follow(w, node, followed)
    for value in model.graph.outputs:
        outputs.append(_output(w, value, [*inputs, *outputs]))
        moved += [w.name] if w.stored(value).perm == NHWC else []
    names = {tensor: name_of(v) for tensor, v in zip(outputs, model.graph.outputs, strict=True)}
    renamed = {tensor: replace(tensor, name=name) for tensor, name in names.items()}
    metadata = dict(model.metadata_props)
    if moved:
        metadata[CHANNELS_LAST_KEY] = json.dumps(list(dict.fromkeys(moved)))
    if stored := stored_preprocessing(metadata):
        metadata[PREPROCESSING_KEY] = json.dumps(stored | {"shape": inputs[0].shape})
    operators = _needed(w.operators, outputs)
    network = Network(model.graph.name or "main", inputs, outputs, operators, metadata)
    network = respelled(network.with_tensors(renamed), w.target)
    _report_refusals(network.operators, w.target.name)
    return network


def _is_channels_first(source: ir.Value) -> bool:
    """Whether an input reaches a convolution or pool with its axes as they are."""
    pending, seen = [source], {source}
    while pending:
        for node in pending.pop().consumers():
            if has_trait(node, Trait.CHANNELS_FIRST):
                return True
            if not has_trait(node, Trait.REARRANGING | Trait.SIZING):
                pending += [value for value in node.outputs if value not in seen]
                seen.update(node.outputs)
    return False


def _write_node(w: TfliteWriting, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    w.name = name_of(node.outputs[0])
    try:
        write_with = _writer_of(node, followed)
        if any(value in w.refused and value.shape is None for value in filter(None, node.inputs)):
            _stand_in(w, node, None)  # an earlier node was refused, so this input has no shape
        else:
            write_with(w, node)
    except UnwritableError as error:
        _stand_in(w, node, f"node '{name_of(node)}' ({node.op_type}): {error}")


def _writer_of(node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> NodeWriter:
    if is_op(node, Q, DQ):
        return partial(_convert, followed=followed)
    if node.domain == TFLITE_DOMAIN:
        return _custom
    if is_op(node, *WRITERS):
        return WRITERS[node.op_type]
    raise UnwritableError("there is no such operator")


def _stand_in(w: TfliteWriting, node: ir.Node, fault: str | None) -> None:
    """Lets writing go on past a node, so that one message can name every fault."""
    operands = [w.placed[value].tensor for value in node.inputs if value in w.placed]
    w.refused.update(node.outputs)
    for value in node.outputs:
        shape = [size if isinstance(size, int) else 1 for size in value.shape or ()]
        w.placed[value] = Placed(w.op(REFUSED, operands, shape, fault=fault), in_order(len(shape)))


def _follow(w: TfliteWriting, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    """A pointwise node is written in float and also tracked as a curve. If a Q reads its result,
    the curve is written on integers instead, and the unused float operators are dropped."""
    result = node.outputs[0]
    placed = w.placed.get(result)
    if placed and placed.tensor.encoding and result.dtype == ir.DataType.FLOAT:
        followed[result] = curves.Curve(placed, w.target)
    elif curve := curves.follow(w, node, followed):
        followed[result] = curve


def _convert(w: TfliteWriting, node: ir.Node, followed: dict[ir.Value, curves.Curve]) -> None:
    source, result, encoding = node.inputs[0], node.outputs[0], kernel_encoding_in(node)
    assert source is not None
    if source in w.codes and is_op(node, DQ):
        w.codes[result] = w.codes[source]
    elif (array := w.array(source)) is not None:
        w.codes[result] = _constant_codes(node, array)
    elif encoding is None:
        raise UnwritableError("an activation must have 8 or 16 bits and one scale")
    elif is_op(node, DQ):
        if w.placed[source].tensor.encoding != encoding and source not in w.refused:
            raise UnwritableError("it reads integers that were not rounded to its encoding")
        w.placed[result] = w.placed[source]
    else:
        if curve := followed.get(source):
            w.name = name_of(source)
            y, perm = curve.written(w, encoding), curve.root.perm
        else:
            y, perm = w.converted(w.placed[source].tensor, encoding), w.placed[source].perm
        if (stated := activation_encoding_in(node)) and is_wide(stated) and stated != encoding:
            y = w.saturated(y, *stated.range)
        w.placed[result] = Placed(y, perm)


def _constant_codes(node: ir.Node, array: np.ndarray) -> QuantizedArray:
    if (encoding := encoding_in(node)) is None:
        raise UnwritableError("its scales are per block or not constant, or its codes not integers")
    codes = encoding.quantize(array) if is_op(node, Q) else array
    return QuantizedArray(codes, *encoding.broadcast(codes.ndim))


def _custom(w: TfliteWriting, node: ir.Node) -> None:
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


def _output(w: TfliteWriting, value: ir.Value, taken: Sequence[Tensor]) -> Tensor:
    """A tensor of its own, of the value's type."""
    w.name, placed = name_of(value), w.stored(value)
    y = placed.tensor if placed.perm == NHWC else w.arranged(placed, sorted(placed.perm))
    if y.encoding and value.dtype == ir.DataType.UINT8:
        y = w.op("QUANTIZE", [y], y.shape, y.encoding.as_type(UINT8))
    elif is_wide(stated := output_encoding(value)):
        if y.encoding and y.encoding != stated:
            raise ModelError(
                f"output '{value.name}' has 16-bit codes, which TFLite gives only as int16 with a "
                "zero point of 0. Export the model with a float output."
            )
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


def _report_refusals(operators: Sequence[Operator], runtime: str) -> None:
    found = (o.options["fault"] for o in operators if o.kind == REFUSED)
    if faults := list(dict.fromkeys(filter(None, found))):
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise ModelError(
            f"{runtime} cannot express {'; '.join(faults[:_FAULTS_SHOWN] + more)}. "
            "Export the model without that, or write .onnx instead."
        )
