"""Reads tflchef recipes: TFLite graphs in protobuf text, whose weights come from fillers."""

import math
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from ....runtime import ModelError
from ..common.files import parser_message, read_text
from ..common.limits import MAX_OPERATORS, check_count, check_made
from ..common.shaped_builder import blaming
from ..tflite.network import Network, Operator, Tensor, checked_shape, dtype_of, stored_encoding
from ..tflite.schema import BUILTINS, ENUMS, OPTION_FIELDS
from ..tflite.translate import refuse_unsupported, translate

_GRAPH = "operand:[Operand] operation:[Operation] input:[str] output:[str] name:str"
_MESSAGES = {
    "Recipe": f"{_GRAPH} version:i4 graph:[Graph] signature_def:[Signature]",
    "Graph": _GRAPH,
    "Operand": "name:str type:TensorType shape:Shape filler:Filler quant:Quant is_variable:? "
    "shape_signature:Shape make_sparse:?",
    "Shape": "dim:[i8]",
    "Filler": "tag:str arg:[str]",
    "Quant": "min:[f4] max:[f4] scale:[f4] zero_point:[i8] quantized_dimension:i4",
    "Signature": "inputs:[Binding] outputs:[Binding] signature_key:str subgraph_index:i4",
    "Binding": "name:str tensor:str tensor_index:i4",
    "Operation": "type:str input:[str] output:[str] version:i4",
    "Options": "adjoint_lhs:? adjoint_rhs:? "
    + " ".join(
        f"{n}:[{f.type}]" if f.is_vector else f"{n}:{f.type}" for n, f in OPTION_FIELDS.items()
    ),
}
_ENUMS = ("TensorType", "Padding", "Activation", "MirrorPadMode")
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "str": _Field.TYPE_STRING,
    "?": _Field.TYPE_BOOL,
    "f4": _Field.TYPE_FLOAT,
    "i1": _Field.TYPE_INT32,
    "i4": _Field.TYPE_INT32,
    "i8": _Field.TYPE_INT64,
}
_MAX_BLOCK_NAMES = 1000

_KINDS = {kind.replace("_", "").lower(): kind for kind in BUILTINS}
_KINDS["l2normalize"] = "L2_NORMALIZATION"
_RENAMED_OPTIONS = {"adjoint_lhs": "adj_x", "adjoint_rhs": "adj_y"}
# Where a recipe's defaults are not those of the FlatBuffer.
_DEFAULTS = {
    "padding": "VALID",
    "stride_w": 1,
    "stride_h": 1,
    "filter_width": 1,
    "filter_height": 1,
}
_DEFAULTS_BY_KIND = {
    "LEAKY_RELU": {"alpha": 0.2},
    "LOCAL_RESPONSE_NORMALIZATION": {"radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5},
}


def read(path: Path) -> ir.Model:
    return translate(read_network(path))


def read_network(path: Path) -> Network:
    recipe = _parse(read_text(path))
    check_count(len(recipe.operation), "operations", MAX_OPERATORS)
    filled = (math.prod(operand.shape.dim) for operand in recipe.operand if operand.filler.tag)
    check_made(4 * sum(map(abs, filled)), "what its fillers make")
    tensors: dict[str, Tensor] = {}
    for operand in recipe.operand:
        with blaming(f"operand '{operand.name}'"):
            if operand.name in tensors:
                raise ModelError("it is declared twice. Rename one.")
            tensors[operand.name] = _tensor(operand)

    def named(name: str) -> Tensor:
        if name not in tensors:
            raise ModelError(f"it uses '{name}', but has no operand of that name. Declare it.")
        return tensors[name]

    operators = [
        Operator(
            _kind(operation),
            [named(name) if name else None for name in operation.input],
            [named(name) for name in operation.output],
            _options(operation),
        )
        for operation in recipe.operation
    ]
    if not recipe.output:
        raise ModelError("it lists no outputs, so it is incomplete. Add them, or copy it again.")
    # Older recipes list their filled weights among the inputs.
    inputs = [tensor for tensor in map(named, recipe.input) if tensor.data is None]
    return Network(recipe.name or "main", inputs, [*map(named, recipe.output)], operators)


def _parse(text: str) -> Any:
    blocks = sorted(set(re.findall(r"\b[a-z][a-z0-9_]{0,60}_options\b", text)))
    check_count(len(blocks), "kinds of options", _MAX_BLOCK_NAMES)
    recipe_type = _recipe_type(blocks)
    try:
        # An unsupported operator may have unknown fields. Parse leniently first, to name it.
        lenient = text_format.Parse(text, recipe_type(), allow_unknown_field=True)
        refuse_unsupported(map(_kind, lenient.operation))
        return text_format.Parse(text, recipe_type())
    except (text_format.ParseError, RecursionError) as error:
        raise ModelError(
            f"it is incomplete or not a recipe: {parser_message(error)}\nMend that place."
        ) from error


def _recipe_type(blocks: Collection[str]) -> Any:
    """The message class. Each operator's `*_options` block may hold any option."""
    file = descriptor_pb2.FileDescriptorProto(name="recipe.proto")
    for name in _ENUMS:
        values = [{"name": label, "number": number} for number, label in ENUMS[name].items()]
        file.enum_type.add(name=name, value=values)
    operation = " ".join([_MESSAGES["Operation"], *(f"{block}:Options" for block in blocks)])
    for name, fields in {**_MESSAGES, "Operation": operation}.items():
        message = file.message_type.add(name=name)
        for number, entry in enumerate(fields.split(), 1):
            label, kind = entry.split(":")
            field = message.field.add(name=label, json_name=f"f{number}", number=number)
            field.label = _Field.LABEL_REPEATED if kind[0] == "[" else _Field.LABEL_OPTIONAL
            if (kind := kind.strip("[]")) in _SCALARS:
                field.type = _SCALARS[kind]
            else:
                field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Recipe"))


def _kind(operation: Any) -> str:
    return _KINDS.get(operation.type.lower(), operation.type or "one without a type")


def _options(operation: Any) -> dict[str, Any]:
    options: dict[str, Any] = _DEFAULTS | _DEFAULTS_BY_KIND.get(_kind(operation), {})
    for block in (value for field, value in operation.ListFields() if field.message_type):
        for field, value in block.ListFields():
            name = _RENAMED_OPTIONS.get(field.name) or field.name
            options[name] = ENUMS[field.enum_type.name][value] if field.enum_type else value
    return options


def _tensor(operand: Any) -> Tensor:
    dtype = dtype_of(ENUMS["TensorType"][operand.type])
    shape = checked_shape(operand.shape.dim, dtype)
    encoding = stored_encoding(operand.quant, dtype, shape)
    if operand.HasField("filler"):
        return Tensor(operand.name, dtype, shape, _filled(operand, dtype).reshape(shape), encoding)
    signature = checked_shape(operand.shape_signature.dim, dtype)
    return Tensor(operand.name, dtype, signature or shape, None, encoding)


@np.errstate(over="raise", invalid="raise")
def _filled(operand: Any, dtype: np.dtype) -> np.ndarray:
    tag, count = operand.filler.tag, math.prod(operand.shape.dim)
    numbers = [
        float(word.lower() in ("t", "true", "1") if dtype.kind == "b" else word)
        for word in operand.filler.arg
    ]
    if tag == "explicit":
        values = np.zeros(count, dtype)
        values[: len(numbers)] = numbers[:count]
        return values
    if tag == "constant":
        return np.full(count, numbers[0], dtype)
    if tag != "gaussian":
        raise ModelError(f"the filler '{tag}' is unknown. Use explicit, constant or gaussian.")
    mean, deviation = numbers
    # Seeded by the name, so that editing one operand leaves the others' values as they were.
    # RandomState, unlike Generator, gives the same numbers in every version of numpy.
    values = np.random.RandomState(zlib.crc32(operand.name.encode())).normal(mean, deviation, count)
    if dtype.kind in "iu":
        values = values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
