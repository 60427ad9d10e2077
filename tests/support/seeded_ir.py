"""Seeded weights for an IR file that was published without its .bin."""

import math
import shutil
from xml.etree import ElementTree

import numpy as np

_DTYPES = {"f32": "f4", "f16": "f2", "i64": "i8", "i32": "i4", "u8": "u1"}
_INTEGERS = {  # by the layer that reads them, and at which port
    ("Squeeze", 1): [2, 3],
    ("StridedSlice", 1): 2,
    ("StridedSlice", 2): 4,
    ("StridedSlice", 3): 1,
    ("Transpose", 1): [0, 2, 3, 1],
    ("Unsqueeze", 1): 0,
}


def with_seeded_weights(source, folder):
    """A copy of `source` in `folder`, with a .bin beside it."""
    root, rng = ElementTree.parse(source).getroot(), np.random.default_rng(0)
    layers = {layer.get("id"): layer for layer in root.iter("layer")}
    path = folder / source.name
    shutil.copyfile(source, path)
    with path.with_suffix(".bin").open("wb") as file:
        for edge in root.iter("edge"):
            const, reader = layers[edge.get("from-layer")], layers[edge.get("to-layer")]
            if const.get("type") == "Const":
                data = const.find("data")
                shape, dtype = _dims(const), np.dtype(_DTYPES[data.get("element_type")])
                values = _values(rng, shape, dtype, reader, int(edge.get("to-port")))
                file.seek(int(data.get("offset")))
                file.write(np.broadcast_to(values, shape).astype(dtype).tobytes())
    return path


def _dims(layer):
    return [int(dim.text) for dim in layer.iterfind("output/port[1]/dim")]


def _values(rng, shape, dtype, reader, port):
    kind = reader.get("type")
    if dtype == np.uint8:
        return rng.integers(0, 255, shape)
    if dtype.kind == "i":
        return (
            [_dims(reader)[0], -1, *_dims(reader)[2:]]
            if kind == "Reshape"
            else _INTEGERS[kind, port]
        )
    if kind == "FakeQuantize" and port:
        if reader.find("data").get("levels") == "256":
            return [-6.4, 6.35][(port - 1) % 2]
        high = (3 / math.prod(_dims(reader)[1:])) ** 0.5
        return [0, 254, -high, high][port - 1]
    if kind in ("Convolution", "GroupConvolution", "MatMul"):
        return rng.normal(
            0, (1.5 / math.prod(shape[-3:] if len(shape) > 2 else shape[1:])) ** 0.5, shape
        )
    return rng.uniform(0.5, 1, shape) if kind == "Multiply" else rng.normal(0, 0.1, shape)
