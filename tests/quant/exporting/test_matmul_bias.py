"""A MatMul over rows has no bias input, and the Add after it must still run on integers."""

import numpy as np
import pytest

from eightfold.quant import load_model, quantize
from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import FloatExecutor
from support.end_to_end import sqnr_db
from support.litert import run_litert
from support.onnx_text import saved, text_model
from support.tflite_export import operator_kinds

BODY = "a = MatMul(x, w) c = Add(a, b) r = Relu(c) y = MatMul(r, v)"
SAMPLES = list(np.random.default_rng(0).normal(size=(8, 1, 5, 6)).astype("f4"))


@pytest.mark.parametrize("name", ["m.c", "m.tflite"])
def test_the_bias_joins_the_layer(name, tmp_path):
    source = saved(text_model(BODY, "float[1,5,6]", w=(6, 4), b=(4,), v=(4, 4)), tmp_path)
    path = tmp_path / name
    quantize(source, SAMPLES, effort="fast", threads=1).save(path)
    if name == "m.c":
        (actual,) = HostBuild(path, ["cc", "-O0"]).run(SAMPLES[:1])
    else:
        (actual,) = run_litert(path, SAMPLES[:1])
        assert operator_kinds(path)[1:-1] == ["FULLY_CONNECTED"] * 2
    assert sqnr_db(actual, FloatExecutor(load_model(source)).run({"x": SAMPLES[0]})["y"]) > 30
