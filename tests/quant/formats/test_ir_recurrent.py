"""LSTM and GRU, as we write them and as OpenVINO converts them, agree with onnxruntime."""

import numpy as np
import onnx_ir as ir
import openvino
import pytest

from eightfold.quant import load_model, save_model
from eightfold.runtime import ModelError
from support.onnx_text import saved, text_model
from support.oracles import assert_close, run_onnxruntime, run_openvino

STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 6, 4
X = {"x": np.random.default_rng(1).normal(0, 2, (STEPS, BATCH, FEATURES)).astype(np.float32)}
FIXED, OPEN = f"float[{STEPS},{BATCH},{FEATURES}]", f"float[t,n,{FEATURES}]"
BOTH = 'direction="bidirectional"'


def network(kind, attributes="", operands="w, r", results="y, k", x=FIXED, before="", after=""):
    """`after` makes the outputs `y` and `k`, if the layer's own results are not these."""
    rng, directions = np.random.default_rng(0), 2 if BOTH in attributes else 1
    rows = HIDDEN * (4 if kind == "LSTM" else 3)
    shapes = {"w": (rows, FEATURES), "r": (rows, HIDDEN), "b": (2 * rows,), "p": (3 * HIDDEN,)}
    shapes |= {"h": (BATCH, HIDDEN), "c": (BATCH, HIDDEN)}
    constants = {key: rng.normal(0, 0.5, (directions, *shape)) for key, shape in shapes.items()}
    constants |= {"n": np.int32([STEPS, 2, 1]), "zeros": 0 * constants["p"]}
    listed = ", ".join(filter(None, [f"hidden_size={HIDDEN}", attributes]))
    source = "" if operands.startswith("s,") else "x, "
    body = f"{before} {results} = {kind}<{listed}>({source}{operands}) {after}"
    names = ["y", "k"] if after else [name for name in results.split(", ") if name != '""']
    outputs = ", ".join(f"float[?,?,?{',?' * (name == 'y')}] {name}" for name in names)
    return text_model(body, x, outputs=outputs, **constants)


# Weights that depend on the input, so that nothing folds them.
COMPUTED = "m = ReduceMean<keepdims=0>(x) w2 = Add(w, m) r2 = Add(r, m) b2 = Add(b, m)"
SHARED = [
    (),
    ("", "w, r, b", "y"),
    ('direction="reverse"', "w, r, b, n"),
    (BOTH, "w, r, b, n, h"),
    (BOTH, "w, r, , , h", '"", k'),
    (BOTH, "w, r, b", "y, k", OPEN),
    ('direction="reverse"', "w, r", "y, k", OPEN),
    ("clip=0.5", "w, r, b"),
    (BOTH, "w2, r2, b2", "y, k", FIXED, COMPUTED),
]
CASES = [
    *((kind, *case) for kind in ("LSTM", "GRU") for case in SHARED),
    ("LSTM", BOTH, "w, r, b, n, h, c", "y, k, l"),
    ("LSTM", "", "w, r, b, , , c", '"", "", l'),
    ("LSTM", "", "w, r, b, , , , zeros"),
    ("LSTM", 'activations=["Tanh", "Sigmoid", "Relu"]', "w, r, b"),
    ("GRU", f'{BOTH}, activations=["Sigmoid", "Relu", "Sigmoid", "Relu"]', "w, r, b"),
    ("GRU", "linear_before_reset=1"),
    ("GRU", f"{BOTH}, linear_before_reset=1", "w, r, b, n, h"),
    ("GRU", "linear_before_reset=1", "w2, r2, b2", "y, k", FIXED, COMPUTED),
]


def assert_reads_as(path, expected):
    assert_close(run_onnxruntime(ir.to_proto(load_model(path)), X), expected)


def assert_written_as(proto, expected, folder):
    save_model(load_model(saved(proto, folder)), folder / "m.xml")
    assert_close(run_openvino(folder / "m.xml", X), expected)
    assert_reads_as(folder / "m.xml", expected)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_our_file(case, tmp_path):
    proto = network(*case)
    assert_written_as(proto, run_onnxruntime(proto, X), tmp_path)


@pytest.mark.parametrize("case", [case for case in CASES if '""' not in str(case)], ids=str)
def test_openvino_s_file(case, tmp_path):
    proto = network(*case)
    converted = openvino.convert_model(saved(proto, tmp_path))
    openvino.save_model(converted, tmp_path / "m.xml", compress_to_fp16=False)
    assert_reads_as(tmp_path / "m.xml", run_onnxruntime(proto, X))


@pytest.mark.parametrize("x", [FIXED, OPEN])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_batch_may_come_first(kind, x, tmp_path):
    """onnxruntime lacks that layout, so it runs the same layer with the steps first."""
    before = "s = Transpose<perm=[1,0,2]>(x) g = Transpose<perm=[1,0,2]>(h)"
    after = "y = Transpose<perm=[1,2,0,3]>(u) k = Transpose<perm=[1,0,2]>(v)"
    proto = network(kind, f"{BOTH}, layout=1", "s, w, r, b, , g", "u, v", x, before, after)
    assert_written_as(proto, run_onnxruntime(network(kind, BOTH, "w, r, b, , h"), X), tmp_path)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("LSTM", "", "w, r, b, , , , p"), "no peepholes"),
        (("LSTM", "input_forget=1"), "input_forget"),
        (("GRU", 'activations=["HardSigmoid", "Tanh"]'), "only the activations"),
        (("GRU", f'{BOTH}, activations=["Sigmoid", "Relu", "Sigmoid", "Tanh"]'), "both directions"),
    ],
)
def test_what_ir_lacks_is_named(case, cause, tmp_path):
    model = load_model(saved(network(*case), tmp_path))
    with pytest.raises(ModelError, match=rf"{cause}.*Write \.onnx"):
        save_model(model, tmp_path / "m.xml")
