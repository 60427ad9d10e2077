"""Recurrent layers in the formats that have none, against onnxruntime."""

import numpy as np
import pytest

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import ModelError, Session
from support.end_to_end import sqnr_db
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float
from support.tflite_export import run_as_source

BOTH = 'direction="bidirectional"'
SUFFIXES = pytest.mark.parametrize("suffix", [".tflite", ".e8"])


def network(folder, body, outputs="y", x="float[5,3,6]", **more):
    rng, directions = np.random.default_rng(0), 1 + (BOTH in body)
    rows = 4 * (4 if "LSTM" in body else 3 if "GRU" in body else 1)
    shapes = {"w": (rows, 6), "r": (rows, 4), "b": (2 * rows,), "h": (3, 4), "c": (3, 4)}
    constants = {key: rng.normal(0, 0.5, (directions, *shape)) for key, shape in shapes.items()}
    constants |= {"full": np.int32([5, 5, 5]), "short": np.int32([5, 2, 1])}
    return load_model(saved(text_model(body, x, outputs=outputs, **constants, **more), folder))


def run(path, x):
    if path.suffix == ".e8":
        return list(Session(path).run(x).values())
    return run_as_source(path, x, "AUTO")


@SUFFIXES
@pytest.mark.parametrize(
    ("outputs", "layer"),
    [
        ("y, k, l", f"LSTM<hidden_size=4, {BOTH}>(x, w, r, b, full, h, c)"),
        ("y", 'LSTM<hidden_size=4, direction="reverse">(x, w, r)'),
        ("y, k", "GRU<hidden_size=4>(x, w, r, b)"),
        ("y, k", f"GRU<hidden_size=4, linear_before_reset=1, {BOTH}>(x, w, r, b, , h)"),
        ("y, k", 'RNN<hidden_size=4, activations=["Relu"]>(x, w, r, b)'),
    ],
)
def test_it_is_written_step_by_step(outputs, layer, suffix, tmp_path):
    model = network(tmp_path, f"{outputs} = {layer}", outputs)
    save_model(model, path := tmp_path / f"net{suffix}")
    x = random_inputs(model)
    assert_close(run(path, x), run_float(model, x))


@SUFFIXES
@pytest.mark.parametrize(
    ("layer", "x"),
    [
        ("LSTM<hidden_size=4>(x, w, r, b, short)", "float[5,3,6]"),
        ("LSTM<hidden_size=4, clip=0.5>(x, w, r, b)", "float[5,3,6]"),
        ("GRU<hidden_size=4>(x, w, r, b)", "float[100000,3,6]"),
    ],
)
def test_other_forms_are_refused(layer, x, suffix, tmp_path):
    with pytest.raises(ModelError, match="cannot be unrolled"):
        save_model(network(tmp_path, f"y = {layer}", x=x), tmp_path / f"net{suffix}")


@SUFFIXES
def test_it_runs_in_float_between_integer_layers(suffix, tmp_path):
    body = """
        features = Conv(x, filters) steps = Transpose<perm=[2,0,1]>(features)
        all, last = GRU<hidden_size=4>(steps, w, r, b) flat = Flatten<axis=2>(last)
        y = MatMul(flat, dense)
    """
    model = network(tmp_path, body, x="float[n,2,9]", filters=(6, 2, 3), dense=(4, 3))
    samples = [{"x": x} for x in np.random.default_rng(0).normal(size=(16, 1, 2, 9)).astype("f4")]
    quantize(model, samples, output=(path := tmp_path / f"net{suffix}"), effort="fast", threads=1)
    assert sqnr_db(run(path, samples[0])[0], run_float(model, samples[0])[0]) > 20
