"""Each operator's attributes, through every format's own runtime with its fusions on."""

import pytest

from eightfold.quant import quantize
from eightfold.runtime import ModelError, Session
from eightfold.runtime.graph.operators import OPERATOR_ROWS, Role
from support.attributes import DRAWS, sandwich
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_as_deployed, run_onnxruntime

SEEDS = dict.fromkeys(DRAWS, 1) | {"AveragePool": 12, "MaxPool": 6, "ConvTranspose": 8}
SEEDS |= {"Conv": 4, "Resize": 6, "Pad": 3}


def test_every_quantized_operator_is_drawn():
    quantized = {name for name, row in OPERATOR_ROWS.items() if row.role is not Role.FLOAT}
    assert quantized - DRAWS.keys() == {"Gather"}  # it reads tokens: see test_transformers.py


def check(b, y, folder):
    """Returns the formats that refuse it."""
    samples, refusing = b.samples(6), []
    result = quantize(b.model(y), samples, effort="fast", threads=1, explain=False)
    (wanted,), x = run_onnxruntime(b.proto(y), samples[0]), samples[0]
    ours = sqnr_db(Session(result.model, threads=1).run(x)[y], wanted)
    assert ours > 20
    for extension in (".onnx", ".xml", ".tflite", ".c"):
        try:
            result.save(path := folder / f"net{extension}")
        except ModelError:
            refusing.append(extension)
        else:
            assert sqnr_db(run_as_deployed(path, x, wanted.shape), wanted) > min(ours - 6, 27), path
    return refusing


@pytest.mark.parametrize(("op_type", "seed"), [(op, s) for op in SEEDS for s in range(SEEDS[op])])
def test_a_file_is_right_on_its_runtime_or_is_refused(op_type, seed, tmp_path):
    assert ".onnx" not in check(*sandwich(op_type, seed), tmp_path)


KNOWN_FAULTS = {
    "overhang": {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    "dilated": {"kernel_shape": [2, 2], "dilations": [2, 2]},
    "sparse": {"strides": [2, 3]},
}


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_what_a_runtimes_integer_kernel_gets_wrong_is_spelled_otherwise(name, tmp_path):
    b = FloatBuilder(opset=21)
    x, weights = b.layer(b.image(size=(11, 11)), 3, 8, 3, then="Relu"), b.normal(8, 8, 1, 1)
    node = ("ConvTranspose", x, weights, b.normal(8)) if name == "sparse" else ("AveragePool", x)
    refusing = check(b, b.layer(b.node(*node, **KNOWN_FAULTS[name]), 8, 4), tmp_path)
    assert refusing == [".tflite"] * (name == "dilated")
