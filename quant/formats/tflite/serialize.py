"""Turns a network into the bytes of a .tflite file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime import ModelError
from ..common.limits import check_size
from .metadata import metadata_entries, packed_labels
from .network import TYPES, Network, Operator, Tensor
from .schema import BUILTINS, MODEL_IDENTIFIER, MODEL_VERSION, TABLES
from .tables import pack
from .versions import version_of

_OPTION_TABLES = {
    **{name.removesuffix("Options").upper(): name for name in TABLES if name.endswith("Options")},
    **dict.fromkeys(("AVERAGEPOOL2D", "MAXPOOL2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCEMAX", "REDUCEMIN", "REDUCEPROD"), "ReducerOptions"),
}


def serialize(network: Network) -> list[bytes]:
    operands = (t for o in network.operators for t in (*o.inputs, *o.outputs) if t is not None)
    tensors = dict.fromkeys((*network.inputs, *network.outputs, *operands))
    number_of: dict[Tensor | None, int] = {t: at for at, t in enumerate(tensors)} | {None: -1}
    buffers, names = {b"": 0}, set()

    def buffer_of(data: bytes) -> int:
        return buffers.setdefault(data, len(buffers))

    def tensor_table(tensor: Tensor) -> dict[str, Any]:
        if tensor.dtype.name.upper() not in TYPES:
            raise ModelError(f"TFLite cannot hold '{tensor.name}', a tensor of {tensor.dtype}.")
        name = tensor.name or "constant"
        while name in names:
            name = f"{name}_{number_of[tensor]}"
        names.add(name)
        table = {"name": name, "shape": tensor.shape, "type": tensor.dtype.name.upper()}
        if tensor.data is not None:
            table["buffer"] = buffer_of(tensor.data.tobytes())
        if encoding := tensor.encoding:
            table["quantization"] = {
                "scale": np.ravel(encoding.scale),
                "zero_point": np.ravel(encoding.zero_point),
                "quantized_dimension": encoding.axis or 0,
            }
        return table

    def numbers(listed: Sequence[Tensor | None]) -> list[int]:
        return [number_of[tensor] for tensor in listed]

    codes: dict[tuple[str, bool, int], int] = {}
    operators = []
    for operator in network.operators:
        code = (operator.kind, operator.custom_options is not None, version_of(operator))
        table = {"opcode_index": codes.setdefault(code, len(codes)), **_options(operator)}
        table |= {"inputs": numbers(operator.inputs), "outputs": numbers(operator.outputs)}
        operators.append(table)
    ends = {"inputs": network.inputs, "outputs": network.outputs}
    graph = {"name": network.name, "tensors": [*map(tensor_table, tensors)], "operators": operators}
    signature = {
        side: [{"name": tensor.name, "tensor_index": number_of[tensor]} for tensor in listed]
        for side, listed in ends.items()
    }
    model = {
        "version": MODEL_VERSION,
        "description": "eightfold",
        "operator_codes": [_operator_code(*code) for code in codes],
        "subgraphs": [graph | {side: numbers(listed) for side, listed in ends.items()}],
        "metadata": [
            {"name": name, "buffer": buffer_of(data)}
            for name, data in metadata_entries(network).items()
        ],
        "signature_defs": [signature | {"key": "serving_default"}],
        "buffers": [{"data": data} if data else {} for data in buffers],
    }
    check_size(sum(map(len, buffers)), "its weights")
    return [packed_labels(network, pack("Model", model, MODEL_IDENTIFIER))]


def _options(operator: Operator) -> dict[str, Any]:
    if operator.custom_options is not None:
        return {"custom_options": operator.custom_options}
    name = _OPTION_TABLES.get(operator.kind.replace("_", ""))
    if name is None or operator.kind == "CAST":  # CAST takes its types from its tensors
        return {}
    options = operator.options
    if operator.kind in ("ARG_MAX", "ARG_MIN"):
        options = {"output_type": operator.outputs[0].dtype.name.upper()}
    return {"options_type": name, "options": options}


def _operator_code(kind: str, is_custom: bool, version: int) -> dict[str, Any]:
    code = BUILTINS.index("CUSTOM" if is_custom else kind)
    table = {"builtin_code": code, "deprecated_builtin_code": min(code, 127), "version": version}
    return table | ({"custom_code": kind} if is_custom else {})
