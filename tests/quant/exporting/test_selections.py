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


def test_an_adaptive_pool_with_uneven_windows_is_written(tmp_path):
    """As the dynamo exporter spells it: each window is gathered, masked and added up."""
    body = """
        features = Conv(x, w) space_first = Transpose<perm=[2,3,0,1]>(features)
        taps = GatherND(space_first, places) windows = Transpose<perm=[4,5,0,1,2,3]>(taps)
        inside = Where(beyond, nothing, windows)
        a = Slice(inside, zero, one, three) b = Slice(inside, one, two, three)
        a5 = Squeeze(a, three) b5 = Squeeze(b, three) total = Add(a5, b5)
        y = ReduceMean<keepdims=0>(total, four)
    """
    rng, numbers = np.random.default_rng(0), ("zero", "one", "two", "three", "four")
    constants = {name: [number] for number, name in enumerate(numbers)}
    constants |= {"places": rng.integers(-6, 6, (3, 2, 5, 2, 2)), "nothing": np.float32(0)}
    proto = text_model(body, w=(3, 4, 1, 1), beyond=rng.random((3, 2, 1, 1)) < 0.4, **constants)
    save_model(model := load_model(saved(proto, tmp_path)), path := tmp_path / "m.tflite")
    x = random_inputs(model)
    for kernels in (*KERNELS, None):
        assert_close(run_as_source(path, x, kernels), run_float(model, x))
