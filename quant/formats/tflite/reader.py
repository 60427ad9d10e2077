"""Reads a .tflite file."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ..common import limits
from ..common.limits import check_count, check_made, check_size
from ..common.shaped_builder import blaming
from . import schema
from .metadata import read_metadata, read_texts
from .network import Network, Operator, Tensor, checked_shape, dtype_of, stored_encoding
from .tables import FlatTable, damaged
from .translate import translate


def read(path: Path) -> ir.Model:
    return translate(read_network(path))


def read_network(path: Path) -> Network:
    data = path.read_bytes()
    if data[4:8] != schema.MODEL_IDENTIFIER:
        raise ModelError("it is not a TFLite model. Check the file, or export it again.")
    model = FlatTable("Model", data)
    if model.version != schema.MODEL_VERSION:
        raise ModelError(
            f"its schema version is {model.version}, not {schema.MODEL_VERSION}. Export it again."
        )
    if not model.subgraphs:
        raise damaged("it holds no graph")
    graph, codes, buffers = model.subgraphs[0], model.operator_codes, model.buffers

    def buffer_at(index: int) -> np.ndarray:
        return _contents(buffers[index], data)

    tensor_at = _tensor_reader(graph.tensors, buffer_at, len(data))
    check_count(len(graph.operators), "operators", limits.MAX_OPERATORS)
    operators, operands, custom_bytes = [], 0, 0
    for number, operator in enumerate(graph.operators):
        with blaming(f"operator {number}"):
            operators.append(_operator(operator, codes[operator.opcode_index], tensor_at))
        # Operators may share their lists and options, so the file's size is no bound.
        operands += len(operators[-1].inputs) + len(operators[-1].outputs)
        custom_bytes += len(operators[-1].custom_options or b"") + len(operators[-1].kind)
        check_count(operands, "operands in all", 10 * limits.MAX_OPERATORS)
        check_size(custom_bytes, "its custom options", limits.MAX_TEXT_BYTES)
    with blaming("its list of inputs and outputs"):
        inputs, outputs = ([*map(tensor_at, _indices(i))] for i in (graph.inputs, graph.outputs))
    with blaming("its metadata"):
        check_count(len(model.metadata), "entries", limits.MAX_OPERANDS)
        entries = {entry.name: entry.buffer for entry in reversed(model.metadata)}
        metadata = {}
        if (key := schema.METADATA_NAME) in entries:
            metadata |= read_metadata(buffer_at(entries[key]).tobytes(), data)
        if (key := schema.PROPERTIES_NAME) in entries:
            metadata |= read_texts(buffer_at(entries[key]).tobytes(), key)
        if (key := schema.LAYER_NAMES) in entries:
            names = read_texts(buffer_at(entries[key]).tobytes(), key)
            operators = [replace(o, name=names.get(str(at), "")) for at, o in enumerate(operators)]
    return Network(graph.name or "main", inputs, outputs, operators, metadata)


def _contents(buffer: FlatTable, data: bytes) -> np.ndarray:
    if buffer.offset <= 1:  # 1 is the converter's placeholder
        return buffer.data
    if buffer.offset + buffer.size > len(data):
        raise damaged("weights lie past its end")
    return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)


def _indices(vector: np.ndarray) -> list[int]:
    check_count(len(vector), "operands", limits.MAX_OPERANDS)
    return vector.tolist()


def _operator(operator: FlatTable, code: FlatTable, tensor_at: Callable[[int], Tensor]) -> Operator:
    opcode = max(code.builtin_code, code.deprecated_builtin_code)  # older files have only the byte
    kind = schema.BUILTINS[opcode] if 0 <= opcode < len(schema.BUILTINS) else f"builtin {opcode}"
    return Operator(
        code.custom_code if kind == "CUSTOM" else kind,
        [None if index == -1 else tensor_at(index) for index in _indices(operator.inputs)],
        [tensor_at(index) for index in _indices(operator.outputs)],
        operator.options.fields() if operator.options else {},
        operator.custom_options.tobytes() if kind == "CUSTOM" else None,
    )


def _tensor_reader(
    tables: Sequence[FlatTable], buffer_at: Callable[[int], np.ndarray], file_bytes: int
) -> Callable[[int], Tensor]:
    total_bytes = 0  # tensors may share a buffer, so the file's size is no bound

    @functools.cache
    def tensor_at(index: int) -> Tensor:
        nonlocal total_bytes
        if not 0 <= index < len(tables):
            raise damaged(f"there is no tensor {index}")
        name = tables[index].name or f"tensor_{index}"
        with blaming(f"tensor '{name}'"):
            tensor = _tensor(name, tables[index], buffer_at)
        total_bytes += len(name) + (0 if tensor.data is None else tensor.data.nbytes)
        check_size(total_bytes, "its weights")
        check_made(total_bytes, "its weights, unpacked,", file_bytes)
        return tensor

    return tensor_at


def _tensor(name: str, table: FlatTable, buffer_at: Callable[[int], np.ndarray]) -> Tensor:
    dtype = dtype_of(table.type)
    shape = checked_shape(table.shape, dtype)
    if table.quantization and table.quantization.details_type:
        raise ModelError(
            "blockwise and custom quantization are not supported. Use the float model."
        )
    encoding = stored_encoding(table.quantization, dtype, shape)
    stored = buffer_at(table.buffer) if table.buffer else np.empty(0, np.uint8)
    if stored.size or 0 in shape:
        values, sparsity = stored.view(dtype), table.sparsity
        data = _densified(values, sparsity, shape) if sparsity else values.reshape(shape)
        return Tensor(name, dtype, data.shape, data, encoding)
    signature = checked_shape(table.shape_signature, dtype)
    return Tensor(name, dtype, signature or shape, None, encoding)


def _densified(values: np.ndarray, sparsity: FlatTable, shape: Sequence[int]) -> np.ndarray:
    """Each level of the traversal is dense or compressed; the last ones may be inside blocks."""
    check_made(math.prod(shape) * values.itemsize, "its dense form")
    order, rank = sparsity.traversal_order.tolist(), len(shape)
    positions = np.zeros(1, np.int64)  # in the flattened result, of each entry of this level
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    levels = dict(zip(order, sparsity.dimensions, strict=True))
    for block, axis in enumerate(sparsity.block_map.tolist()):
        strides.append(strides[axis])
        strides[axis] *= levels[rank + block].dense_size
    for axis, level in levels.items():
        if level.format == "DENSE":
            if len(positions) * level.dense_size > math.prod(shape):
                raise ValueError("its sparse form is larger than its shape")
            positions = np.add.outer(positions, np.arange(level.dense_size) * strides[axis]).ravel()
        else:
            counts = np.diff(level.segments.values.astype(np.int64))
            indices = level.indices.values.astype(np.int64)
            if counts.sum() != len(indices):
                raise ValueError("its sparse indices do not match their segments")
            positions = np.repeat(positions, counts) + indices * strides[axis]
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[positions] = values
    return dense.reshape(shape)
