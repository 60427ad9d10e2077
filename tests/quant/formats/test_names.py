"""What a report needs to find again in a written file: the layers' names, and the metadata."""

import json

import numpy as np
import pytest

from eightfold.quant import load_model, quantize
from support.onnx_text import saved, text_model

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
NAMES = ["x", 'depth, "wise" <&>', "層/é */", "r", "y"]  # three of them are tensors' names too
BODY = """
    a = Conv<pads=[2,1,0,1]>(x, w, b) r = Relu(a) d = Conv<group=4>(r, v)
    t = ConvTranspose<strides=[2,2], pads=[1,0,0,0]>(d, u) s = Reshape(t, rows) m = MatMul(s, p)
    f = Flatten(m) y = Gemm<transB=1>(f, g, b)
"""
LONG = json.dumps({f"layer\t{number} é": ["<&>\r\n*/", number] for number in range(2500)}, indent=1)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    constants = {"w": (4, 4, 3, 3), "b": (4,), "v": (4, 1, 1, 1), "u": (4, 2, 2, 2)}
    proto = text_model(BODY, rows=[1, 22, 14], p=(14, 3), g=(4, 66), **constants)
    for node, name in zip([n for n in proto.graph.node if n.op_type in LAYERS], NAMES, strict=True):
        node.name = name
    proto.metadata_props.add(key="some.record", value=LONG)
    samples = np.random.default_rng(0).normal(size=(8, 1, 4, 6, 7)).astype(np.float32)
    outputs = [folder / f"m.{extension}" for extension in ("onnx", "xml", "tflite", "c")]
    quantize(saved(proto, folder), list(samples), output=outputs, effort="fast", threads=1)
    return folder


@pytest.mark.parametrize("name", ["m.onnx", "m.xml", "m.tflite", "m.c"])
def test_layer_names_and_long_metadata_are_read_back(written, name):
    model = load_model(written / name)
    assert [node.name for node in model.graph if node.op_type in LAYERS] == NAMES
    assert len(LONG) > 100_000
    assert model.metadata_props["some.record"] == LONG
