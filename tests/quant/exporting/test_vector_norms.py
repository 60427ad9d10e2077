"""Lengths of vectors, as in an embedding's last step, which TFLite spells in other operators."""

import pytest

from eightfold.quant import load_model, save_model
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float
from support.tflite_export import KERNELS, run_as_source


@pytest.mark.parametrize(
    "last",
    [
        "ReduceL2(t, space)",
        "ReduceL2<keepdims=0>(t, channels)",
        "ReduceL2(t)",
        "ReduceL1<keepdims=0>(t, space)",
        "ReduceSumSquare(t, channels)",
        "ReduceSumSquare<noop_with_empty_axes=1>(t)",
        "LpNormalization<axis=1>(t)",
        "LpNormalization<p=1>(t)",
    ],
)
def test_litert_measures_as_onnxruntime_does(last, tmp_path):
    body = f"t = Conv(x, w) y = {last}"
    proto = text_model(body, w=(3, 4, 1, 1), space=[2, 3], channels=[1])
    save_model(model := load_model(saved(proto, tmp_path)), path := tmp_path / "m.tflite")
    x = random_inputs(model)
    x["x"][:, :, 0] = 0  # vectors of no length
    for kernels in (*KERNELS, None):
        assert_close(run_as_source(path, x, kernels), run_float(model, x))
