"""The ending of a detector that needs no NMS, in each runtime."""

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.runtime import ModelError
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float, run_openvino
from support.tflite_export import KERNELS, run_as_source

BEST_ROWS = """
    boxes = Slice(x, zero, four, last) scores = Slice(x, four, end, last)
    flat = Flatten(scores) best, at = TopK<axis=1>(flat, five)
    kind = Mod(at, classes) row = Div(at, classes)
    column = Unsqueeze(row, last) places = Expand(column, sides)
    y = GatherElements<axis=1>(boxes, places)
"""
NUMBERS = {"zero": [0], "four": [4], "five": [5], "end": [7], "last": [-1], "classes": 3}
PLACES = np.random.default_rng(0).integers(-2, 2, (2, 3, 4))


def model_of(folder, body, outputs="y"):
    constants = NUMBERS | {"sides": [1, 1, 4], "given": PLACES}
    return load_model(saved(text_model(body, "float[2,9,7]", outputs=outputs, **constants), folder))


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (BEST_ROWS, "y, best, kind"),
        ("y, at = TopK<axis=1, largest=0>(x, four)", "y, at"),
        ("t = Transpose<perm=[2,0,1]>(x) y, at = TopK<axis=0>(t, four)", "y, at"),
        *((f"y = GatherElements<axis={axis}>(x, given)", "y") for axis in (0, 1, -1)),
    ],
)
def test_litert_selects_as_onnxruntime_does(body, outputs, tmp_path):
    save_model(model := model_of(tmp_path, body, outputs), path := tmp_path / "m.tflite")
    x = random_inputs(model)
    for kernels in (*KERNELS, None):
        assert_close(run_as_source(path, x, kernels), run_float(model, x))
    assert_close(run_float(load_model(path), x), run_float(model, x))


def test_a_remainder_that_may_be_negative_is_refused(tmp_path):
    model = model_of(tmp_path, "whole = Cast<to=7>(x) y = Mod(whole, classes)")
    with pytest.raises(ModelError, match="does not divide an index"):
        save_model(model, tmp_path / "m.tflite")


def test_openvino_gathers_from_a_slice_that_starts_at_zero(tmp_path):
    save_model(model := model_of(tmp_path, BEST_ROWS), path := tmp_path / "m.xml")
    x = random_inputs(model)
    assert_close(run_openvino(path, x), run_float(model, x))
    assert_close(run_float(load_model(path), x), run_float(model, x))
