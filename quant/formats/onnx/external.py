"""Reads an ONNX model's external data, within the limits."""

from pathlib import Path

import onnx

from ....runtime.external_data import tensors_by_file
from ..common.files import read_weights
from ..common.limits import check_made, check_size


def load_external_data(proto: onnx.ModelProto, path: Path) -> None:
    files = tensors_by_file(proto, path)
    total = sum(tensor.end - tensor.start for tensors in files.values() for tensor in tensors)
    check_size(total, "its external data")
    needed = {file: max(tensor.end for tensor in tensors) for file, tensors in files.items()}
    check_made(total, "its external data", sum(needed.values()))  # tensors may overlap
    for file, tensors in files.items():
        data = read_weights(file, needed[file])
        for tensor in tensors:
            tensor.embed(data[tensor.start : tensor.end].tobytes())
